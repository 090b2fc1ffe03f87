#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/core/outcome.h"
#include "engine/core/token_history.h"
#include "engine/lanes/lease_terms.h"
#include "engine/runtime/timers.h"
#include "railio/events.h"
#include "railio/gpu.h"

namespace railio::detail {

class Client;
class Core;

/// What stands for a token on the wire. Never 0, which is no lease.
Result<std::uint64_t> lease_id(std::string_view token);
Status check_ttl(Seconds ttl);
Error reused_token();

/// A lease of this engine. Its outcome is its end, once that is fenced.
struct LeaseState : Outcome, LeaseEntry {
  enum class Claim : std::uint8_t {
    /// Through frames, which the gate can stop with no word to their sender.
    packed,
    /// It has asked, and the owner's GPU work has not ended.
    waiting,
    /// Its NIC may be at work.
    granted,
  };

  // Fixed.
  std::uint64_t id = 0;
  std::string token;
  bool has_callers_token = false;
  std::optional<std::uint64_t> tag;
  bool shared = false;
  /// As it travels with a claim, or empty.
  Bytes scope;

  // Guarded by the engine's lock. Once it is done, they stay as they are.
  std::optional<std::uint32_t> expect;
  std::vector<Notification> notes;
  std::size_t note_bytes = 0;
  std::unique_ptr<GpuEvent> after;
  /// By Client::id().
  std::map<std::uint64_t, Claim> claimants;
  bool ending = false;
  std::optional<Error> verdict;
  /// Its expiry, and once it is ending, the limit on its claimants' silence.
  Timers::Id timer;
  /// The caller has a way of its own to hear of the end.
  bool watched = false;
};

using LeasePtr = std::shared_ptr<LeaseState>;

/// The leases that this engine gives, from their opening until they are fenced. Only a token of the
/// caller's own is remembered after that. Guarded by the engine's lock.
class Leases {
 public:
  explicit Leases(Core& core) : core_(core) {}

  // The owner's side.
  Status open(const LeasePtr& lease, Seconds ttl);
  Status renew(std::uint64_t id, Seconds ttl);
  /// Does nothing to one that is ending already.
  void revoke(const LeasePtr& lease, const Error& why);
  void close_all();

  // The holders' side.
  void claim(Client& client, std::uint64_t id);
  /// For a frame. The error `deadline` says that its sender has to claim the lease, and wait.
  Result<std::shared_ptr<LeaseEntry>> enter(const Client& client, std::uint64_t id);
  /// `expect` is the count that the sender states, or 0.
  Status notify(const Client& client, std::uint64_t id, std::uint32_t expect, Notification note);
  void fail_for(Client& client, std::uint64_t id, const Error& cause);
  /// Nothing of the client can touch memory under the lease any more.
  void released(std::uint64_t client, std::uint64_t id);
  /// When a client has gone, and later, when its lanes are closed.
  void client_left(const Client& client, const Error& why);
  void client_fenced(std::uint64_t client);

  std::size_t size() const { return leases_.size(); }

 private:
  /// Null if it is unknown or ending.
  LeasePtr standing(std::uint64_t id) const;
  std::vector<LeasePtr> claimed_by(std::uint64_t client) const;
  void set_claim(LeaseState& lease, std::uint64_t client, std::optional<LeaseState::Claim> claim);
  void expire_after(const LeasePtr& lease, Seconds ttl);
  /// With no `verdict`, it ends well. The first bad one stands.
  void end(const LeasePtr& lease, const std::optional<Error>& verdict);
  void grant_waiting(const LeasePtr& lease);
  Status count_note(LeaseState& lease, std::uint32_t expect, Notification note);
  /// Closes the lanes of the holders that have not let go: all, or those known to be silent.
  void fence_holders(const LeasePtr& lease, bool all);
  static void grant(const LeaseState& lease, Client& client);
  void finish_if_fenced(const LeasePtr& lease);

  Core& core_;
  std::map<std::uint64_t, LeasePtr> leases_;
  /// Each client's id with that of each lease it has claimed.
  std::set<std::pair<std::uint64_t, std::uint64_t>> claims_;
  std::size_t note_bytes_ = 0;
  TokenHistory used_tokens_{limits::remembered_tokens};
};

}  // namespace railio::detail
