#pragma once

#include "engine/paths/direct/direct_path.h"

namespace railio::detail {

/// An engine's paths. A new one is a member here, and an entry in `all`.
class DataPaths {
 public:
  DataPaths(MappingContext context, const Placement& placement)
      : mapped_(context),
        packed_(context.runtime, context.gpus, placement, mapped_),
        direct_(context.runtime.options, packed_) {}

  /// Gives a transport that has started the paths that serve it.
  void attach(Transport& transport) {
    for (DataPath* path : all) {
      if (path->serves(transport)) transport.paths.push_back(path);
    }
    transport.lane_path = direct_.serves(transport) ? static_cast<LanePath*>(&direct_) : &packed_;
  }

 private:
  MappedPath mapped_;
  PackedPath packed_;
  DirectPath direct_;

 public:
  /// A later one is preferred, for the transfers that it takes.
  const std::array<DataPath*, 3> all = {&direct_, &packed_, &mapped_};
};

}  // namespace railio::detail
