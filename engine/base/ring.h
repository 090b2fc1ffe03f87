#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace railio::detail {

/// A queue whose items keep the number they were pushed under. It allocates only when it is longer
/// than it has ever been; its user bounds the length.
template <class T>
class Ring {
 public:
  /// The number of the oldest item, and the one that the next push gets.
  std::uint64_t head() const { return head_; }
  std::uint64_t tail() const { return tail_; }
  std::size_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }

  T& operator[](std::uint64_t number) { return items_[number & mask_]; }
  const T& operator[](std::uint64_t number) const { return items_[number & mask_]; }
  T& front() { return (*this)[head_]; }
  T& back() { return (*this)[tail_ - 1]; }

  /// The next element, with whatever its last item left there, so that storage can be used again.
  T& claim() {
    if (size() == items_.size()) grow();
    return (*this)[tail_++];
  }
  void push(T item) { claim() = std::move(item); }

  /// These two run no destructors.
  void pop(std::size_t count = 1) { head_ += count; }
  void pop_back(std::size_t count) { tail_ -= count; }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<T> wider(std::max<std::size_t>(8, items_.size() * 2));
    for (std::uint64_t i = head_; i != tail_; ++i)
      wider[i & (wider.size() - 1)] = std::move((*this)[i]);
    items_ = std::move(wider);
    mask_ = items_.size() - 1;
  }

  std::vector<T> items_;
  std::uint64_t mask_ = 0;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
};

}  // namespace railio::detail
