#pragma once

#include "railio/options.h"

namespace railio::detail {

/// What the options give one priority in place of the normal one's.
struct NetworkClass {
  std::optional<std::uint64_t> traffic_class;
  std::optional<std::uint64_t> service_level;
};

inline NetworkClass network_class(const Options& options, Priority priority) {
  if (priority == Priority::high) return {*options.high_traffic_class, *options.high_service_level};
  if (priority == Priority::low) return {*options.low_traffic_class, *options.low_service_level};
  return {};
}

}  // namespace railio::detail
