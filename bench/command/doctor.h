#pragma once

#include <optional>
#include <string>
#include <vector>

#include "railio/doctor.h"

namespace railio::bench {

/// The findings on this node, and then those on the peer, if there is one.
struct Diagnosis {
  std::vector<Finding> findings;
  std::optional<PeerReport> peer;

  std::size_t count(Health health) const;
};

/// `endpoint` may be empty.
Diagnosis diagnose(const Options& options, const std::string& endpoint);
std::string text_report(const Diagnosis& diagnosis);
std::string json_report(const Diagnosis& diagnosis);

}  // namespace railio::bench
