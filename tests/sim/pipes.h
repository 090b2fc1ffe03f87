#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "control/network.h"
#include "engine/base/time.h"

namespace railio::sim {

/// Simulated TCP between hosts, on one thread. It moves bytes in pieces of any size.
class Pipes {
 public:
  enum class Fault : std::uint8_t {
    /// What is on its way is lost, and both ends see the stream end.
    reset,
    /// Nothing more arrives, not even the end.
    silence,
  };

  Pipes(const detail::TimePoint& now, detail::Duration latency, std::mt19937_64& random)
      : now_(now), latency_(latency), random_(random) {}

  std::shared_ptr<control::Network> network_of(std::size_t host);

  /// The connections that are open, of which the first is the oldest.
  std::size_t connections();
  void damage(std::size_t connection, Fault fault);
  /// Nothing passes to or from the host for that long, and nothing is lost. Each connection that is
  /// open now then takes up to `back_off` more to resume, as TCP does, while new ones work at once.
  void partition(std::size_t host, detail::Duration time, detail::Duration back_off);
  /// Resets all its connections, and refuses new ones.
  void crash(std::size_t host);

  /// Counts up with each byte that moves.
  std::uint64_t activity() const { return activity_; }
  detail::TimePoint next_due();

 private:
  class End;
  class Port;
  class HostNetwork;

  struct Connection {
    struct Direction {
      Bytes bytes;
      detail::TimePoint arrival{};
      bool closed = false;
    };

    std::array<std::size_t, 2> hosts{};
    /// By the end that reads it.
    std::array<Direction, 2> directions{};
    bool silent = false;
    detail::TimePoint resumes{};
  };

  struct Backlog {
    std::size_t host = 0;
    std::deque<std::unique_ptr<control::Stream>> streams{};
  };

  void delay(Connection& connection, detail::TimePoint until);

  const detail::TimePoint& now_;
  const detail::Duration latency_;
  std::mt19937_64& random_;
  std::map<std::uint16_t, std::weak_ptr<Backlog>> ports_;
  std::vector<std::shared_ptr<Connection>> connections_;
  std::set<std::size_t> crashed_;
  std::map<std::size_t, detail::TimePoint> partitioned_until_;
  std::set<detail::TimePoint> resumptions_;
  std::deque<detail::TimePoint> arrivals_;
  std::uint64_t activity_ = 0;
};

}  // namespace railio::sim
