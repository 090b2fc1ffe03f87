#pragma once

#include <cstdint>

namespace railio::detail {

/// Unsigned arithmetic that remembers an overflow.
class Checked {
 public:
  Checked(std::uint64_t value) : value_(value) {}

  friend Checked operator+(Checked a, Checked b) {
    a.overflowed_ |= b.overflowed_ || __builtin_add_overflow(a.value_, b.value_, &a.value_);
    return a;
  }

  friend Checked operator*(Checked a, Checked b) {
    a.overflowed_ |= b.overflowed_ || __builtin_mul_overflow(a.value_, b.value_, &a.value_);
    return a;
  }

  bool overflowed() const { return overflowed_; }
  bool at_most(std::uint64_t limit) const { return !overflowed_ && value_ <= limit; }
  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_;
  bool overflowed_ = false;
};

inline std::uint64_t divide_up(std::uint64_t value, std::uint64_t by) {
  return value / by + (value % by != 0 ? 1 : 0);
}

}  // namespace railio::detail
