#include "engine/disk/disk_buffers.h"

#include <sys/mman.h>

#include <bit>
#include <new>
#include <utility>

namespace railio::detail {
namespace {

constexpr std::align_val_t huge_page{2 << 20};

}  // namespace

DiskBuffers::DiskBuffers()
    : arena_(static_cast<std::byte*>(operator new(budget, huge_page)),
             [](void* arena) { operator delete(arena, huge_page); }) {
  // A disk takes a huge page as one segment, so it splits fewer requests.
  madvise(arena_.get(), budget, MADV_HUGEPAGE);
}

DiskBuffers::Loan DiskBuffers::take(std::size_t bytes) {
  const auto size_class = static_cast<unsigned>(std::bit_width(std::max(bytes, alignment()) - 1));
  const std::size_t size = std::size_t{1} << size_class;
  void* buffer = nullptr;
  if (const MutexLock lock(mutex_); idle_[size_class] != nullptr) {
    buffer = std::exchange(idle_[size_class], idle_[size_class]->older);
  } else if (size <= budget - cut_bytes_) {
    buffer = arena_.get() + std::exchange(cut_bytes_, cut_bytes_ + size);
  }
  if (buffer == nullptr) buffer = operator new(size, std::align_val_t{alignment()});
  in_use_ += size;
  return {static_cast<std::byte*>(buffer), {this, size_class}};
}

void DiskBuffers::take_back(std::byte* buffer, unsigned size_class) {
  in_use_ -= std::size_t{1} << size_class;
  if (std::less()(buffer, arena_.get()) || !std::less()(buffer, arena_.get() + budget))
    return operator delete(buffer, std::align_val_t{alignment()});
  const MutexLock lock(mutex_);
  idle_[size_class] = new (buffer) Idle{idle_[size_class]};
}

}  // namespace railio::detail
