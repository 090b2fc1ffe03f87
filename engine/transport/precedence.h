#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "railio/types.h"

namespace railio::detail {

inline constexpr std::array priorities = {Priority::high, Priority::normal, Priority::low};

template <class T>
struct ByPriority : std::array<T, priorities.size()> {
  T& operator[](Priority priority) { return this->data()[static_cast<std::size_t>(priority)]; }
  const T& operator[](Priority priority) const {
    return this->data()[static_cast<std::size_t>(priority)];
  }
};

/// Which priorities hold lower ones back on one rail. Pure.
///
/// One does while some lane has more of it than its window takes, and while it keeps moving. A
/// frozen or a slow peer leaves the rail idle, so its backlog must not slow down the other peers.
class Precedence {
 public:
  /// Lower priorities get one part in this many. One that moves less than that part of what they
  /// do has no use for the rail.
  static constexpr std::uint64_t ratio = 16;

  bool holds_back_lower(Priority priority) const {
    return levels_[priority].backlogged_lanes > 0 && levels_[priority].lead > 0;
  }

  void add_backlog(Priority priority) {
    if (levels_[priority].backlogged_lanes++ == 0) levels_[priority].lead = longest_lead;
  }
  void remove_backlog(Priority priority) { --levels_[priority].backlogged_lanes; }

  void moved(Priority priority, std::uint64_t load) {
    for (const Priority each : priorities) {
      std::uint64_t& lead = levels_[each].lead;
      if (each == priority) lead = std::min(lead + ratio * load, longest_lead);
      if (each < priority) lead -= std::min(lead, load);
    }
  }

 private:
  /// More than a fast NIC moves between two of a lane's answers.
  static constexpr std::uint64_t longest_lead = 8 << 20;

  struct Level {
    unsigned backlogged_lanes = 0;
    /// What lower priorities may yet move before this one counts as stuck.
    std::uint64_t lead = 0;
  };

  ByPriority<Level> levels_{};
};

}  // namespace railio::detail
