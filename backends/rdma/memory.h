#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/rdma/device.h"
#include "engine/base/unique_fd.h"

namespace railio::rdma {

/// A range registered on one device. It has several MRs if it exceeds the largest MR size.
struct DeviceMemory {
  std::vector<OwnedMr> mrs;
  RailKeys local;
  RailKeys remote;
};

/// Some GPU memory as dma-bufs. They are exported when first asked for, and once for all NICs,
/// since a driver may map each export into the GPU's BAR anew. Safe from any thread.
class DmaBufs {
 public:
  struct Part {
    detail::UniqueFd fd;
    /// The offset of the part's first byte in the range, and in the dma-buf.
    std::uint64_t begin = 0;
    std::uint64_t offset = 0;
  };

  /// `memory` must outlive this object, and the MRs may.
  explicit DmaBufs(const Memory& memory) : memory_(memory) {}

  const Result<std::vector<Part>>& parts();

 private:
  Result<std::vector<Part>> export_all() const;

  const Memory& memory_;
  std::once_flag exported_;
  Result<std::vector<Part>> parts_;
};

Result<DeviceMemory> register_by_dmabuf(const Device& device, const Memory& memory,
                                        DmaBufs& exported, bool relaxed_ordering);
/// Host memory, or GPU memory through a peer-memory module.
Result<DeviceMemory> register_by_address(const Device& device, const Memory& memory,
                                         bool relaxed_ordering);

/// Host memory, with exactly these ibv_access_flags.
Result<DeviceMemory> register_with_flags(const Device& device, std::span<std::byte> bytes,
                                         unsigned access);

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
  std::shared_ptr<std::byte> bytes_;
  OwnedMr mr_;
};

}  // namespace railio::rdma
