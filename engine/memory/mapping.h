#pragma once

#include "engine/memory/region.h"

namespace railio::detail {

/// A peer's region, as one of this engine's GPUs reaches it.
struct Mapping {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  /// The engine's number for the GPU that runs its copies, and that GPU's copiers.
  unsigned gpu = 0;
  Pool<GpuCopier>* copiers = nullptr;
  /// The region itself, if it is in this process. Nothing keeps such memory from being freed, so
  /// each copy passes that region's gate too.
  RegionPtr in_process_source;
  /// That is another engine's, and this one has no worker. A copy is then awaited at once, or the
  /// other could not close its region until this one's next step.
  bool awaits_copies = false;

  Gate gate;
  /// Dropped on a helper thread, once the gate is drained.
  std::unique_ptr<GpuMapping> hold;
};

using MappingPtr = std::shared_ptr<Mapping>;

}  // namespace railio::detail
