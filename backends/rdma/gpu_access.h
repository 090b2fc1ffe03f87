#pragma once

#include <map>
#include <mutex>

#include "backends/rdma/port.h"

namespace railio::rdma {

enum class GpuMethod : std::uint8_t { dmabuf, peer_memory };

/// Whether memory that is registered in this way stays on the GPU, and takes the NIC's writes where
/// they belong. It tries that on memory of its own, and may take seconds.
Status try_gpu_method(const Port& port, const BackendContext& backend, const Memory::Gpu& gpu,
                      GpuMethod method);

/// The outcomes of trials that are too slow to repeat for each region. Safe from any thread.
class Trials {
 public:
  explicit Trials(const BackendContext& backend) : backend_(backend) {}

  /// A success is kept for good, and a failure for a minute, since its cause may pass.
  Status once(unsigned key, const std::function<Status()>& trial);

 private:
  struct Outcome {
    Status status;
    std::chrono::steady_clock::time_point expires;
  };

  const BackendContext& backend_;
  std::mutex mutex_;
  std::map<unsigned, Outcome> outcomes_;
};

/// Registers GPU memory on one port's device, by the first method that has passed its trial. Safe
/// from any thread.
class GpuAccess {
 public:
  GpuAccess(const Port& port, const BackendContext& backend)
      : port_(port), backend_(backend), trials_(backend) {}

  /// Its error is `unsupported`.
  Result<DeviceMemory> register_memory(const Memory& memory, DmaBufs& exported,
                                       bool relaxed_ordering);

 private:
  const Port& port_;
  const BackendContext& backend_;
  Trials trials_;
};

}  // namespace railio::rdma
