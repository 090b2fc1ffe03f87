#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/gpu/device_objects.h"

namespace railio::gpu {

/// Turns a caller's stream or event into an event of our own. Safe from any thread.
///
/// The caller may record its event again or destroy it, so a stream of ours waits for what it
/// stands for now. Each wait has a stream to itself, or it would hold up the next. HIP cannot
/// destroy a stream without waiting for it, so these are kept, and used again once they are
/// through.
class Captures {
 public:
  explicit Captures(std::shared_ptr<Vendor> vendor) : vendor_(std::move(vendor)) {}
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  ~Captures();

  /// GpuRuntime::capture().
  Result<std::unique_ptr<GpuEvent>> capture(After after, std::span<const int> near);

 private:
  struct Waiter {
    DeviceObjects device;
    Object stream;
    /// The end of its last wait.
    Object event;

    bool is_free() const { return !event || device.has_fired(event).value_or(true); }
  };

  /// Those on which to capture.
  Result<std::vector<int>> devices_for(After after, std::span<const int> near) const;
  // The caller has entered the device. These give an event, or null for work that has ended.
  Result<Object> capture_stream(const DeviceObjects& device, void* stream);
  Result<Object> capture_event(const DeviceObjects& device, void* event);
  Result<Waiter*> free_waiter(const DeviceObjects& device);

  const std::shared_ptr<Vendor> vendor_;
  std::mutex mutex_;
  /// The one that has waited longest comes first.
  std::list<Waiter> waiters_;
};

}  // namespace railio::gpu
