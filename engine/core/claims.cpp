#include "engine/core/claims.h"

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {

bool Claims::has_room_for(std::uint64_t lease) const {
  return claims_.size() < limits::claims_per_peer || claims_.contains(lease);
}

Status Claims::admit(std::uint64_t lease) const {
  if (has_room_for(lease)) return {};
  return detail::fail(ErrorCode::exhausted, "{} leases of {} are in use; notify under some",
                      claims_.size(), peer_.label());
}

void Claims::add(TransferState& transfer) {
  Claim& claim = claims_[transfer.job.lease];
  claim.transfers[transfer.job.id] = &transfer;
  if (transfer.note != TransferState::Note::none) claim.notifiers.insert(transfer.job.id);
  if (claim.ended) {
    transfer.failure = claim.failure;
  } else if (core_.peers->failed_leases.contains({peer_.id(), transfer.job.lease})) {
    fail(transfer.job.lease,
         {ErrorCode::revoked, "an earlier transfer under this token failed; use a new one"});
  }
}

bool Claims::may_move(const TransferState& transfer, Path path) {
  Claim& claim = claims_.at(transfer.job.lease);
  if (claim.failure || (!claim.notifiers.empty() && *claim.notifiers.begin() < transfer.job.id))
    return false;
  if (claim.state != Claim::State::none) return claim.state == Claim::State::granted;
  if (path == Path::packed && !claim.must_ask) return true;
  claim.state = Claim::State::asked;
  peer_.send(control::ClaimLease{transfer.job.lease});
  return false;
}

Status Claims::check_terms(TransferState& transfer) {
  const Job& job = transfer.job;
  const std::optional<LeaseTerms>& terms = claims_.at(job.lease).terms;
  if (!terms || std::exchange(transfer.is_within_lease, true)) return {};
  const std::vector<SessionState::Pair>& pairs = transfer.session->pairs;
  if (const AtomicOp* atomic = job.atomic) {
    const RemoteRegionState& region = *pairs[atomic->pair].second;
    return terms->check_atomic(region.id, atomic->offset, region.label());
  }
  const auto label = [&](std::uint64_t id) {
    return std::ranges::find(pairs, id, [](auto& pair) { return pair.second->id; })
        ->second->label();
  };
  for (Range range; range.end < job.plan.bytes;) {
    range = cut(job.plan, range.end, job.plan.bytes, SliceUse::mapped);
    scratch_.assign(job.plan, range, remote_side);
    for (Segment& segment : scratch_.segments)
      segment.region = job.bindings->remote_id[segment.region];
    RAILIO_TRY(terms->check(job.op, scratch_, label));
  }
  return {};
}

// It must not overtake a request for the claim that it ends.
bool Claims::may_notify(const TransferState& transfer) const {
  const Claim& claim = claims_.at(transfer.job.lease);
  return claim.transfers.begin()->first == transfer.job.id && claim.state != Claim::State::asked &&
         !claim.failure;
}

void Claims::remove(std::uint64_t lease, std::uint64_t transfer, bool succeeded) {
  Claim& claim = claims_.at(lease);
  claim.transfers.erase(transfer);
  if (claim.notifiers.erase(transfer) > 0) {
    if (succeeded) claim.state = Claim::State::none;
    claim.must_ask = false;
    resume(lease);
  } else if (!claim.notifiers.empty() &&
             *claim.notifiers.begin() == claim.transfers.begin()->first) {
    resume(lease);
  }
  forget_if_idle(lease);
}

void Claims::fail(std::uint64_t lease, const Error& cause) {
  core_.peers->failed_leases.insert({peer_.id(), lease});
  if (peer_.lost()) return;
  if (!has_room_for(lease)) return peer_.send(control::FailLease{lease, to_verdict(cause)});
  Claim& claim = claims_[lease];
  if (std::exchange(claim.reported, true)) return;
  // Even to an owner that has ended the lease, which may have taken it for complete.
  peer_.send(control::FailLease{lease, to_verdict(cause)});
  if (claim.ended) return;
  ++reports_;
  claim.failure = make_error(ErrorCode::revoked,
                             "the lease has ended, since this failed under it: {}", cause.message);
}

void Claims::write_off() {
  for (const auto& [lease, claim] : claims_) {
    if (!claim.transfers.empty()) core_.peers->failed_leases.insert({peer_.id(), lease});
  }
}

void Claims::on(const control::LeaseClaimed& claimed) {
  const auto found = claims_.find(claimed.lease);
  if (found == claims_.end() || found->second.state != Claim::State::asked) return;
  Claim& claim = found->second;
  if (!claim.terms && (claimed.read_only || !claimed.scope.empty())) {
    LeaseTerms terms{claimed.read_only};
    if (!claimed.scope.empty()) {
      Result<ScopeSet> scope = ScopeSet::decode(claimed.scope);
      if (!scope) return peer_.lose(protocol_error("a lease's scope is malformed").value());
      terms.scope = std::move(*scope);
    }
    claim.terms = std::move(terms);
  }
  claim.state = Claim::State::granted;
  resume(claimed.lease);
}

void Claims::on(const control::LeaseEnded& ended) {
  const auto found = claims_.find(ended.lease);
  if (found == claims_.end()) return peer_.send(control::LeaseReleased{ended.lease});
  Claim& claim = found->second;
  if (!std::exchange(claim.ended, true) && claim.reported) --reports_;
  if (!claim.failure) claim.failure = about(peer_.label(), unknown_lease());
  stop_all(ended.lease);
  forget_if_idle(ended.lease);
}

void Claims::on(const control::LeaseStands& answer) {
  core_.peers->failed_leases.erase({peer_.id(), answer.lease});
  const auto found = claims_.find(answer.lease);
  if (found == claims_.end() || found->second.ended || !found->second.reported) return;
  found->second.reported = false;
  found->second.failure.reset();
  --reports_;
  resume(answer.lease);
  forget_if_idle(answer.lease);
}

// Ending one transfer can end others, and the claim, so these work on copies.
void Claims::stop_all(std::uint64_t lease) {
  const Claim& claim = claims_.at(lease);
  const Error why = claim.failure.value_or(unknown_lease());
  std::vector<TransferPtr> transfers;
  transfers.reserve(claim.transfers.size());
  for (const auto& [id, transfer] : claim.transfers)
    transfers.push_back(transfer->shared_from_this());
  for (const TransferPtr& transfer : transfers) {
    // A notification that has left may have arrived, and then its transfer has succeeded. An atomic
    // that is executed must not seem to have been refused.
    if (transfer->has_sent_note() || transfer->atomic) {
      core_.transfers->stop(*transfer, why);
    } else {
      core_.transfers->fail_with(*transfer, transfer->stopped.value_or(why));
    }
  }
}

void Claims::resume(std::uint64_t lease) {
  // Not from inside the end of a transfer, or a long line of them would nest as deep.
  core_.monitor.soon([this, lease, peer = peer_.shared_from_this()] {
    const auto found = claims_.find(lease);
    if (found == claims_.end()) return;
    std::vector<TransferPtr> transfers;
    for (const auto& [id, transfer] : found->second.transfers) {
      transfers.push_back(transfer->shared_from_this());
      if (found->second.notifiers.contains(id)) break;
    }
    for (const TransferPtr& transfer : transfers) core_.transfers->proceed(*transfer);
  });
}

void Claims::forget_if_idle(std::uint64_t lease) {
  const auto found = claims_.find(lease);
  if (found == claims_.end() || !found->second.transfers.empty()) return;
  const Claim& claim = found->second;
  if (claim.ended) {
    peer_.send(control::LeaseReleased{lease});
  } else if (claim.failure || claim.state != Claim::State::none) {
    return;
  }
  claims_.erase(found);
}

}  // namespace railio::detail
