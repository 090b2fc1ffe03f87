#pragma once

#include "engine/base/time.h"

namespace railio::detail {

/// Time, and the ways of letting it pass. Safe from any thread.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual TimePoint now() = 0;
  /// Returns once `fd` is readable or `until` has come, or sooner.
  virtual void sleep(int fd, TimePoint until) = 0;
  /// Yields the core between two rounds of polling.
  virtual void pause() = 0;
};

}  // namespace railio::detail
