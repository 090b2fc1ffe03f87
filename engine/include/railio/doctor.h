#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/options.h"

namespace railio {

enum class Health : std::uint8_t { ok, warning, broken };

RAILIO_API std::string_view to_string(Health health);

struct Finding {
  Health health = Health::ok;
  /// A fixed word, such as "memlock"; docs/doctor.md lists them.
  std::string check;
  /// The device or the rail, if it is about one.
  std::string subject;
  std::string text;
  /// What to do, unless all is well.
  std::string fix{};
};

/// Checks what an engine with these options would use, and moves bytes over each rail to itself.
/// It loads the GPU runtime. The only errors are wrong options.
RAILIO_API Result<std::vector<Finding>> check_node(const Options& options = {});

/// Which of one backend's rails reach which of a peer's.
struct RailMatrix {
  struct Cell {
    /// Why they do not reach each other.
    std::optional<Error> error;
    /// Sessions would pair these two.
    bool paired = false;
  };

  std::string backend;
  std::vector<std::string> rails;
  std::vector<std::string> peer_rails;
  /// A row for each local rail.
  std::vector<std::vector<Cell>> cells;
};

struct PeerReport {
  std::string name;
  std::vector<RailMatrix> matrices;
  std::vector<Finding> findings;
};

/// Probes every pair of rails with any running engine, and touches none of its regions. A peer that
/// cannot be reached is a finding.
RAILIO_API Result<PeerReport> check_peer(std::string_view endpoint, const Options& options = {});

}  // namespace railio
