#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "backends/rdma/custodian.h"

namespace railio::rdma {

/// Keeps the numbers of one device's closed queue pairs out of use while a peer's NIC may still be
/// sending to them. A random PSN alone would only make it unlikely that such a packet fits a new
/// connection. Most drivers count upwards, and then this never has to hold anything. Safe from any
/// thread.
class Quarantine : public std::enable_shared_from_this<Quarantine> {
 public:
  explicit Quarantine(const BackendContext& backend);

  /// Before the queue pair is destroyed.
  void retire(std::uint32_t number) noexcept;
  /// If a new queue pair has a retired number, takes it and its completion queue, so that the
  /// driver has to give out another. Says whether it did.
  Result<bool> hold(OwnedQueues& queues);
  /// Just before the device is closed.
  void close();

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  void forget_expired();
  void release_later();

  const BackendContext& backend_;
  const Seconds term_;
  std::mutex mutex_;
  /// When each is free again, in the order of that, and what holds its number meanwhile, if
  /// anything.
  std::deque<std::pair<TimePoint, std::uint32_t>> terms_;
  std::map<std::uint32_t, OwnedQueues> retired_;
  std::size_t held_ = 0;
  bool release_due_ = false;
};

}  // namespace railio::rdma
