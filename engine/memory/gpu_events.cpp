#include "engine/memory/gpu_events.h"

#include "engine/base/checked.h"

namespace railio::detail {
namespace {

constexpr std::size_t events_in_a_poll = 64;

}  // namespace

void GpuEvents::add(std::weak_ptr<GpuEvent> event, std::function<void(const Status&)> then) {
  waiting_.push_front({std::move(event), std::move(then)});
  changed_ = runtime_.now();
  runtime_.timers.set(timer_, changed_, [this] { poll(); });
}

void GpuEvents::poll() {
  const auto batch = std::make_shared<std::vector<Waiting>>();
  for (; !waiting_.empty() && batch->size() < events_in_a_poll; waiting_.pop_front())
    batch->push_back(std::move(waiting_.front()));
  // Each query is a call into the GPU's driver.
  runtime_.after_unlock([this, batch] {
    for (Waiting& each : *batch) {
      if (const auto event = each.event.lock()) each.fired = event->fired();
    }
    runtime_.locked([&] {
      if (!runtime_.has_failed()) apply(*batch);
    });
  });
}

void GpuEvents::apply(std::vector<Waiting>& polled) {
  const TimePoint now = runtime_.now();
  for (Waiting& each : polled) {
    if (each.event.expired()) continue;
    if (each.fired && !*each.fired) {
      waiting_.push_back(std::move(each));
      continue;
    }
    changed_ = now;
    each.then(each.fired ? Status() : fail(about("after", each.fired.error())));
  }
  if (waiting_.empty()) return;
  // Each event is polled about as often as it would be alone.
  const auto polls = static_cast<int>(divide_up(waiting_.size(), events_in_a_poll));
  runtime_.timers.set(timer_, now + poll_interval((now - changed_) / polls), [this] { poll(); });
}

}  // namespace railio::detail
