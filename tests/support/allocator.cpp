#include "tests/support/allocator.h"

#include <cstdlib>
#include <new>

namespace railio::test {

std::atomic<std::uint64_t> allocations = 0;
std::atomic<std::uint64_t> first_failing_allocation = 0;
std::atomic<std::uint64_t> last_failing_allocation = 0;

}  // namespace railio::test

void* operator new(std::size_t size) {
  using namespace railio::test;
  const std::uint64_t number = ++allocations;
  if (number >= first_failing_allocation && number <= last_failing_allocation)
    throw std::bad_alloc();
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
