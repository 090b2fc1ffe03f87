#pragma once

#include <chrono>
#include <functional>

#include "backends/rdma/queue_pair.h"

namespace railio::rdma {

/// A queue pair that is connected to itself, by which a NIC reaches memory of its own process. One
/// thread uses it at a time.
class Loopback {
 public:
  static Result<Loopback> create(const Port& port);

  /// The responder resources (max_dest_rd_atomic) that the queue pair was granted.
  unsigned read_depth() const { return pair_->address().read_depth; }

  /// Writes `local` to `remote`, and then reads it back.
  Status start_write_and_read(ibv_sge local, const GatherEntry& remote);
  /// Never waits.
  Result<bool> is_complete();
  /// Whether the NIC was denied access to the memory, as opposed to timing out.
  bool was_denied() const {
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

/// Polls until `is_complete` is true or fails, and returns false on a timeout.
Result<bool> poll_until(std::chrono::milliseconds time,
                        const std::function<Result<bool>()>& is_complete);

}  // namespace railio::rdma
