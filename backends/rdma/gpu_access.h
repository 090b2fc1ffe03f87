#pragma once

#include <map>

#include "backends/rdma/port.h"
#include "engine/base/mutex.h"

namespace railio::rdma {

enum class GpuMethod : std::uint8_t { dmabuf, peer_memory };

/// Checks that memory registered by `method` stays on the GPU and receives the NIC's writes. The
/// trial uses a buffer of its own, and may take seconds.
Status try_gpu_method(const Port& port, const Memory::Gpu& gpu, GpuMethod method);

/// The outcomes of trials that are too slow to repeat for each region. Safe from any thread.
class TrialCache {
 public:
  explicit TrialCache(const BackendContext& backend) : backend_(backend) {}

  /// A success is kept for good, and a failure for a minute, since its cause may pass.
  Status once(unsigned key, const std::function<Status()>& trial);

 private:
  struct Outcome {
    Status status;
    std::chrono::steady_clock::time_point expires;
  };

  const BackendContext& backend_;
  detail::Mutex mutex_;
  std::map<unsigned, Outcome> outcomes_ RAILIO_GUARDED_BY(mutex_);
};

/// Registers GPU memory on one port's device, by the first method that has passed its trial. Safe
/// from any thread.
class GpuAccess {
 public:
  explicit GpuAccess(const Port& port) : port_(port), trials_(port.device->backend()) {}

  /// Fails with `unsupported`.
  Result<DeviceMemory> register_memory(const Memory& memory, DmaBufs& exported,
                                       bool relaxed_ordering);

 private:
  const Port& port_;
  TrialCache trials_;
};

}  // namespace railio::rdma
