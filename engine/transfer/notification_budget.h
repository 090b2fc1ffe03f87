#pragma once

#include <map>

#include "control/framing.h"

namespace railio::detail {

/// One peer's notifications, from submission until it has answered them. Any of them may have to
/// take the control connection, so together they must fit its backlog and leave room for the rest.
class NotificationBudget {
 public:
  bool has_room(std::size_t payload_bytes) const { return total_ + cost(payload_bytes) <= most; }
  bool empty() const { return costs_.empty(); }
  /// What an error may have now. Only a few can be allowed more than they were counted with.
  std::size_t error_text_bytes() const { return costs_.size() <= 1024 ? 4096 : 200; }

  void take(std::uint64_t transfer, std::size_t payload_bytes) {
    total_ += costs_[transfer] = cost(payload_bytes);
  }

  void give_back(std::uint64_t transfer) {
    if (const auto node = costs_.extract(transfer); !node.empty()) total_ -= node.mapped();
  }

 private:
  static constexpr std::size_t most = control::FramedStream::backlog_bytes / 4 * 3;

  /// With its other fields, and the text of a usual error.
  static std::size_t cost(std::size_t payload_bytes) { return payload_bytes + 256; }

  std::map<std::uint64_t, std::size_t> costs_;
  std::size_t total_ = 0;
};

}  // namespace railio::detail
