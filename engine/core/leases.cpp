#include "engine/core/leases.h"

#include <cstring>

#include "engine/core/client.h"
#include "engine/core/core.h"
#include "engine/core/notification_manager.h"
#include "engine/core/server.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {
namespace {

using ClaimKind = LeaseState::Claim;

/// Of the notifications of all leases that have not ended, each counting this much more.
constexpr std::size_t most_lease_note_bytes = 256 << 20;
constexpr std::size_t note_overhead = 256;

Error failed_by(const Client& client, const Error& cause) {
  return make_error(cause.code, "'{}' failed under the lease: {}", client.introduction().name,
                    cause.message);
}

}  // namespace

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
  if (token.empty() || token.size() > limits::name_bytes) {
    return fail(ErrorCode::invalid_argument, "a lease's token has 1 to {} bytes",
                limits::name_bytes);
  }
  const Bytes digest = control::sha256(as_bytes(token));
  if (digest.empty()) return fail(ErrorCode::device, "libcrypto gives no SHA-256");
  std::uint64_t id = 0;
  std::memcpy(&id, digest.data(), sizeof id);
  return std::max<std::uint64_t>(id, 1);
}

Status Leases::open(const LeasePtr& lease, Seconds ttl) {
  RAILIO_TRY(core_.check_open());
  RAILIO_TRY(check_ttl(ttl));
  if (leases_.contains(lease->id)) {
    return fail(ErrorCode::invalid_argument, "the token is that of a lease which has not ended");
  }
  if (lease->has_callers_token && used_tokens_.contains(lease->id)) return fail(reused_token());
  if (leases_.size() >= *core_.options.max_leases) {
    return fail(ErrorCode::exhausted, "{} leases are open; end some, or raise max_leases",
                leases_.size());
  }
  if (lease->tag) RAILIO_TRY(core_.notifications->reserve(*lease->tag));
  if (lease->has_callers_token) used_tokens_.insert(lease->id);
  leases_[lease->id] = lease;
  expire_after(lease, ttl);
  if (!lease->after) return {};
  core_.gpu_events.add(lease, lease->after, [this, lease](const Status& fired) {
    fired ? grant_waiting(lease) : end(lease, fired.error());
  });
  return {};
}

LeasePtr Leases::standing(std::uint64_t id) const {
  const auto found = leases_.find(id);
  return found == leases_.end() || found->second->ending ? nullptr : found->second;
}

Status Leases::renew(std::uint64_t id, Seconds ttl) {
  RAILIO_TRY(check_ttl(ttl));
  const LeasePtr lease = standing(id);
  if (!lease) return fail(unknown_lease());
  expire_after(lease, ttl);
  return {};
}

void Leases::expire_after(const LeasePtr& lease, Seconds ttl) {
  core_.timers.cancel(lease->timer);
  lease->timer = core_.timers.at(later(core_.now(), ttl), [this, lease, ttl] {
    end(lease,
        make_error(ErrorCode::deadline,
                   "the lease expired after {} s, with {} notifications; renew it, or give it "
                   "a longer ttl",
                   ttl.count(), lease->notes.size()));
  });
}

void Leases::set_claim(LeaseState& lease, std::uint64_t client, std::optional<ClaimKind> claim) {
  if (claim) {
    lease.claimants[client] = *claim;
    claims_.emplace(client, lease.id);
  } else {
    lease.claimants.erase(client);
    claims_.erase({client, lease.id});
  }
}

void Leases::claim(Client& client, std::uint64_t id) {
  const LeasePtr lease = standing(id);
  if (!lease) return client.send(control::LeaseEnded{id});
  set_claim(*lease, client.id(), lease->after ? ClaimKind::waiting : ClaimKind::granted);
  if (!lease->after) grant(*lease, client);
}

void Leases::grant(const LeaseState& lease, Client& client) {
  client.send(control::LeaseClaimed{lease.id, lease.terms.read_only, lease.scope});
}

void Leases::grant_waiting(const LeasePtr& lease) {
  for (auto& [client, claim] : lease->claimants) {
    if (claim != ClaimKind::waiting) continue;
    claim = ClaimKind::granted;
    grant(*lease, core_.server->client(client));
  }
}

Result<std::shared_ptr<LeaseEntry>> Leases::enter(const Client& client, std::uint64_t id) {
  const LeasePtr lease = standing(id);
  if (!lease || !client.connected()) return fail(unknown_lease());
  // Waiting here would hold up the frames of other transfers behind this one.
  if (lease->after) return fail(ErrorCode::deadline, "the lease waits for its owner's GPU work");
  if (!lease->claimants.contains(client.id())) set_claim(*lease, client.id(), ClaimKind::packed);
  return lease;
}

Status Leases::notify(const Client& client, std::uint64_t id, std::uint32_t expect,
                      Notification note) {
  const LeasePtr lease = standing(id);
  if (!lease) return fail(unknown_lease());
  if (lease->shared) return core_.notifications->deliver(std::move(note));
  // It follows all that its sender had under the lease.
  set_claim(*lease, client.id(), std::nullopt);
  if (note.error) {
    end(lease, failed_by(client, *note.error));
    return {};
  }
  Status counted = count_note(*lease, expect, std::move(note));
  if (!counted) {
    end(lease, failed_by(client, counted.error()));
  } else if (lease->notes.size() == lease->expect) {
    end(lease, std::nullopt);
  }
  return counted;
}

