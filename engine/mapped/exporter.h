#pragma once

#include <functional>
#include <map>
#include <memory>

#include "control/messages.h"
#include "engine/core/regions.h"
#include "engine/runtime/monitor.h"

namespace railio::detail {

/// Lets one peer map this engine's regions, and takes that back. Each end of a conversation has
/// one. Guarded by the engine's lock.
class Exporter : public std::enable_shared_from_this<Exporter> {
 public:
  using Send = std::function<void(const control::Message&)>;
  using Answered = std::function<void(const Status&)>;

  /// One that `serves` gives any region that peers may read, and any other only those it offers.
  Exporter(Core& core, bool serves, Send send)
      : core_(core), serves_(serves), send_(std::move(send)) {}

  /// Has the peer map each source, for copies into its own region of the same position.
  void offer(const std::vector<RegionPtr>& sources, std::vector<std::uint64_t> destinations,
             Answered answered);

  void on(const control::AskShares& ask);
  void on(const control::RegionsMapped& answer);
  void on(const control::Unmapped& answer);

  /// Asks the peer to unmap it. Until it has, or is gone, that is lent().
  void recall(std::uint64_t region);
  void recall_all();
  bool is_lent(std::uint64_t region) const { return lent_.contains(region); }
  bool empty() const { return lent_.empty(); }
  /// The peer has let a recall run out of time, and has answered none since.
  bool is_silent = false;

  /// For the end of the conversation. It sends nothing after this.
  void end(const Error& why);

 private:
  struct Loan {
    /// Null once it is recalled.
    RegionPtr region;
  };

  void lend(const RegionPtr& region);
  Result<RegionPtr> find(std::uint64_t region);

  Core& core_;
  const bool serves_;
  Send send_;
  std::map<std::uint64_t, Loan> lent_;
  std::map<std::uint64_t, Answered> offers_;
  std::uint64_t last_offer_ = 0;
  bool sharing_ = false;
};

/// For a region that is closing. The condition holds once no peer has it mapped, or after
/// `fence_timeout`: a mapping is only read, and a read counts only if the region outlasted it.
Condition recall_mappings(Core& core, RegionState& region);

}  // namespace railio::detail
