#pragma once

#include <list>
#include <memory>
#include <vector>

#include "backends/gpu/device_objects.h"
#include "engine/base/mutex.h"

namespace railio::gpu {

/// Turns a caller's stream or event into an event of our own. Safe from any thread.
///
/// The caller may record its event again or destroy it, so a stream of ours waits on it at once.
/// Each wait has its own stream, or it would delay the next. HIP cannot destroy a stream without
/// synchronizing it, so idle streams are reused.
class EventCapturer {
 public:
  explicit EventCapturer(std::shared_ptr<Vendor> vendor) : vendor_(std::move(vendor)) {}
  ~EventCapturer();

  /// GpuRuntime::capture().
  Result<std::unique_ptr<GpuEvent>> capture(After after, std::span<const int> near);

 private:
  struct Waiter {
    DeviceObjects device;
    Object stream;
    /// Fires when the stream's last wait has ended.
    Object event;

    bool is_free() const { return !event || device.has_fired(event).value_or(true); }
  };

  Result<std::vector<int>> devices_for(After after, std::span<const int> near) const;
  // The caller has entered the device. These give an event, or null for work that has ended.
  Result<Object> capture_stream(const DeviceObjects& device, void* stream);
  Result<Object> capture_event(const DeviceObjects& device, void* event);
  Result<Waiter*> free_waiter(const DeviceObjects& device) RAILIO_REQUIRES(mutex_);

  const std::shared_ptr<Vendor> vendor_;
  detail::Mutex mutex_;
  /// The one that has waited longest comes first.
  std::list<Waiter> waiters_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::gpu
