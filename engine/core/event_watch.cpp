#include "engine/core/event_watch.h"

#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "engine/core/core.h"

namespace railio::detail {

void EventWatch::add(std::shared_ptr<Outcome> work, std::unique_ptr<GpuEvent>& event,
                     std::function<void(const Status&)> then) {
  waiting_.push_front({std::move(work), &event, std::move(then)});
  changed_ = core_.now();
  core_.timers.cancel(timer_);
  timer_ = core_.timers.at(changed_, [this] { poll(); });
}

void EventWatch::poll() {
  // Each is a driver call under the engine's lock.
  constexpr std::size_t batch = 64;
  bool changed = false;
  for (std::size_t left = std::min(batch, waiting_.size()); left > 0; --left) {
    Waiting each = std::move(waiting_.front());
    waiting_.pop_front();
    if (!*each.event) continue;
    const Result<bool> fired = (*each.event)->fired();
    if (fired && !*fired) {
      waiting_.push_back(std::move(each));
      continue;
    }
    changed = true;
    each.event->reset();
    each.then(fired ? Status() : fail(about("after", fired.error())));
  }
  const TimePoint now = core_.now();
  if (changed) changed_ = now;
  if (waiting_.empty()) return;
  // All have their turn about as often as one alone would.
  const auto batches = static_cast<int>(divide_up(waiting_.size(), batch));
  core_.timers.cancel(timer_);
  timer_ = core_.timers.at(now + poll_interval((now - changed_) / batches), [this] { poll(); });
}

}  // namespace railio::detail
