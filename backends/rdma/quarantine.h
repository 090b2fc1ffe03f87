#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <memory>

#include "backends/rdma/deferred_destroy_queue.h"
#include "engine/base/mutex.h"

namespace railio::rdma {

/// Keeps the numbers of one device's closed queue pairs out of use while a peer's NIC may still
/// send to them, as TCP's TIME_WAIT does. A random PSN only makes it unlikely that such a packet
/// fits a new connection. Most drivers count upwards, and then nothing is held. Safe from any
/// thread.
class Quarantine : public std::enable_shared_from_this<Quarantine> {
 public:
  explicit Quarantine(const BackendContext& backend);

  /// Starts a number's quarantine, before its queue pair is destroyed.
  void retire(std::uint32_t number) noexcept;
  /// If a new queue pair has a retired number, takes it and its completion queue, so that the
  /// driver has to give out another. Returns whether it took them.
  Result<bool> hold(OwnedQueues& queues);
  /// Destroys the held queues, just before the device is closed.
  void close();

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  void forget_expired() RAILIO_REQUIRES(mutex_);
  void release_later();

  const BackendContext& backend_;
  const Seconds duration_;
  detail::Mutex mutex_;
  /// Retired numbers, in the order of expiry.
  std::deque<std::pair<TimePoint, std::uint32_t>> expiries_ RAILIO_GUARDED_BY(mutex_);
  /// For each retired number, the queues that occupy it, if any.
  std::map<std::uint32_t, OwnedQueues> retired_ RAILIO_GUARDED_BY(mutex_);
  std::size_t held_ RAILIO_GUARDED_BY(mutex_) = 0;
  bool release_scheduled_ RAILIO_GUARDED_BY(mutex_) = false;
};

}  // namespace railio::rdma
