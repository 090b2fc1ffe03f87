#include "railio/completion.h"

#include <algorithm>

#include "engine/api/handles.h"
#include "engine/core/transfers.h"

namespace railio {

using detail::fail;
using detail::Handles;

bool Completion::done() const { return outcome_->done() || core_->has_stopped(); }

std::optional<Error> Completion::error() const {
  if (outcome_->done()) return outcome_->error();
  return core_->has_stopped() ? std::optional(core_->stop_error()) : std::nullopt;
}

Status Completion::wait(Seconds timeout) const {
  if (!done() && !core_->wait([this] { return done(); }, timeout)) {
    return fail(ErrorCode::timeout, "not final after {} s; the work goes on", timeout.count());
  }
  return detail::to_status(error());
}

void Completion::on_done(std::function<void()> wake) const {
  if (!wake) return;
  if (!done()) {
    const auto lock = core_->lock();
    if (!done()) {
      core_->remember_watched(outcome_);
      return outcome_->watch(std::move(wake));
    }
  }
  wake();
}

void Transfer::cancel() const {
  detail::Core& core = *Handles::core(*this);
  if (done()) return;
  const auto lock = core.enter();
  if (!lock) return;
  core.transfers->stop(static_cast<detail::TransferState&>(Handles::outcome(*this)),
                       {ErrorCode::cancelled, "the transfer was cancelled"});
}

std::optional<TransferTimes> Transfer::times() const {
  const auto& state = static_cast<const detail::TransferState&>(Handles::outcome(*this));
  if (!state.done()) return std::nullopt;
  return state.record.times();
}

Status wait_all(std::span<const Transfer> transfers, Seconds timeout) {
  if (transfers.empty()) return {};
  const detail::TimePoint deadline =
      detail::later(Handles::core(transfers.front())->now(), timeout);
  for (auto next = transfers.begin(); next != transfers.end();) {
    // One wait covers all that follow on the same engine.
    const detail::CorePtr& core = Handles::core(*next);
    const auto through = [&] {
      while (next != transfers.end() && next->done()) ++next;
      return next == transfers.end() || Handles::core(*next) != core;
    };
    if (!through() && !core->monitor.wait(through, deadline)) {
      return fail(ErrorCode::timeout, "{} of {} transfers are not final after {} s; they go on",
                  std::ranges::count(transfers, false, &Transfer::done), transfers.size(),
                  timeout.count());
    }
  }
  for (const Transfer& transfer : transfers) RAILIO_TRY(detail::to_status(transfer.error()));
  return {};
}

}  // namespace railio
