#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/rdma/device.h"
#include "railio/limits.h"

namespace railio::rdma {

/// A port, with its means of flushing writes to each GPU. Safe from any thread.
///
/// A completion goes to host memory and the payload to the GPU, by different ways, so the one can
/// arrive before the other.
class Rail {
 public:
  Rail(Port port, const BackendContext& backend) : port_(std::move(port)), backend_(backend) {}

  const Port& port() const { return port_; }

  /// Before any of the GPU's memory is given out on this rail. May block.
  Status prepare_flush(const Memory::Gpu& gpu);
  GpuFlusher* flusher(unsigned gpu) const {
    return gpu < limits::gpus ? flushers_[gpu].load() : nullptr;
  }

 private:
  const Port port_;
  const BackendContext& backend_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<GpuFlusher>> owned_;
  std::array<std::atomic<GpuFlusher*>, limits::gpus> flushers_{};
};

}  // namespace railio::rdma
