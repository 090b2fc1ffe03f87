#pragma once

#include "engine/events/notification_manager.h"
#include "engine/lease/lease.h"
#include "engine/lease/token_history.h"
#include "engine/memory/gpu_events.h"
#include "engine/transport/lane_header.h"

namespace railio::detail {

/// The leases that this engine gives, from their opening until they are fenced. Only a token of the
/// caller's own is remembered after that.
class LeaseTable {
 public:
  LeaseTable(Runtime& runtime, NotificationManager& events, GpuEvents& gpu_events)
      : runtime_(runtime), events_(events), gpu_events_(gpu_events) {}

  // The owner's side.
  Status open(const LeasePtr& lease, Seconds ttl);
  Status renew(std::uint64_t id, Seconds ttl);
  /// Does nothing if the lease has ended.
  void revoke(const LeasePtr& lease, const Error& why);
  void close_all(const Error& why);

  // The holders' side.
  void claim(LeaseHolder& holder, std::uint64_t id);
  /// For a frame, which is a claim too.
  ChunkResult<std::shared_ptr<LeaseEntry>> enter(LeaseHolder& holder, std::uint64_t id);
  /// `expect` is the count that the sender states, or 0.
  Status notify(const LeaseHolder& holder, std::uint64_t id, std::uint32_t expect,
                Notification notification);
  void fail_for(const LeaseHolder& holder, std::uint64_t id, const Error& cause);
  /// Called when a holder disconnects, and then when its lanes are closed.
  void holder_left(const LeaseHolder& holder, const Error& why);
  void holder_fenced(const LeaseHolder& holder);

  std::size_t size() const { return leases_.size(); }

 private:
  /// Null if it is unknown or has ended.
  LeasePtr standing(std::uint64_t id) const;
  std::vector<LeasePtr> claimed_by(const LeaseHolder& holder) const;
  void add_claim(LeaseState& lease, LeaseHolder& holder, LeaseState::Claim claim);
  void remove_claim(const LeasePtr& lease, std::uint64_t peer);
  void expire_after(const LeasePtr& lease, Seconds ttl);
  void grant_waiting(LeaseState& lease);
  Status count_notification(LeaseState& lease, std::uint32_t expect, Notification notification);
  /// The lease succeeds if no `failure` is given. Only the first failure is kept.
  void end(const LeasePtr& lease, const std::optional<Error>& failure);
  void recall(const LeasePtr& lease, LeaseHolder& holder);
  void drain_if_released(const LeasePtr& lease);
  void finish(LeaseState& lease);

  Runtime& runtime_;
  NotificationManager& events_;
  GpuEvents& gpu_events_;
  std::map<std::uint64_t, LeasePtr> leases_;
  /// Each holder's id with that of each lease it has claimed.
  std::set<std::pair<std::uint64_t, std::uint64_t>> claims_;
  std::size_t notification_bytes_ = 0;
  TokenHistory used_tokens_{limits::remembered_tokens};
};

}  // namespace railio::detail
