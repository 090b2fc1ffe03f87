#pragma once

#include <string>
#include <vector>

#include "railio/options.h"

namespace railio::bench {

/// Engine options, as "name=value". A later one wins.
using Settings = std::vector<std::string>;

inline Settings operator+(Settings a, const Settings& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Throws UsageError if a setting is invalid.
Options options_from(const Settings& settings);

}  // namespace railio::bench
