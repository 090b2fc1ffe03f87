#pragma once

#include <list>
#include <memory>
#include <mutex>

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
  Captures() = default;
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  ~Captures();

  /// The caller has entered the device.
  Result<std::unique_ptr<GpuEvent>> capture(const DeviceObjects& device, After after);

 private:
  struct Waiter {
    DeviceObjects device;
    Object stream;
    /// The end of its last wait.
    Object event;

    bool is_free() const { return !event || device.has_fired(event).value_or(true); }
  };

  Result<Waiter*> free_waiter(const DeviceObjects& device);

  std::mutex mutex_;
  /// The one that has waited longest comes first.
  std::list<Waiter> waiters_;
};

}  // namespace railio::gpu
