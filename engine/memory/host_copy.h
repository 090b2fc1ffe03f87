#pragma once

#include <deque>

#include "engine/base/host_memory.h"
#include "engine/base/mutex.h"
#include "engine/plan/slice.h"
#include "engine/runtime/runtime.h"

namespace railio::detail {

/// A copy between two slices of host memory, whose bases are addresses. Any threads take its parts
/// in turn. The slices must stand until it has ended.
class HostCopy {
 public:
  static constexpr std::uint64_t part_bytes = 256 << 10;

  /// With `may_vanish`, a page of a mapped file that is missing is an error.
  HostCopy(const Slice& from, const Slice& to, bool may_vanish)
      : from_(from), to_(to), length_(to.length), may_vanish_(may_vanish) {}

  std::uint64_t parts() const { return divide_up(length_, part_bytes); }
  /// False if no part was left to take.
  bool copy_part();
  /// Its bytes are then visible to this thread.
  bool has_ended() const { return ended_parts_.load(std::memory_order_acquire) == parts(); }
  /// Gives up the parts that no thread has taken, and waits for the others.
  void stop();
  /// Once it has ended.
  Status status() const { return has_failed_ ? missing_page() : Status(); }

 private:
  const Slice& from_;
  const Slice& to_;
  const std::uint64_t length_;
  const bool may_vanish_;
  std::atomic<std::uint64_t> next_part_ = 0;
  std::atomic<std::uint64_t> ended_parts_ = 0;
  std::atomic<bool> has_failed_ = false;
};

/// Lends helper threads to host copies, the oldest first. One core alone cannot fill the memory
/// bus. Safe from any thread.
class CopyThreads {
 public:
  explicit CopyThreads(Runtime& runtime);

  /// Its owner copies too, so it ends even if no thread comes.
  void help_with(const std::shared_ptr<HostCopy>& copy);

 private:
  /// Threads may outlast the engine's parts, so they hold this alone. Its holders count them.
  struct Queue {
    void serve();

    Mutex mutex;
    /// Each is a chunk in flight on some lane.
    std::deque<std::weak_ptr<HostCopy>> copies RAILIO_GUARDED_BY(mutex);
  };

  Runtime& runtime_;
  const std::uint64_t most_threads_;
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace railio::detail
