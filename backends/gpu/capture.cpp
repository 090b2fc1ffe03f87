#include "backends/gpu/capture.h"

#include <algorithm>

namespace railio::gpu {
namespace {

constexpr std::size_t max_waiters = 4096;
constexpr int max_polled = 4;

class CapturedEvents final : public GpuEvent {
 public:
  void add(DeviceObjects device, Object event) {
    if (event) events_.emplace_back(std::move(device), std::move(event));
  }

  Result<bool> fired() override {
    for (; !events_.empty(); events_.pop_back()) {
      auto fired = events_.back().first.has_fired(events_.back().second);
      if (!fired || !*fired) return fired;
    }
    return true;
  }

 private:
  std::vector<std::pair<DeviceObjects, Object>> events_;
};

bool is_default_stream(void* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= Calls::per_thread_stream;
}

Result<Object> record_on(const DeviceObjects& device, void* stream) {
  auto event = device.event();
  RAILIO_TRY(event);
  const Vendor& vendor = device.vendor();
  RAILIO_TRY(vendor.check_and_clear(vendor.calls().event_record(event->get(), stream),
                                    "recording an event"));
  return event;
}

}  // namespace

EventCapturer::~EventCapturer() {
  for (Waiter& waiter : waiters_) {
    // The application's work may never end, and closing must not wait for it.
    if (!waiter.is_free()) std::get_deleter<ObjectDeleter>(waiter.stream)->destroy = nullptr;
  }
}

Result<std::unique_ptr<GpuEvent>> EventCapturer::capture(After after, std::span<const int> near) {
  RAILIO_TRY_GET(devices, devices_for(after, near));
  auto events = std::make_unique<CapturedEvents>();
  for (const int number : devices) {
    const DeviceObjects device(vendor_, number);
    const DeviceScope scope = device.enter();
    RAILIO_TRY(scope.entered());
    RAILIO_TRY_GET(event, after.kind == After::Kind::stream ? capture_stream(device, after.handle)
                                                            : capture_event(device, after.handle));
    events->add(device, std::move(event));
  }
  return events;
}

Result<std::vector<int>> EventCapturer::devices_for(After after, std::span<const int> near) const {
  const bool is_stream = after.kind == After::Kind::stream;
  if (is_stream && !is_default_stream(after.handle)) {
    if (const auto own = vendor_->device_of(after.handle)) return std::vector{*own};
  }
  if (after.device) {
    const int count = vendor_->device_count().value_or(0);
    if (*after.device >= 0 && *after.device < count) return std::vector{*after.device};
    return detail::fail(ErrorCode::invalid_argument,
                        "after: there is no GPU {}; the process has {}", *after.device, count);
  }
  std::vector<int> devices(near.begin(), near.end());
  const auto current = vendor_->current_device();
  if (current && (current->is_certain || !near.empty()) &&
      std::ranges::count(near, current->device) == 0) {
    devices.push_back(current->device);
  }
  if (devices.empty() && vendor_->device_count() == 1) devices.push_back(0);
  if (devices.empty()) {
    return detail::fail(ErrorCode::invalid_argument,
                        "after: it does not say which GPU it is on, and the engine has no GPU "
                        "memory to tell by; give the device with the handle");
  }
  // An event can be awaited from any device.
  if (!is_stream) devices.resize(1);
  return devices;
}

Result<Object> EventCapturer::capture_stream(const DeviceObjects& device, void* stream) {
  // Older versions of HIP know the legacy stream only as null.
  if (reinterpret_cast<std::uintptr_t>(stream) == Calls::legacy_stream) stream = nullptr;
  int capturing = 0;
  RAILIO_TRY(vendor_->check_and_clear(device.calls().stream_is_capturing(stream, &capturing),
                                      "after: asking about the stream"));
  if (capturing != 0) {
    return detail::fail(ErrorCode::invalid_argument,
                        "after: the stream is capturing a graph, so its work does not run");
  }
  Result<Object> event = record_on(device, stream);
  // The application may start a capture on its stream while the event is still being polled.
  if (!event || stream == nullptr || !vendor_->queries_disturb_captures()) return event;
  return capture_event(device, event->get());
}

Result<Object> EventCapturer::capture_event(const DeviceObjects& device, void* event) {
  const Calls& calls = device.calls();
  if (!vendor_->queries_disturb_captures() && vendor_->clear_error(calls.event_query(event)) == 0)
    return Object();
  const detail::MutexLock lock(mutex_);
  RAILIO_TRY_GET(waiter, free_waiter(device));
  void* const stream = waiter->stream.get();
  RAILIO_TRY(vendor_->check_and_clear(calls.stream_wait_event(stream, event, 0),
                                      "waiting for the caller's event"));
  return record_on(device, stream).map([&](const Object& own) { return waiter->event = own; });
}

Result<EventCapturer::Waiter*> EventCapturer::free_waiter(const DeviceObjects& device) {
  // Polled waiters go to the back, so that a few endless waits hide no free stream.
  int polled = 0;
  for (auto next = waiters_.begin(); next != waiters_.end() && polled < max_polled;) {
    const auto waiter = next++;
    if (waiter->device.number() != device.number()) continue;
    ++polled;
    waiters_.splice(waiters_.end(), waiters_, waiter);
    if (waiter->is_free()) return &*waiter;
  }
  if (waiters_.size() == max_waiters) {
    return detail::fail(ErrorCode::exhausted, "after: about {} GPU events are awaited already",
                        max_waiters);
  }
  // HIP spreads the streams of each priority over four hardware queues, and a wait holds up all
  // of its queue. The model's streams are seldom of this priority.
  RAILIO_TRY_GET(stream, device.stream(Calls::least_priority));
  return &waiters_.emplace_back(Waiter{device, std::move(stream), nullptr});
}

}  // namespace railio::gpu
