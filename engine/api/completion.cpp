#include "engine/api/handles.h"

namespace railio {

using detail::fail;
using detail::Handles;

bool Completion::done() const { return outcome_->done() || core_->has_stopped(); }

std::optional<Error> Completion::error() const {
  if (outcome_->done()) return outcome_->error();
  return core_->has_stopped() ? std::optional(core_->stop_error()) : std::nullopt;
}

Status Completion::wait(Seconds timeout) const {
  if (Handles::await(*this, done() ? detail::never : detail::later(core_->now(), timeout)))
    return detail::to_status(error());
  return fail(ErrorCode::timeout, "not final after {} s; the work goes on", timeout.count());
}

void Completion::on_done(std::function<void()> wake) const {
  const auto watch = [&] {
    if (done()) return false;
    core_->watched->add(outcome_);
    outcome_->watch(std::move(wake));
    return true;
  };
  if (wake && (done() || !core_->locked(watch))) wake();
}

void Transfer::cancel() const {
  if (done()) return;
  Handles::core(*this)->enter([this] {
    static_cast<detail::Operation&>(Handles::outcome(*this))
        .stop({ErrorCode::cancelled, "the transfer was cancelled"});
  });
}

std::optional<TransferTimes> Transfer::times() const {
  const auto& state = static_cast<const detail::Operation&>(Handles::outcome(*this));
  if (!state.done()) return std::nullopt;
  return state.record.times();
}

Status wait_all(std::span<const Transfer> transfers, Seconds timeout) {
  if (transfers.empty()) return {};
  const detail::TimePoint deadline =
      detail::later(Handles::core(transfers.front())->now(), timeout);
  // The last is likely to end last, so that one sleep covers all.
  for (auto next = transfers.rbegin(); next != transfers.rend(); ++next) {
    if (Handles::await(*next, deadline)) continue;
    return fail(ErrorCode::timeout, "{} of {} transfers are not final after {} s; they go on",
                std::ranges::count(transfers, false, &Transfer::done), transfers.size(),
                timeout.count());
  }
  for (const Transfer& transfer : transfers) RAILIO_TRY(detail::to_status(transfer.error()));
  return {};
}

}  // namespace railio
