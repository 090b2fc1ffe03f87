#pragma once

#include "control/fork.h"

namespace railio::control {

/// Owns a file descriptor, which a forked child does not keep.
class UniqueFd {
 public:
  UniqueFd() = default;
  /// `open` must not block. If it fails, errno stays as it left it.
  explicit UniqueFd(const std::function<int()>& open) : held_(open) {}
  UniqueFd(UniqueFd&&) noexcept = default;
  UniqueFd& operator=(UniqueFd&&) noexcept = default;
  ~UniqueFd() { held_.release(true); }

  int get() const { return held_.fd(); }
  explicit operator bool() const { return get() >= 0; }

 private:
  CloseInChild held_;
};

}  // namespace railio::control
