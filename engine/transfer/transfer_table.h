#pragma once

#include <cstdint>
#include <map>

#include "control/framing.h"
#include "engine/transfer/transfer_registry.h"

namespace railio::detail {

/// One peer's transfers that are final for their callers, though the peer has not yet confirmed
/// that nothing of them is on its way. While a write is among them, later transfers wait, or it
/// could land on top of them.
class AbandonedTransfers {
 public:
  std::size_t size() const { return all_; }
  bool has_writes() const { return writes_ > 0; }
  bool holds_back(std::uint64_t transfer) const { return writes_ > 0 && transfer > last_free_; }

  /// `newest` is the id of the last transfer that has been submitted.
  void add(bool may_write, std::uint64_t newest) {
    ++all_;
    if (may_write && writes_++ == 0) last_free_ = newest;
  }

  void remove(bool may_write) {
    --all_;
    if (may_write) --writes_;
  }

 private:
  std::size_t all_ = 0;
  std::size_t writes_ = 0;
  std::uint64_t last_free_ = 0;
};

/// One peer's notifications, from submission until it has answered them. Any of them may have to
/// take the control connection, so together they must fit its backlog and leave room for the rest.
class NotificationBudget {
 public:
  bool has_room(std::size_t payload_bytes) const { return total_ + cost(payload_bytes) <= most; }
  bool empty() const { return costs_.empty(); }
  /// The limit on an error's text. It shrinks when many are pending, to stay within the budget.
  std::size_t error_text_bytes() const { return costs_.size() <= 1024 ? 4096 : 200; }

  void take(std::uint64_t transfer, std::size_t payload_bytes) {
    total_ += costs_[transfer] = cost(payload_bytes);
  }

  void give_back(std::uint64_t transfer) {
    if (const auto node = costs_.extract(transfer); !node.empty()) total_ -= node.mapped();
  }

 private:
  static constexpr std::size_t most = control::FramedStream::backlog_bytes / 4 * 3;

  /// With its other fields, and the text of a usual error.
  static std::size_t cost(std::size_t payload_bytes) { return payload_bytes + 256; }

  std::map<std::uint64_t, std::size_t> costs_;
  std::size_t total_ = 0;
};

class Operation;
using OperationPtr = std::shared_ptr<Operation>;

/// One peer's operations, and what they share.
struct TransferTable {
  TransferTable(TransferRegistry& all, PeerContext& owner, std::function<void()> on_hold_changed)
      : registry(all),
        peer(owner),
        claims(all.runtime, owner, all.failed_leases),
        hold_changed(std::move(on_hold_changed)) {}

  TransferRegistry& registry;
  PeerContext& peer;
  /// By id. It includes abandoned operations.
  std::map<std::uint64_t, OperationPtr> operations;
  Claims claims;
  AbandonedTransfers abandoned;
  /// Called when the first write is abandoned, and when the last of those is fenced.
  const Task hold_changed;
  /// Deferred once nothing is abandoned.
  std::vector<Task> on_fenced;
  /// If it is set, it is called once, when no operation is left.
  Task on_idle;
  NotificationBudget notifications;
  std::uint64_t last_notification = 0;
  /// The newest operations have no timers for their deadlines yet, and are about to get them.
  bool is_sweep_due = false;
  /// Where the next transfer starts among its session's lanes.
  std::size_t rotation = 0;
};

}  // namespace railio::detail