Status Leases::count_note(LeaseState& lease, std::uint32_t expect, Notification note) {
  if (expect != 0 && expect != lease.expect.value_or(expect)) {
    return fail(ErrorCode::invalid_argument,
                "it expects {} notifications, but the lease expects {}", expect,
                lease.expect.value_or(expect));
  }
  if (expect != 0 && expect <= lease.notes.size()) {
    return fail(ErrorCode::invalid_argument,
                "it expects {} notifications, but the lease has had {} before this one", expect,
                lease.notes.size());
  }
  if (std::max<std::size_t>(expect, lease.notes.size() + 1) > limits::lease_notifications) {
    return fail(ErrorCode::exhausted, "a lease takes at most {} notifications",
                limits::lease_notifications);
  }
  const std::size_t bytes = note.payload.size() + note_overhead;
  if (note_bytes_ + bytes > most_lease_note_bytes) {
    ++core_.counters.notifications_refused;
    return fail(ErrorCode::exhausted, "the open leases hold {} MiB of notifications",
                note_bytes_ >> 20U);
  }
  if (expect != 0) lease.expect = expect;
  ++core_.counters.notifications_received;
  note_bytes_ += bytes;
  lease.note_bytes += bytes;
  lease.notes.push_back(std::move(note));
  return {};
}

void Leases::fail_for(Client& client, std::uint64_t id, const Error& cause) {
  if (const LeasePtr lease = standing(id); lease && lease->shared)
    return client.send(control::LeaseStands{id});
  if (const auto found = leases_.find(id); found != leases_.end())
    end(LeasePtr(found->second), failed_by(client, cause));
  client.send(control::LeaseEnded{id});
}

void Leases::end(const LeasePtr& lease, const std::optional<Error>& verdict) {
  if (std::exchange(lease->ending, true)) {
    // Until it is fenced, a good end may turn out to have cut another holder's transfer short.
    if (!lease->verdict && !lease->done()) lease->verdict = verdict;
    return;
  }
  lease->verdict = verdict;
  // So before a good end even those are asked whom the gate alone would stop.
  for (auto& [client, claim] : lease->claimants) {
    if (!verdict) claim = ClaimKind::granted;
  }
  lease->gate.seal();
  lease->after.reset();
  core_.timers.cancel(lease->timer);
  for (const auto& [client, claim] : std::map(lease->claimants)) {
    if (claim != ClaimKind::packed)
      core_.server->client(client).send(control::LeaseEnded{lease->id});
    if (claim != ClaimKind::granted) set_claim(*lease, client, std::nullopt);
  }
  if (lease->claimants.empty()) return finish_if_fenced(lease);
  lease->timer = core_.timers.at(later(core_.now(), *core_.options.fence_timeout),
                                 [this, lease] { fence_holders(lease, true); });
  if (verdict) fence_holders(lease, false);
}

void Leases::revoke(const LeasePtr& lease, const Error& why) {
  if (!lease->ending) end(lease, why);
}

void Leases::fence_holders(const LeasePtr& lease, bool all) {
  for (const auto& [client, claim] : std::map(lease->claimants)) {
    Client& holder = core_.server->client(client);
    if (!all && !holder.is_silent()) continue;
    end(lease, make_error(ErrorCode::peer_lost,
                          "'{}' held the lease too, and did not say in {} s that it had finished",
                          holder.introduction().name, core_.options.fence_timeout->count()));
    holder.fence("a lease ended", [this, lease, silent = client] {
      if (!lease->done()) released(silent, lease->id);
    });
  }
}

void Leases::released(std::uint64_t client, std::uint64_t id) {
  const auto found = leases_.find(id);
  // A release answers an end. For a lease that stands, it is about an earlier refusal.
  if (found == leases_.end() || !found->second->ending ||
      !found->second->claimants.contains(client))
    return;
  const LeasePtr lease = found->second;
  set_claim(*lease, client, std::nullopt);
  finish_if_fenced(lease);
}

std::vector<LeasePtr> Leases::claimed_by(std::uint64_t client) const {
  std::vector<LeasePtr> leases;
  for (auto claim = claims_.lower_bound({client, 0});
       claim != claims_.end() && claim->first == client; ++claim) {
    leases.push_back(leases_.at(claim->second));
  }
  return leases;
}

void Leases::client_left(const Client& client, const Error& why) {
  for (const LeasePtr& lease : claimed_by(client.id())) {
    if (!lease->shared) end(lease, why);
  }
}

void Leases::client_fenced(std::uint64_t client) {
  for (const LeasePtr& lease : claimed_by(client)) {
    set_claim(*lease, client, std::nullopt);
    if (lease->ending) finish_if_fenced(lease);
  }
}

void Leases::finish_if_fenced(const LeasePtr& lease) {
  if (!lease->claimants.empty()) return;
  core_.timers.cancel(lease->timer);
  if (!lease->gate.shut()) {
    // A lane is in the middle of one copy, and leaves without taking the lock.
    lease->timer = core_.timers.at(core_.now() + std::chrono::microseconds(100),
                                   [this, lease] { finish_if_fenced(lease); });
    return;
  }
  note_bytes_ -= lease->note_bytes;
  if (lease->verdict) lease->notes = {};
  ++(lease->verdict ? core_.counters.leases_failed : core_.counters.leases_succeeded);
  lease->finish(lease->verdict);
  if (lease->tag) core_.notifications->finished({*lease->tag, lease->verdict});
  leases_.erase(lease->id);
}

void Leases::close_all() {
  const Error closed = core_.check_open().error();
  for (const auto& [id, lease] : std::map(leases_)) revoke(lease, closed);
}

}  // namespace railio::detail
