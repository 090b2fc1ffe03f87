#pragma once

#include <functional>
#include <vector>

#include "benchmark/workload.h"
#include "railio/railio.h"

namespace railio::bench {

/// Makes the transfers of a round, from one end. Its calls throw Failure.
class Rounds {
 public:
  /// `own` is the end that the session's local regions are.
  Rounds(const Session& session, const Workload& workload, End own);

  /// Each thread has `depth` in flight. Gives the time of each transfer.
  std::vector<double> run(std::uint64_t depth, std::uint64_t threads) const;
  /// Gives half of each round trip. The other end calls pong().
  std::vector<double> ping(const IOEngine& engine) const;
  /// `other` gets the events that are not of this round.
  void pong(const IOEngine& engine, const std::function<void(const Event&)>& other) const;

 private:
  Transfer submit(std::uint64_t transfer, const How& how) const;
  std::vector<double> run_share(std::uint64_t depth, std::uint64_t first, std::uint64_t step) const;
  void await_notification(const IOEngine& engine,
                          const std::function<void(const Event&)>& other) const;

  Session session_;
  std::uint64_t peer_;
  Workload workload_;
  End own_;
  std::vector<std::uint32_t> own_pages_;
  std::vector<std::uint32_t> other_pages_;
};

}  // namespace railio::bench
