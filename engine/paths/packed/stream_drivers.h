#pragma once

#include "engine/paths/mapped/mapped_copy.h"

namespace railio::detail {

/// The two ends of a lane that is a stream of frames.
std::unique_ptr<LaneDriver> make_packed_initiator(AnyLane lane, std::uint32_t generation,
                                                  RateEstimator::Limits limits, BufferPool& buffers,
                                                  std::shared_ptr<ChunkSource> source);

/// It refuses payloads of over `frame_bytes`.
std::unique_ptr<LaneDriver> make_packed_target(AnyLane lane, std::uint32_t generation,
                                               BufferPool& buffers, std::uint64_t frame_bytes,
                                               std::unique_ptr<TargetHost> host,
                                               FindMapping find_mapping);

}  // namespace railio::detail
