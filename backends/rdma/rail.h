#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "backends/rdma/gpu_access.h"
#include "railio/limits.h"

namespace railio::rdma {

class SerialFlusher;

/// A port, with its means of reaching each GPU and flushing writes to it. Safe from any thread.
///
/// A completion goes to host memory and the payload to the GPU, by different ways, so the one can
/// arrive before the other.
class Rail {
 public:
  Rail(Port port, const BackendContext& backend);
  ~Rail();

  const Port& port() const { return port_; }
  GpuAccess& gpu_access() { return gpu_access_; }

  /// Before any of the GPU's memory is given out on this rail. May block.
  Status prepare_flush(const Memory::Gpu& gpu);
  /// Before a lane opens, since a port that has been down breaks them. May block.
  Status mend_flushers();
  /// After a lane has closed, for writes that no marker followed. May block briefly.
  void flush_all() noexcept;
  GpuFlusher* flusher(unsigned gpu) const {
    return gpu < limits::gpus ? flushers_[gpu].load() : nullptr;
  }

 private:
  Status make_flusher(const Memory::Gpu& gpu);

  const Port port_;
  const BackendContext& backend_;
  GpuAccess gpu_access_;
  /// It guards `owned_` too.
  Trials flush_trials_;
  std::vector<std::unique_ptr<SerialFlusher>> owned_;
  std::array<std::atomic<GpuFlusher*>, limits::gpus> flushers_{};
};

}  // namespace railio::rdma
