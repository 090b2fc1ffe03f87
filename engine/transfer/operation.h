#pragma once

#include "engine/transfer/transfer_table.h"
#include "engine/transport/chunk.h"
#include "engine/transport/wire.h"

namespace railio::detail {

enum class OperationState : std::uint8_t {
  created,
  active,     ///< It waits for its GPU event, its lease and a lane, and then moves and notifies.
  draining,   ///< It was told to stop. What is under way may still make it succeed.
  fencing,    ///< Draining timed out, and its lanes are being closed.
  overdue,    ///< The fence timed out. It ends once the local lane ends are closed.
  abandoned,  ///< Final for its caller. What its end would tell the peer waits for the fence.
  finished,
};

constexpr bool can_enter(OperationState next, OperationState from) {
  using enum OperationState;
  const bool is_next_in_line = static_cast<int>(next) == static_cast<int>(from) + 1;
  return is_next_in_line || (next >= abandoned && from >= active && from < abandoned);
}

/// What the caller has asked for beside the operation itself.
struct OperationOptions {
  std::optional<std::uint64_t> tag;
  /// The GPU event, until it has fired.
  std::shared_ptr<GpuEvent> after;
  bool notifies = false;
  /// The count that its notification states for the lease, or 0.
  std::uint32_t expect = 0;
  Priority priority = Priority::normal;
};

/// What callers get as a Transfer, from submission until it is final and its peer has nothing of it
/// left to answer. This class has the life cycle and the notification, and by itself is a
/// notification alone. It is never final while a chunk of it is on a lane that is open at our end.
class Operation : public Outcome,
                  public LeasedWork,
                  public std::enable_shared_from_this<Operation> {
 public:
  /// `report` makes its notification one of a failure.
  explicit Operation(std::shared_ptr<TransferTable> table, std::optional<Error> report = {})
      : table_(std::move(table)), report_(std::move(report)) {}

  Status submit(Seconds deadline);
  /// Advances the operation as far as it can. Called whenever it may be unblocked.
  void proceed() final;
  /// The same, after the lanes' queues have been emptied.
  virtual void requeue() { proceed(); }
  /// Hands out no more of it, and bounds the wait for the rest by `fence_timeout`.
  void stop(const Error& why);
  /// The same, and it fails even if all of it arrives.
  void fail_with(const Error& error);
  void lease_ended(const Error& why) override;
  /// The answer to its message on the control link. With the peer lost, `error` is that loss.
  virtual void answered(const std::optional<Error>& error, const control::Notified& answer = {});

  OperationState state() const { return state_; }
  /// Until it is finished.
  TransferTable& table() const { return *table_; }

  // Set before it is submitted.
  Job job;
  OperationOptions options;
  TransferRecord record;

 protected:
  enum class Notice : std::uint8_t {
    none,       ///< It has no notification, or that has been dealt with.
    due,        ///< It follows once every byte is visible.
    with_next,  ///< It goes with the next chunk.
    on_lane,    ///< It has gone with a chunk.
    in_doubt,   ///< That chunk's lane has closed, and the peer has been asked whether it arrived.
    sent,       ///< It has gone over the control link, and the answer is awaited.
  };

  virtual Status admit() const;
  virtual bool concerns_lease() const { return job.lease != 0; }
  /// For a profiler.
  virtual std::string describe() const;
  virtual void on_submitted() {}
  /// Whether work remains before the notification. dispatch() sends that work.
  virtual bool has_unsent_work() const { return false; }
  virtual void dispatch() {}
  virtual bool awaits_answer() const { return notice_ >= Notice::in_doubt; }
  /// Gives the reason for a delay, to follow a comma, or nothing.
  virtual std::string delay() const { return options.after ? "its GPU event has not fired" : ""; }
  virtual void on_stop() {}
  /// Whether the notification has been handed to a lane instead.
  virtual bool notify_on_lane() { return false; }
  virtual bool send_notification(const std::optional<Error>& error);
  virtual std::size_t notification_bytes() const { return job.notification.size(); }
  virtual void close_lanes() {}
  virtual Seconds time_for_fence() const { return *runtime().options.fence_timeout / 2; }
  /// Turns the failure into the error that the caller gets.
  virtual Error final_error(const Error& failure) const { return failure; }
  /// Called once it is final: a long-lived handle should hold only the outcome.
  virtual void release() {}

  Runtime& runtime() const { return table_->registry.runtime; }
  PeerContext& peer() const { return table_->peer; }
  bool wants_dispatch() const { return !done() && !failure_ && has_unsent_work(); }
  bool may_notify() const { return job.lease == 0 || table_->claims.may_notify(job.lease, job.id); }
  /// Gives its chunks `time` to drain, which harms nobody, and then closes their lanes.
  void drain_for(Seconds time);

  std::shared_ptr<TransferTable> table_;
  StateMachine<OperationState> state_{OperationState::created};
  Notice notice_ = Notice::none;
  std::uint64_t notification_number_ = 0;
  /// Chunks on lanes, and those of them whose lanes are closed at our end.
  std::size_t in_flight_ = 0;
  std::size_t cut_off_ = 0;
  /// From `draining` on: why it was told to stop.
  std::optional<Error> stopped_;
  /// Why it cannot succeed.
  std::optional<Error> failure_;
  /// The path of the local file that this is about, if any. The caller is told, and no peer.
  std::string failed_path_;

 private:
  bool is_read() const { return job.op == Op::read; }
  bool is_held_back() const;
  bool is_under_way() const { return in_flight_ > 0 || awaits_answer(); }
  /// Even the report of a failure would tell the peer that this engine has let go of its memory.
  bool awaits_peer() const { return is_under_way() || (notice_ != Notice::none && is_held_back()); }
  void set_deadline_timer();
  void sweep_deadlines_later();
  void notify();
  void force();
  void give_up_waiting();
  void conclude();
  void retire();

  std::optional<Error> report_;
  TimePoint deadline_ = never;
  /// The deadline, and once it is stopping, the limit on that.
  TimerId timer_;
  /// It is abandoned, and could still change the peer's memory.
  bool may_still_write_ = false;
};

/// Peer::renew(), which goes where a notification would.
class LeaseRenewal final : public Operation {
 public:
  LeaseRenewal(std::shared_ptr<TransferTable> table, std::vector<std::uint64_t> leases, Seconds ttl)
      : Operation(std::move(table)), leases_(std::move(leases)), ttl_(ttl) {}

 private:
  Status admit() const override { return {}; }
  bool concerns_lease() const override { return true; }
  // It touches no memory, so there is nothing to wait for.
  void on_stop() override {
    notice_ = Notice::none, failure_ = failure_.value_or(stopped_.value());
  }
  bool send_notification(const std::optional<Error>& error) override {
    return !error && peer().try_send(control::RenewLeases{job.id, leases_, to_microseconds(ttl_)});
  }
  // An encoded id has up to 9 bytes.
  std::size_t notification_bytes() const override { return 9 * leases_.size(); }
  void release() override { leases_ = std::vector<std::uint64_t>(); }

  std::vector<std::uint64_t> leases_;
  const Seconds ttl_;
};

}  // namespace railio::detail
