#pragma once

#include <atomic>
#include <cstdint>

/// For the program that replaces operator new.
namespace railio::test {

extern std::atomic<std::uint64_t> allocations;
/// Those whose numbers lie from the first up to the second throw.
extern std::atomic<std::uint64_t> first_failing_allocation;
extern std::atomic<std::uint64_t> last_failing_allocation;

}  // namespace railio::test
