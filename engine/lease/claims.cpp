#include "engine/lease/claims.h"

#include "engine/transport/wire.h"

namespace railio::detail {

bool Claims::has_room_for(std::uint64_t lease) const {
  return claims_.size() < limits::claims_per_peer || claims_.contains(lease);
}

Status Claims::admit(std::uint64_t lease) const {
  if (has_room_for(lease)) return {};
  return detail::fail(ErrorCode::exhausted, "{} leases of {} are in use; notify under some",
                      claims_.size(), peer_.label());
}

std::optional<Error> Claims::add(std::uint64_t lease, std::uint64_t id,
                                 std::shared_ptr<LeasedWork> work, bool notifies) {
  Claim& claim = claims_[lease];
  claim.work[id] = std::move(work);
  if (notifies) claim.notifiers.insert(id);
  if (claim.ended) return claim.failure;
  if (failed_.contains({peer_.id(), lease}))
    fail(lease, {ErrorCode::revoked, "an earlier transfer under this token failed; use a new one"});
  return std::nullopt;
}

bool Claims::may_move(std::uint64_t lease, std::uint64_t id, bool needs_claim) {
  Claim& claim = claims_.at(lease);
  if (claim.failure || (!claim.notifiers.empty() && *claim.notifiers.begin() < id)) return false;
  if (claim.state != Claim::State::none) return claim.state == Claim::State::granted;
  if (!needs_claim && !claim.must_ask) return true;
  claim.state = Claim::State::asked;
  peer_.send(control::ClaimLease{lease});
  return false;
}

// A notification must not overtake the ClaimLease of the claim that it ends.
bool Claims::may_notify(std::uint64_t lease, std::uint64_t id) const {
  const Claim& claim = claims_.at(lease);
  return claim.work.begin()->first == id && claim.state != Claim::State::asked && !claim.failure;
}

void Claims::remove(std::uint64_t lease, std::uint64_t id, bool succeeded) {
  Claim& claim = claims_.at(lease);
  claim.work.erase(id);
  if (claim.notifiers.erase(id) > 0) {
    if (succeeded) claim.state = Claim::State::none;
    claim.must_ask = false;
    resume(lease);
  } else if (!claim.notifiers.empty() && *claim.notifiers.begin() == claim.work.begin()->first) {
    resume(lease);
  }
  forget_if_idle(lease);
}

void Claims::fail(std::uint64_t lease, const Error& cause) {
  failed_.insert({peer_.id(), lease});
  if (peer_.lost()) return;
  if (!has_room_for(lease)) return peer_.send(control::FailLease{lease, to_wire(cause)});
  Claim& claim = claims_[lease];
  if (std::exchange(claim.reported, true)) return;
  // Sent even if the lease has ended, since its owner may think that it succeeded.
  peer_.send(control::FailLease{lease, to_wire(cause)});
  if (claim.ended) return;
  ++reports_;
  claim.failure = make_error(ErrorCode::revoked,
                             "the lease has ended, since this failed under it: {}", cause.message);
}

void Claims::mark_all_failed() {
  for (const auto& [lease, claim] : claims_) {
    if (!claim.work.empty()) failed_.insert({peer_.id(), lease});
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
      if (!scope)
        return peer_.lose(
            protocol_error("a lease's scope is malformed: " + scope.error().message).value());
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
  // On copies, since ending one operation can end others, and the claim.
  const Error why = *claim.failure;
  for (const auto& [id, work] : std::map(claim.work)) work->lease_ended(why);
  forget_if_idle(ended.lease);
}

void Claims::on(const control::LeaseStands& answer) {
  failed_.erase({peer_.id(), answer.lease});
  const auto found = claims_.find(answer.lease);
  if (found == claims_.end() || found->second.ended || !found->second.reported) return;
  found->second.reported = false;
  found->second.failure.reset();
  --reports_;
  resume(answer.lease);
  forget_if_idle(answer.lease);
}

void Claims::resume(std::uint64_t lease) {
  // Not from inside the end of an operation, or a long line of them would nest as deep.
  runtime_.defer([this, lease, peer = peer_.shared_from_this()] {
    const auto found = claims_.find(lease);
    if (found == claims_.end()) return;
    std::vector<std::shared_ptr<LeasedWork>> next;
    for (const auto& [id, work] : found->second.work) {
      next.push_back(work);
      if (found->second.notifiers.contains(id)) break;
    }
    for (const auto& work : next) work->proceed();
  });
}

void Claims::forget_if_idle(std::uint64_t lease) {
  const auto found = claims_.find(lease);
  if (found == claims_.end() || !found->second.work.empty()) return;
  const Claim& claim = found->second;
  if (claim.ended) {
    peer_.send(control::LeaseReleased{lease});
  } else if (claim.failure || claim.state != Claim::State::none) {
    return;
  }
  claims_.erase(found);
}

}  // namespace railio::detail
