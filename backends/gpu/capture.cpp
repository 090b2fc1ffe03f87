#include "backends/gpu/capture.h"

namespace railio::gpu {
namespace {

constexpr std::size_t most_waiters = 4096;
constexpr int most_asked = 4;

class CapturedEvent final : public GpuEvent {
 public:
  CapturedEvent(DeviceObjects device, Object event)
      : device_(std::move(device)), event_(std::move(event)) {}

  Result<bool> fired() override { return device_.has_fired(event_); }

 private:
  DeviceObjects device_;
  Object event_;
};

}  // namespace

Captures::~Captures() {
  for (Waiter& waiter : waiters_) {
    // The application's work may never end, and closing must not wait for it.
    if (!waiter.is_free()) std::get_deleter<ObjectDeleter>(waiter.stream)->destroy = nullptr;
  }
}

Result<std::unique_ptr<GpuEvent>> Captures::capture(const DeviceObjects& device, After after) {
  auto event = device.event();
  RAILIO_TRY(event);
  const Vendor& vendor = device.vendor();
  void* stream = after.handle;
  std::unique_lock lock(mutex_, std::defer_lock);
  if (after.kind == After::Kind::event) {
    lock.lock();
    const auto waiter = free_waiter(device);
    RAILIO_TRY(waiter);
    stream = (*waiter)->stream.get();
    RAILIO_TRY(vendor.check(vendor.calls().stream_wait_event(stream, after.handle, 0),
                            "waiting for the caller's event"));
    (*waiter)->event = *event;
  }
  RAILIO_TRY(vendor.check(vendor.calls().event_record(event->get(), stream), "recording an event"));
  return std::make_unique<CapturedEvent>(device, std::move(*event));
}

Result<Captures::Waiter*> Captures::free_waiter(const DeviceObjects& device) {
  // Those that are asked go to the back, so that a few endless waits hide no free stream.
  int asked = 0;
  for (auto next = waiters_.begin(); next != waiters_.end() && asked < most_asked;) {
    const auto waiter = next++;
    if (waiter->device.number() != device.number()) continue;
    ++asked;
    waiters_.splice(waiters_.end(), waiters_, waiter);
    if (waiter->is_free()) return &*waiter;
  }
  if (waiters_.size() == most_waiters) {
    return detail::fail(ErrorCode::exhausted, "after: about {} GPU events are awaited already",
                        most_waiters);
  }
  auto stream = device.stream(false);
  RAILIO_TRY(stream);
  return &waiters_.emplace_back(Waiter{device, std::move(*stream), nullptr});
}

}  // namespace railio::gpu
