#pragma once

#include <memory>

#include "engine/lanes/chunk.h"
#include "engine/lanes/lane_driver.h"
#include "engine/packed/pools.h"

/// The packed path. Each chunk is one frame that carries its own slice of the layout; the owner of
/// the memory checks it, does the copy, and answers.
namespace railio::detail {

std::unique_ptr<LaneDriver> make_packed_initiator(std::unique_ptr<StreamLane> lane,
                                                  std::uint32_t generation, Pace::Limits pace,
                                                  BufferPool& buffers,
                                                  std::shared_ptr<ChunkSource> source);

/// It refuses payloads of over `frame_bytes`.
std::unique_ptr<LaneDriver> make_packed_target(std::unique_ptr<StreamLane> lane,
                                               std::uint32_t generation, BufferPool& buffers,
                                               std::uint64_t frame_bytes,
                                               std::unique_ptr<TargetHost> host);

}  // namespace railio::detail
