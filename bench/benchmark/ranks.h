#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command/common/json.h"
#include "railio/railio.h"

/// Running as the ranks of torchrun, mpirun or Slurm.
namespace railio::bench {

struct Launch {
  std::uint64_t rank = 0;
  std::uint64_t size = 1;
  std::uint64_t local_rank = 0;
  /// Where rank 0 listens, as HOST:PORT. Empty if the launcher does not say.
  std::string rendezvous;
  /// False if the launcher does not say.
  bool on_one_host = false;

  /// None unless a launcher has started several.
  static std::optional<Launch> from_environment();
};

/// The ranks, each with a channel to rank 0. Its calls throw Failure, as when a rank has gone.
class Ranks {
 public:
  Ranks(const Launch& launch, const Options& options);

  /// This host's address, as the others reach it.
  const std::string& host() const { return host_; }
  /// Every rank below `count` calls it, and gets the values of all those, by rank.
  Json gather(const Json& value, std::uint64_t count) const;
  /// Every rank calls it last. It fails unless all have come this far.
  void finish() const;

 private:
  std::uint64_t rank_;
  IOEngine engine_;
  std::string host_;
  /// For rank 0, by rank from 1 on.
  std::vector<Channel> channels_;
};

}  // namespace railio::bench
