#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "backends/rdma/gpu_access.h"
#include "railio/limits.h"

namespace railio::rdma {

class SerialFlusher;

/// A port, with its means of reaching each GPU and flushing writes to it. Safe from any thread.
///
/// Flushes are needed because a completion in host memory can overtake its payload to the GPU.
class Rail {
 public:
  explicit Rail(Port port);
  ~Rail();

  const Port& port() const { return port_; }
  GpuAccess& gpu_access() { return gpu_access_; }

  /// Creates the GPU's flusher, which must precede any key to its memory on this rail. May block.
  Status prepare_flush(const Memory::Gpu& gpu);
  /// Runs before a lane opens, since a port that goes down breaks the flushers. May block.
  Status recover_flushers();
  /// Flushes a closed lane's writes that no marker followed. May block briefly.
  void flush_all() noexcept;
  GpuFlusher* flusher(unsigned gpu) const {
    return gpu < limits::gpus ? flushers_[gpu].load() : nullptr;
  }

 private:
  Status make_flusher(const Memory::Gpu& gpu);

  const Port port_;
  GpuAccess gpu_access_{port_};
  TrialCache flush_trials_{port_.device->backend()};
  std::array<std::unique_ptr<SerialFlusher>, limits::gpus> owned_;
  /// Publishes each of `owned_`, which is set once, to the workers.
  std::array<std::atomic<GpuFlusher*>, limits::gpus> flushers_{};
};

/// Backend::register_memory(), for rails by their ids, of which those that have gone are null.
/// Those that cannot serve it get no keys.
Result<std::unique_ptr<Registration>> register_on_rails(
    const std::vector<std::shared_ptr<Rail>>& rails, const Memory& memory);

// Turns completion and asynchronous events into BackendNews. Each call does bounded work, and
// acknowledges at once, since destroying a queue waits for that. It gives false once the descriptor
// has ended.
using RailsByPort = std::map<int, std::uint32_t>;
bool take_completion_events(const Device& device, ibv_comp_channel* channel, BackendNews& news);
bool take_async_events(Device& device, const RailsByPort& rails, BackendNews& news);

/// A lane on one RC queue pair, with its receives posted. The flow label and
/// the peer's GIDs are for an initiator.
Result<std::unique_ptr<Lane>> make_lane(const std::shared_ptr<Rail>& rail, const LaneSpec& spec,
                                        std::uint32_t flow_label, std::span<const Gid> peer);

}  // namespace railio::rdma
