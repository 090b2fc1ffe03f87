#pragma once

#include <chrono>
#include <functional>

#include "backends/rdma/queue_pair.h"

namespace railio::rdma {

/// A queue pair that is connected to itself, by which a NIC reaches memory of its own process. One
/// thread uses it at a time.
class Loopback {
 public:
  static Result<Loopback> create(const Port& port, const BackendContext& backend);

  /// The outstanding READs that it was granted as a responder.
  unsigned read_depth() const { return pair_->address().read_depth; }

  /// Writes `local` to `remote`, and then reads it back.
  Status start_write_and_read(ibv_sge local, const GatherEntry& remote);
  /// Never waits.
  Result<bool> has_ended();
  /// After an error: whether the NIC was refused the memory, and did not just get no answer.
  bool was_refused() const {
    return status_ != IBV_WC_SUCCESS && status_ != IBV_WC_RETRY_EXC_ERR &&
           status_ != IBV_WC_WR_FLUSH_ERR;
  }

 private:
  explicit Loopback(std::unique_ptr<QueuePair> pair) : pair_(std::move(pair)) {}

  std::unique_ptr<QueuePair> pair_;
  ibv_wc_status status_ = IBV_WC_SUCCESS;
};

/// Longer than a queue pair's retries take with the default options.
inline constexpr std::chrono::seconds loopback_timeout{5};

/// Polls until `has_ended` is true or fails, and gives false if `time` has passed before.
Result<bool> ends_within(std::chrono::milliseconds time,
                         const std::function<Result<bool>()>& has_ended);

}  // namespace railio::rdma
