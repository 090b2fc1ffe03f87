#pragma once

#include "engine/memory/lease_terms.h"
#include "engine/transport/peer_context.h"

namespace railio::detail {

/// The latest leases under which something of ours has failed, with their owners' ids. The owner
/// may never have heard, if the connection was lost or the lease was not open yet, and a later
/// notification must not make it look complete.
class FailedLeases {
 public:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  explicit FailedLeases(std::size_t capacity) : capacity_(capacity) {}

  bool contains(Key key) const { return keys_.contains(key); }
  void erase(Key key) { keys_.erase(key); }
  void insert(Key key) {
    if (keys_.insert(key).second) order_.push_back(key);
    for (; order_.size() > capacity_; order_.pop_front()) keys_.erase(order_.front());
  }

 private:
  const std::size_t capacity_;
  std::set<Key> keys_;
  std::list<Key> order_;
};

/// An operation that names a lease.
class LeasedWork {
 public:
  virtual ~LeasedWork() = default;
  /// Retries the operation, since what it waits for may have happened.
  virtual void proceed() = 0;
  virtual void lease_ended(const Error& why) = 0;
};

/// This engine's operations under one peer's leases: what each has to wait for, and what the owner
/// has to be told. Operations go by their ids, which rise.
///
/// A notification waits for the operations before it, and ends the claim. Those after it wait for
/// it, and then claim the lease anew. After a failure, all wait for the owner to say whether the
/// lease has ended, since only it knows whether the lease is shared.
class Claims {
 public:
  Claims(Runtime& runtime, PeerContext& peer, FailedLeases& failed)
      : runtime_(runtime), peer_(peer), failed_(failed) {}

  Status admit(std::uint64_t lease) const;
  /// Gives the operation's failure, if the lease is known to have ended.
  std::optional<Error> add(std::uint64_t lease, std::uint64_t id, std::shared_ptr<LeasedWork> work,
                           bool notifies);
  /// Whether it may start to move. If it `needs_claim` and there is none, this asks for one.
  bool may_move(std::uint64_t lease, std::uint64_t id, bool needs_claim);
  /// The terms that came with the claim, if any.
  const std::optional<LeaseTerms>& terms(std::uint64_t lease) const {
    return claims_.at(lease).terms;
  }
  bool may_notify(std::uint64_t lease, std::uint64_t id) const;
  /// The owner will take no frames until the lease has been claimed by a message.
  void require_claim(std::uint64_t lease) { claims_.at(lease).must_ask = true; }
  /// Removes a final, fenced operation. If it failed, fail() has been called already.
  void remove(std::uint64_t lease, std::uint64_t id, bool succeeded);

  /// Reports a failed or refused operation, so that the lease cannot succeed.
  void fail(std::uint64_t lease, const Error& cause);
  void on(const control::LeaseClaimed& claimed);
  void on(const control::LeaseEnded& ended);
  void on(const control::LeaseStands& answer);
  /// Marks all leases in use as failed, since a new connection may come before their work ends.
  void mark_all_failed();
  bool awaits_owner() const { return reports_ > 0; }
  void clear() { claims_.clear(), reports_ = 0; }
  std::size_t size() const { return claims_.size(); }

 private:
  struct Claim {
    enum class State : std::uint8_t { none, asked, granted };
    State state = State::none;
    bool must_ask = false;
    std::optional<LeaseTerms> terms;
    /// The unfinished operations, and the ids of those that notify.
    std::map<std::uint64_t, std::shared_ptr<LeasedWork>> work;
    std::set<std::uint64_t> notifiers;
    /// It is kept until the owner has answered its report. Until then a notification on a
    /// lane could overtake the report, and make the lease look complete.
    std::optional<Error> failure;
    bool reported = false;
    bool ended = false;
  };

  bool has_room_for(std::uint64_t lease) const;
  /// Resumes waiting operations, up to the first that notifies.
  void resume(std::uint64_t lease);
  void forget_if_idle(std::uint64_t lease);

  Runtime& runtime_;
  PeerContext& peer_;
  FailedLeases& failed_;
  std::map<std::uint64_t, Claim> claims_;
  /// Failures that the owner has not acknowledged.
  std::size_t reports_ = 0;
};

}  // namespace railio::detail
