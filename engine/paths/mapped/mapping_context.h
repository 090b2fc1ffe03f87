#pragma once

#include "engine/memory/gpus.h"
#include "engine/memory/region_table.h"
#include "engine/paths/mapped/in_process_registry.h"
#include "engine/transport/transport.h"

namespace railio::detail {

struct MappingContext {
  Runtime& runtime;
  const Transports& transports;
  RegionTable& regions;
  Gpus& gpus;
  /// Without it, each engine is taken to be alone in its process.
  std::shared_ptr<InProcessRegistry> in_process;
};

}  // namespace railio::detail
