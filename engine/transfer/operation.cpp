#include "engine/transfer/operation.h"

namespace railio::detail {
namespace {

/// Most operations end long before their deadlines, so only those that last this long get a timer.
constexpr Seconds deadline_sweep_interval{0.1};
/// For a read that its caller has given up. Closing its lanes fits in the rest of 50 ms.
constexpr Seconds read_drain_time{0.02};

Error too_many_notifications(const PeerContext& peer) {
  return make_error(ErrorCode::exhausted,
                    "too many notifications to {} are under way; wait for some", peer.label());
}

}  // namespace

Status Operation::admit() const {
  const bool sends = *runtime().options.notifications;
  if (!options.notifies || (sends && peer().introduction().notifications)) return {};
  return fail(ErrorCode::unsupported, "the option notifications is off in {}",
              sends ? peer().label() : "this engine");
}

std::string Operation::describe() const { return "message to"; }

Status Operation::submit(Seconds deadline) {
  TransferRegistry& registry = table_->registry;
  RAILIO_TRY(runtime().check_open());
  if (!concerns_lease()) RAILIO_TRY(to_status(peer().draining()));
  RAILIO_TRY(to_status(peer().ended()));
  RAILIO_TRY(admit());
  if (!(deadline.count() > 0))
    return fail(ErrorCode::invalid_argument, "the deadline is {} s; it must be above 0",
                deadline.count());
  if (options.notifies && !table_->notifications.has_room(notification_bytes()))
    return fail(too_many_notifications(peer()));
  RAILIO_TRY(registry.check_room());
  if (job.lease != 0) RAILIO_TRY(table_->claims.admit(job.lease));
  if (options.tag) RAILIO_TRY(registry.events.reserve(*options.tag));

  state_.enter(OperationState::active);
  job.id = registry.submitted(record);
  if (registry.tracer)
    record.range = registry.tracer->start(
        fmt::format("railio {} {}", describe(), peer().introduction().name).c_str());
  table_->operations.emplace(job.id, shared_from_this());
  if (options.notifies) {
    notice_ = Notice::due;
    table_->notifications.take(job.id, notification_bytes());
  }
  if (job.lease != 0)
    failure_ = table_->claims.add(job.lease, job.id, shared_from_this(), options.notifies);
  on_submitted();
  deadline_ = later(record.submitted, deadline);
  deadline > 2 * deadline_sweep_interval ? sweep_deadlines_later() : set_deadline_timer();
  if (options.after) {
    registry.gpu_events.add(options.after, [this](const Status& fired) {
      options.after.reset();
      fired ? proceed() : fail_with(fired.error());
    });
  }
  proceed();
  return {};
}

void Operation::set_deadline_timer() {
  if (state_ != OperationState::active || timer_ != TimerId()) return;
  timer_ = runtime().timers.add(deadline_, [this] {
    const std::string reason = delay();
    stop(make_error(ErrorCode::deadline, "the transfer to {} is past its deadline{}{}",
                    peer().label(), reason.empty() ? "" : ", and ", reason));
  });
}

void Operation::sweep_deadlines_later() {
  if (std::exchange(table_->is_sweep_due, true)) return;
  runtime().timers.add(deadline_sweep_interval, [weak = std::weak_ptr(table_), first = job.id] {
    const std::shared_ptr<TransferTable> table = weak.lock();
    if (!table) return;
    table->is_sweep_due = false;
    for (auto next = table->operations.lower_bound(first); next != table->operations.end(); ++next)
      next->second->set_deadline_timer();
  });
}

bool Operation::is_held_back() const { return table_->abandoned.holds_back(job.id); }

void Operation::proceed() {
  if (state_ == OperationState::finished) return;
  if (state_ == OperationState::abandoned) return awaits_peer() ? void() : retire();
  if (!failure_ && is_held_back()) return;
  if (wants_dispatch()) return options.after ? void() : dispatch();
  const bool is_overdue = state_ == OperationState::overdue;
  if (is_under_way()) return is_overdue && cut_off_ == in_flight_ ? give_up_waiting() : void();
  // Its last chunk may have come just as its time ran out.
  if (is_overdue && notice_ == Notice::due && !failure_) failure_ = stopped_;
  if (failure_) return conclude();
  if (!options.after) notice_ == Notice::due ? notify() : conclude();
}

void Operation::fail_with(const Error& error) {
  if (!done() && !failure_) failure_ = error;
  state_ == OperationState::active ? stop(error) : proceed();
}

// A notification that has left may have arrived, and then its operation has succeeded.
void Operation::lease_ended(const Error& why) {
  notice_ >= Notice::on_lane ? stop(why) : fail_with(stopped_.value_or(why));
}

void Operation::stop(const Error& why) {
  if (done()) return;
  const OperationPtr held = shared_from_this();
  // Half of `fence_timeout` goes to draining, and half to the fence.
  Seconds time = *runtime().options.fence_timeout / 2;
  const TimePoint now = runtime().now();
  if (is_read()) {
    const bool is_given_up = why.code == ErrorCode::cancelled || why.code == ErrorCode::deadline;
    time = std::min<Seconds>(
        time, (is_given_up ? now : std::max(now, deadline_)) - now + read_drain_time);
  }
  if (state_ != OperationState::active) {
    if (is_read() && later(now, time) < timer_.first) drain_for(time);
    return;
  }
  stopped_ = why;
  if (!failure_ && (wants_dispatch() || options.after || is_held_back())) failure_ = why;
  state_.enter(OperationState::draining);
  on_stop();
  proceed();
  if (!done()) drain_for(time);
}

void Operation::drain_for(Seconds time) {
  runtime().timers.set(timer_, time, [held = shared_from_this()] { held->force(); });
}

void Operation::force() {
  state_.enter(OperationState::fencing);
  // With our ends closed, a read changes no memory, so it needs no fence.
  const Seconds time = is_read() ? Seconds(0) : time_for_fence();
  timer_ = runtime().timers.add(time, [held = shared_from_this()] {
    held->state_.enter(OperationState::overdue);
    held->proceed();
  });
  close_lanes();
}

void Operation::give_up_waiting() {
  const Error& why = stopped_.value();
  may_still_write_ = !is_read();
  if (may_still_write_) {
    failure_ = make_error(ErrorCode::peer_lost,
                          "{}, and {} confirmed no fence in {} s, so it may still take effect",
                          why.message, peer().label(), runtime().options.fence_timeout->count());
  }
  if (!failure_) failure_ = why;
  conclude();
}

void Operation::notify() {
  if (!may_notify()) {
    // A stopped operation cannot wait for earlier ones under its lease.
    if (stopped_) fail_with(*stopped_);
    return;
  }
  if (!stopped_ && notify_on_lane()) return;
  if (send_notification(report_)) {
    notice_ = Notice::sent;
    return table_->registry.moves(record);
  }
  failure_ = peer().lost().value_or(too_many_notifications(peer()));
  conclude();
}

bool Operation::send_notification(const std::optional<Error>& error) {
  std::uint64_t& last = table_->last_notification;
  // A notification that may have arrived keeps its number, so the peer can drop a duplicate.
  const std::uint64_t number = notification_number_ != 0 ? notification_number_ : last + 1;
  control::WireStatus status = to_wire(error);
  status.text.resize(std::min(status.text.size(), table_->notifications.error_text_bytes()));
  if (!peer().try_send(
          control::Notify{job.id, job.lease, number, status, job.notification, options.expect}))
    return false;
  last = std::max(last, number);
  return true;
}

void Operation::answered(const std::optional<Error>& error, const control::Notified& /*answer*/) {
  if (notice_ < Notice::in_doubt) return;
  table_->notifications.give_back(job.id);
  notice_ = Notice::none;
  if (error) failure_ = peer().lost() ? *error : about(peer().label(), *error);
  proceed();
}

void Operation::conclude() {
  const OperationPtr held = shared_from_this();
  const bool is_abandoned = awaits_peer();
  if (failure_) failure_ = final_error(*failure_);
  state_.enter(is_abandoned ? OperationState::abandoned : OperationState::finished);
  if (is_abandoned) {
    table_->abandoned.add(may_still_write_, table_->registry.last_id());
    // First, since a caller may send on a channel as soon as it sees the outcome.
    if (may_still_write_) table_->hold_changed();
    peer().check_progress();
  }
  runtime().timers.cancel(timer_);
  table_->registry.ended(record, failure_);
  const std::optional<Error> outcome =
      failure_ && !failed_path_.empty() ? about(failed_path_, *failure_) : failure_;
  if (options.tag) table_->registry.events.finished({*options.tag, outcome});
  options.after.reset();
  job.plan = {};
  finish(outcome);
  if (job.lease != 0 && failure_) table_->claims.fail(job.lease, *failure_);
  if (!is_abandoned) retire();
  release();
}

void Operation::retire() {
  const OperationPtr held = shared_from_this();
  // Under a lease, the lease's end is the report of a failure. Any other keeps its room until it is
  // answered, though the operation is final.
  const std::optional<Error>& outcome = failed_path_.empty() ? error() : failure_;
  const bool reports = notice_ != Notice::none && (job.lease == 0 || notification_number_ != 0);
  if (!reports || !send_notification(outcome)) table_->notifications.give_back(job.id);
  notice_ = Notice::none;
  job.notification = Bytes();

  const std::shared_ptr<TransferTable> table = std::exchange(table_, nullptr);
  table->operations.erase(job.id);
  if (state_ == OperationState::abandoned) {
    state_.enter(OperationState::finished);
    table->abandoned.remove(may_still_write_);
    if (may_still_write_ && !table->abandoned.has_writes()) table->hold_changed();
    if (table->abandoned.size() == 0) table->registry.runtime.defer_all(table->on_fenced);
  }
  if (job.lease != 0) table->claims.remove(job.lease, job.id, !error());
  if (table->on_idle && table->operations.empty()) std::exchange(table->on_idle, nullptr)();
  table->peer.check_progress();
}

}  // namespace railio::detail
