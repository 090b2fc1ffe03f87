#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/rdma/device.h"

namespace railio::rdma {

/// Memory as one device knows it. It is several MRs if the device takes none so large.
struct DeviceMemory {
  std::vector<OwnedMr> mrs;
  RailKeys local;
  RailKeys remote;
};

/// GPU memory goes by dma-buf, or else through a peer-memory module.
Result<DeviceMemory> register_on(const Device& device, const Memory& memory, const Options& options,
                                 bool relaxed_ordering);
/// The two ways, each alone. The first is for GPU memory only.
Result<DeviceMemory> register_by_dmabuf(const Device& device, const Memory& memory,
                                        const Options& options, bool relaxed_ordering);
Result<DeviceMemory> register_by_address(const Device& device, const Memory& memory,
                                         const Options& options, bool relaxed_ordering);

/// Host memory, with exactly these ibv_access_flags.
Result<DeviceMemory> register_with_rights(const Device& device, std::span<std::byte> bytes,
                                          const Options& options, unsigned access);

/// Host memory of the backend's own, for messages and probes.
class PinnedBuffer {
 public:
  static Result<PinnedBuffer> create(const Device& device, std::size_t size,
                                     unsigned remote_access = 0);

  std::byte* data() const { return bytes_.get(); }
  std::uint32_t remote_key() const { return mr_->rkey; }
  ibv_sge entry(std::size_t offset, std::size_t length) const {
    return {reinterpret_cast<std::uintptr_t>(data() + offset), static_cast<std::uint32_t>(length),
            mr_->lkey};
  }

 private:
  struct Free {
    void operator()(std::byte* bytes) const;
  };

  std::unique_ptr<std::byte, Free> bytes_;
  OwnedMr mr_;
};

}  // namespace railio::rdma
