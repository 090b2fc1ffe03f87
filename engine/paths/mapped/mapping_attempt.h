#pragma once

#include "engine/paths/mapped/mapping_context.h"
#include "engine/transport/resolved_slice.h"

namespace railio::detail {

/// The part of mapping one region that may block. A helper thread runs each call, without the
/// engine's lock.
class MappingAttempt {
 public:
  MappingAttempt(const MappingContext& context, RegionPtr destination)
      : context_(context), destination_(std::move(destination)) {}

  /// Before each request: opens a lane, at `address`, over which the peer can pass descriptors.
  Status expect_descriptors(const Transport& transport, const Bytes& peer_description,
                            Bytes& address);
  /// The peer's answer to that request.
  Status add(const control::Shares& answer);
  /// In place of all answers, for a region of this process, and perhaps of this very engine.
  Status adopt(const RegionPtr& source, bool is_own);

  /// Of the allocations that have been added.
  std::uint64_t mapped_bytes() const { return mapped_bytes_; }
  /// Null until it is whole.
  const std::shared_ptr<Mapping>& mapping() const { return mapping_; }

 private:
  Status add_host_memory(SharedLane* lane, std::uint64_t size);
  /// With no GPU, threads run its copies.
  Status complete(const std::optional<Memory::Gpu>& gpu, const std::byte* address,
                  std::uint64_t size);

  const MappingContext& context_;
  const RegionPtr destination_;
  std::unique_ptr<SharedLane> descriptor_lane_;
  std::unique_ptr<GpuMapping> partial_;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t mapped_bytes_ = 0;
  std::shared_ptr<Mapping> mapping_;
};

}  // namespace railio::detail
