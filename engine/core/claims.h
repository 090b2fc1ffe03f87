#pragma once

#include <map>
#include <optional>
#include <set>

#include "control/messages.h"

#include "engine/core/transfer_state.h"
#include "engine/lanes/lease_terms.h"

namespace railio::detail {

class Core;

/// This engine's transfers under one peer's leases: what each has to wait for, and what the owner
/// has to be told. Guarded by the engine's lock.
///
/// A notification waits for the transfers before it, and ends the claim. Those after it wait for
/// it, and then claim the lease anew.
///
/// After a failure, all wait for the owner to say whether the lease has ended, since only it knows
/// whether the lease is shared.
class Claims {
 public:
  Claims(Core& core, PeerState& peer) : core_(core), peer_(peer) {}

  Status admit(std::uint64_t lease) const;
  // These take a transfer that names a lease.
  void add(TransferState& transfer);
  /// Whether it may go to lanes of this path. If it needs a claim, this asks for one.
  bool may_move(const TransferState& transfer, Path path);
  /// For one that may move: holds it against the terms that came with the claim, if any did.
  Status check_terms(TransferState& transfer);
  bool may_notify(const TransferState& transfer) const;
  /// The owner will not take its frames until it has claimed the lease in so many words.
  void must_ask(const TransferState& transfer) { claims_.at(transfer.job.lease).must_ask = true; }
  /// For one that is final and fenced. A failure has been given to fail() by then.
  void remove(std::uint64_t lease, std::uint64_t transfer, bool succeeded);

  /// Something under the lease has failed or been refused, so that it must not end well.
  void fail(std::uint64_t lease, const Error& cause);

  void on(const control::LeaseClaimed& claimed);
  void on(const control::LeaseEnded& ended);
  void on(const control::LeaseStands& answer);

  /// For when all its transfers are being stopped: another connection may be made before they end.
  void write_off();
  bool awaits_owner() const { return reports_ > 0; }
  void clear() {
    claims_.clear();
    reports_ = 0;
  }
  std::size_t size() const { return claims_.size(); }

 private:
  struct Claim {
    enum class State : std::uint8_t { none, asked, granted };

    State state = State::none;
    bool must_ask = false;
    std::optional<LeaseTerms> terms;
    /// Those that are not final, and those of them that notify.
    std::map<std::uint64_t, TransferState*> transfers;
    std::set<std::uint64_t> notifiers;
    /// It is kept until the owner has answered its report. Until then a notification on a
    /// lane could overtake the report, and make the lease look complete.
    std::optional<Error> failure;
    bool reported = false;
    bool ended = false;
  };

  bool has_room_for(std::uint64_t lease) const;
  void stop_all(std::uint64_t lease);
  /// Lets those go on that may have been waiting, up to the first that notifies.
  void resume(std::uint64_t lease);
  void forget_if_idle(std::uint64_t lease);

  Core& core_;
  PeerState& peer_;
  std::map<std::uint64_t, Claim> claims_;
  /// Failures that the owner has not acknowledged.
  std::size_t reports_ = 0;
  Slice scratch_;
};

}  // namespace railio::detail
