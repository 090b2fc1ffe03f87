#pragma once

#include "engine/memory/lease_terms.h"
#include "engine/memory/revocation.h"
#include "engine/runtime/outcome.h"
#include "engine/transport/peer_context.h"
#include "railio/events.h"

namespace railio::detail {

/// What stands for a token on the wire. Never 0, which is no lease.
Result<std::uint64_t> lease_id(std::string_view token);
Status check_ttl(Seconds ttl);
Error reused_token();

/// An inbound peer, as the leases that it claims see it.
struct LeaseHolder {
  PeerContext& peer;
  Recalls& recalls;
};

enum class LeasePhase : std::uint8_t {
  waiting,  ///< For its owner's GPU work. Holders may claim it, and move nothing yet.
  open,
  recalling,  ///< It has ended, and some claimants have yet to let go or be fenced.
  draining,   ///< Lanes are finishing copies that they had begun.
  fenced,
};

constexpr bool can_enter(LeasePhase next, LeasePhase from) {
  using enum LeasePhase;
  return (from == waiting && next == open) || (from <= open && next == recalling) ||
         (from == recalling && next == draining) || (from == draining && next == fenced);
}

/// A lease of this engine. Its outcome is its end, once that is fenced.
struct LeaseState : Outcome, LeaseEntry {
  enum class Claim : std::uint8_t {
    /// The holder sends frames, which the gate can stop without a message.
    implicit,
    /// The holder has asked, and the owner's GPU work has not finished.
    waiting,
    /// The holder's NIC may be accessing the memory.
    granted,
  };

  struct Claimant {
    LeaseHolder* holder = nullptr;
    Claim claim = Claim::implicit;
  };

  struct Progress {
    std::optional<std::uint32_t> expect;
    std::shared_ptr<GpuEvent> after;
    std::size_t notification_bytes = 0;
    /// By their peers' ids.
    std::map<std::uint64_t, Claimant> claimants;
    /// Why the lease failed, once it has ended.
    std::optional<Error> failure;
    TimerId expiry;
    /// The caller learns of the end by a tag or a Completion, so no destructor waits.
    bool watched = false;
  };

  bool has_ended() const { return phase >= LeasePhase::recalling; }

  // Fixed.
  std::uint64_t id = 0;
  std::string token;
  bool has_callers_token = false;
  std::optional<std::uint64_t> tag;
  bool shared = false;
  /// As it travels with a claim, or empty.
  Bytes scope;

  StateMachine<LeasePhase> phase{LeasePhase::waiting};
  Guarded<Progress> progress;
  /// Fixed once it is done.
  std::vector<Notification> notifications;
};

using LeasePtr = std::shared_ptr<LeaseState>;

}  // namespace railio::detail
