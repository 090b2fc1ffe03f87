#include "engine/lease/lease_table.h"

#include "engine/base/text.h"
#include "engine/lease/lease.h"

namespace railio::detail {
namespace {

using ClaimKind = LeaseState::Claim;

/// Of the notifications of all leases that have not ended, each counting this much more.
constexpr std::size_t max_lease_notification_bytes = 256 << 20;
constexpr std::size_t notification_overhead = 256;

Error failed_by(const LeaseHolder& holder, const Error& cause) {
  return make_error(cause.code, "'{}' failed under the lease: {}", holder.peer.introduction().name,
                    cause.message);
}

void grant(const LeaseState& lease, const LeaseHolder& holder) {
  holder.peer.send(control::LeaseClaimed{lease.id, lease.terms.read_only, lease.scope});
}

}  // namespace

Status LeaseTable::open(const LeasePtr& lease, Seconds ttl) {
  RAILIO_TRY(runtime_.check_open());
  RAILIO_TRY(check_ttl(ttl));
  if (leases_.contains(lease->id))
    return fail(ErrorCode::invalid_argument, "the token is that of a lease which has not ended");
  if (lease->has_callers_token && used_tokens_.contains(lease->id)) return fail(reused_token());
  if (leases_.size() >= *runtime_.options.max_leases)
    return fail(ErrorCode::exhausted, "{} leases are open; end some, or raise max_leases",
                leases_.size());
  if (lease->tag) RAILIO_TRY(events_.reserve(*lease->tag));
  if (lease->has_callers_token) used_tokens_.insert(lease->id);
  leases_[lease->id] = lease;
  runtime_.resources.add();
  expire_after(lease, ttl);
  if (!lease->progress->after) {
    grant_waiting(*lease);
  } else {
    gpu_events_.add(lease->progress->after, [this, lease](const Status& fired) {
      fired ? grant_waiting(*lease) : end(lease, fired.error());
    });
  }
  return {};
}

LeasePtr LeaseTable::standing(std::uint64_t id) const {
  const auto found = leases_.find(id);
  return found == leases_.end() || found->second->has_ended() ? nullptr : found->second;
}

Status LeaseTable::renew(std::uint64_t id, Seconds ttl) {
  RAILIO_TRY(check_ttl(ttl));
  const LeasePtr lease = standing(id);
  if (!lease) return fail(unknown_lease());
  expire_after(lease, ttl);
  return {};
}

void LeaseTable::expire_after(const LeasePtr& lease, Seconds ttl) {
  runtime_.timers.set(lease->progress->expiry, ttl, [this, lease, ttl] {
    end(lease, make_error(ErrorCode::deadline,
                          "the lease expired after {} s, with {} notifications; check that its "
                          "holder sends one, or renew it, or give it a longer ttl",
                          ttl.count(), lease->notifications.size()));
  });
}

void LeaseTable::add_claim(LeaseState& lease, LeaseHolder& holder, ClaimKind claim) {
  lease.progress->claimants[holder.peer.id()] = {&holder, claim};
  claims_.emplace(holder.peer.id(), lease.id);
}

void LeaseTable::remove_claim(const LeasePtr& lease, std::uint64_t peer) {
  if (lease->progress->claimants.erase(peer) == 0) return;
  claims_.erase({peer, lease->id});
  drain_if_released(lease);
}

void LeaseTable::claim(LeaseHolder& holder, std::uint64_t id) {
  const LeasePtr lease = standing(id);
  if (!lease) return holder.peer.send(control::LeaseEnded{id});
  const bool is_open = lease->phase == LeasePhase::open;
  add_claim(*lease, holder, is_open ? ClaimKind::granted : ClaimKind::waiting);
  if (is_open) grant(*lease, holder);
}

void LeaseTable::grant_waiting(LeaseState& lease) {
  lease.phase.enter(LeasePhase::open);
  lease.progress->after.reset();
  for (auto& [peer, claimant] : lease.progress->claimants) {
    claimant.claim = ClaimKind::granted;
    grant(lease, *claimant.holder);
  }
}

ChunkResult<std::shared_ptr<LeaseEntry>> LeaseTable::enter(LeaseHolder& holder, std::uint64_t id) {
  const LeasePtr lease = standing(id);
  if (!lease || holder.peer.ended()) return fail(unknown_lease());
  // Waiting here would hold up the frames of other transfers behind this one.
  if (lease->phase == LeasePhase::waiting)
    return tl::unexpected(
        ChunkError({ErrorCode::denied, "the lease waits for its owner's GPU work"}, true));
  if (!lease->progress->claimants.contains(holder.peer.id()))
    add_claim(*lease, holder, ClaimKind::implicit);
  return lease;
}

Status LeaseTable::notify(const LeaseHolder& holder, std::uint64_t id, std::uint32_t expect,
                          Notification notification) {
  const LeasePtr lease = standing(id);
  if (!lease) return fail(unknown_lease());
  if (lease->shared) return events_.deliver(std::move(notification));
  // A notification comes after all of its sender's transfers under the lease.
  remove_claim(lease, holder.peer.id());
  if (notification.error) {
    end(lease, failed_by(holder, *notification.error));
    return {};
  }
  Status counted = count_notification(*lease, expect, std::move(notification));
  if (!counted) {
    end(lease, failed_by(holder, counted.error()));
  } else if (lease->notifications.size() == lease->progress->expect) {
    end(lease, std::nullopt);
  }
  return counted;
}

Status LeaseTable::count_notification(LeaseState& lease, std::uint32_t expect,
                                      Notification notification) {
  const std::uint32_t expected = lease.progress->expect.value_or(expect);
  const std::size_t count = lease.notifications.size();
  if (expect != 0 && expect != expected) {
    return fail(ErrorCode::invalid_argument,
                "it expects {} notifications, but the lease expects {}", expect, expected);
  }
  if (expect != 0 && expect <= count) {
    return fail(ErrorCode::invalid_argument,
                "it expects {} notifications, but the lease has had {} before this one", expect,
                count);
  }
  if (std::max<std::size_t>(expect, count + 1) > limits::lease_notifications)
    return fail(ErrorCode::exhausted, "a lease takes at most {} notifications",
                limits::lease_notifications);
  const std::size_t bytes = notification.payload.size() + notification_overhead;
  if (notification_bytes_ + bytes > max_lease_notification_bytes) {
    ++runtime_.counters->notifications_refused;
    return fail(ErrorCode::exhausted, "the open leases hold {} MiB of notifications",
                notification_bytes_ >> 20U);
  }
  if (expect != 0) lease.progress->expect = expect;
  ++runtime_.counters->notifications_received;
  notification_bytes_ += bytes;
  lease.progress->notification_bytes += bytes;
  lease.notifications.push_back(std::move(notification));
  return {};
}

void LeaseTable::fail_for(const LeaseHolder& holder, std::uint64_t id, const Error& cause) {
  if (const LeasePtr lease = standing(id); lease && lease->shared)
    return holder.peer.send(control::LeaseStands{id});
  if (const auto found = leases_.find(id); found != leases_.end())
    end(LeasePtr(found->second), failed_by(holder, cause));
  holder.peer.send(control::LeaseEnded{id});
}

void LeaseTable::revoke(const LeasePtr& lease, const Error& why) {
  if (!lease->has_ended()) end(lease, why);
}

void LeaseTable::end(const LeasePtr& lease, const std::optional<Error>& failure) {
  LeaseState::Progress& progress = *lease->progress;
  // Until the fence, a success can still become a failure, if it cut off another holder.
  if (!progress.failure && !lease->done()) progress.failure = failure;
  if (lease->has_ended()) return;
  lease->phase.enter(LeasePhase::recalling);
  lease->gate.seal();
  progress.after.reset();
  runtime_.timers.cancel(progress.expiry);
  for (const auto& [peer, claimant] : std::map(progress.claimants)) {
    // On success, implicit claimants must acknowledge too, or their frames could be cut off unseen.
    const bool must_answer = claimant.claim == ClaimKind::granted || !failure;
    if (must_answer || claimant.claim == ClaimKind::waiting)
      claimant.holder->peer.send(control::LeaseEnded{lease->id});
    must_answer ? recall(lease, *claimant.holder) : remove_claim(lease, peer);
  }
  drain_if_released(lease);
}

void LeaseTable::recall(const LeasePtr& lease, LeaseHolder& holder) {
  const auto overdue = [this, lease, &holder] {
    end(lease,
        make_error(ErrorCode::peer_lost,
                   "'{}' held the lease too, and did not say in {} s that it had finished",
                   holder.peer.introduction().name, runtime_.options.fence_timeout->count()));
  };
  holder.recalls.start(
      {Recalls::Kind::lease, lease->id},
      {.done = [this, lease, peer = holder.peer.id()] { remove_claim(lease, peer); },
       .overdue = overdue,
       .always_waits = !lease->progress->failure});
}

std::vector<LeasePtr> LeaseTable::claimed_by(const LeaseHolder& holder) const {
  std::vector<LeasePtr> leases;
  const std::uint64_t peer = holder.peer.id();
  for (auto claim = claims_.lower_bound({peer, 0}); claim != claims_.end() && claim->first == peer;
       ++claim)
    leases.push_back(leases_.at(claim->second));
  return leases;
}

void LeaseTable::holder_left(const LeaseHolder& holder, const Error& why) {
  for (const LeasePtr& lease : claimed_by(holder)) {
    if (!lease->shared) end(lease, why);
  }
}

void LeaseTable::holder_fenced(const LeaseHolder& holder) {
  for (const LeasePtr& lease : claimed_by(holder)) remove_claim(lease, holder.peer.id());
}

void LeaseTable::drain_if_released(const LeasePtr& lease) {
  if (lease->phase != LeasePhase::recalling || !lease->progress->claimants.empty()) return;
  lease->phase.enter(LeasePhase::draining);
  when_drained(runtime_.timers, {&lease->gate}, [this, lease] { finish(*lease); });
}

void LeaseTable::finish(LeaseState& lease) {
  lease.phase.enter(LeasePhase::fenced);
  const std::optional<Error>& failure = lease.progress->failure;
  notification_bytes_ -= lease.progress->notification_bytes;
  if (failure) lease.notifications = {};
  ++(failure ? runtime_.counters->leases_failed : runtime_.counters->leases_succeeded);
  lease.finish(failure);
  if (lease.tag) events_.finished({*lease.tag, failure});
  leases_.erase(lease.id);
  runtime_.resources.done();
}

void LeaseTable::close_all(const Error& why) {
  for (const auto& [id, lease] : std::map(leases_)) revoke(lease, why);
}

Error reused_token() {
  return {ErrorCode::invalid_argument,
          "the token has been used for an earlier lease, whose holders could still act under it; "
          "give each attempt a token of its own"};
}

Status check_ttl(Seconds ttl) {
  if (ttl.count() > 0) return {};
  return fail(ErrorCode::invalid_argument, "the ttl is {} s; it must be above 0", ttl.count());
}

Result<std::uint64_t> lease_id(std::string_view token) {
  RAILIO_TRY(check_name("a lease's token", token));
  const Bytes digest = control::sha256(as_bytes(token));
  if (digest.empty()) return fail(ErrorCode::device, "libcrypto gives no SHA-256");
  std::uint64_t id = 0;
  std::memcpy(&id, digest.data(), sizeof id);
  return std::max<std::uint64_t>(id, 1);
}

}  // namespace railio::detail
