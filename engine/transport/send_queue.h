#pragma once

#include "engine/transport/lane_header.h"
#include "engine/transport/submission_ledger.h"
#include "railio/limits.h"

namespace railio::detail {

/// A direct lane with its ledger: chains go in, and completions and messages come out. Both ends of
/// a lane use one.
class SendQueue {
 public:
  struct Received {
    LaneHeader header;
    ByteView text;
  };

  /// A chain holds at most `longest_chain` requests.
  SendQueue(std::unique_ptr<DirectLane> lane, std::uint32_t generation, std::size_t longest_chain);

  DirectLane& lane() { return *lane_; }
  const DirectLimits& limits() const { return limits_; }
  SubmissionLedger& ledger() { return ledger_; }
  const SubmissionLedger& ledger() const { return ledger_; }

  std::size_t longest_chain() const { return longest_chain_; }
  std::size_t chain_length() const { return chain_.size(); }
  bool has_room() const { return ledger_.free_entries() > 0 && chain_.size() < longest_chain_; }
  /// These add to the chain, which has room.
  WorkRequest& add(std::uint64_t chunk, WorkRequest::Kind kind) {
    // In place: copying a temporary would stall on the stores that have just filled it.
    WorkRequest& request = chain_.emplace_back();
    request.id = ledger_.record(chunk);
    request.kind = kind;
    return request;
  }
  /// For the request just added. It is signalled if much has gone since the last that was, so a
  /// slow lane still shows its progress, and is not taken for stalled.
  void count_bytes(std::uint64_t bytes) {
    unsignalled_bytes_ += bytes;
    if (unsignalled_bytes_ >= most_unsignalled_) signal_last();
  }
  /// For a small window, whose bytes should not all end at once.
  void signal_within(std::uint64_t bytes) { most_unsignalled_ = std::min(bytes, max_unsignalled); }
  /// The initiator sends requests, and the target answers each. No more are unanswered than either
  /// end has receives, so none ever finds a queue empty.
  bool may_request() const { return has_room() && unanswered_ < limits_.messages; }
  bool awaits_answer() const { return unanswered_ > 0; }
  void add_request(std::uint64_t chunk, const LaneHeader& header, ByteView text) {
    ++unanswered_;
    add_message(chunk, header, text);
  }
  void add_answer(const LaneHeader& header, ByteView text) {
    --unanswered_;
    add_message(0, header, text);
  }
  /// Adds no LaneHeader. `bytes` and then `more` must fit a LaneMessage.
  void add_bare_message(std::uint64_t chunk, ByteView bytes, ByteView more = {});
  /// Gives the probe's size: 0 if the lane has no probe, and nothing was added.
  std::uint64_t add_probe(std::uint64_t chunk);
  /// Posts the chain, which is not empty, with its last request signalled.
  Status post();

  /// Settles what has completed. The harvest stands until the next call.
  const Harvest& reap();
  /// These check a message's generation, its place in the sequence, and the count of unanswered.
  Result<Received> open_request(const LaneMessage& message);
  Result<Received> open_answer(const LaneMessage& message);

 private:
  static constexpr std::uint64_t max_unsignalled = 256 << 10;

  void signal_last();
  void add_message(std::uint64_t chunk, LaneHeader header, ByteView text);
  Result<Received> open(const LaneMessage& message);

  std::unique_ptr<DirectLane> lane_;
  DirectLimits limits_;
  std::uint32_t generation_;
  std::size_t longest_chain_;
  SubmissionLedger ledger_;
  std::vector<WorkRequest> chain_;
  std::vector<LaneMessage> messages_;
  Harvest harvest_;
  std::uint64_t unsignalled_bytes_ = 0;
  std::uint64_t most_unsignalled_ = max_unsignalled;
  std::uint32_t sent_ = 0;
  std::uint32_t received_ = 0;
  std::uint32_t unanswered_ = 0;
};

/// Waits, without blocking, until what a lane's NIC has written to some GPUs is visible to them.
class GpuBarrier {
 public:
  /// `gpus` has a bit for each GPU's number.
  void start(DirectLane& lane, std::uint64_t gpus);
  Result<bool> passed();

 private:
  std::vector<std::pair<GpuFlusher*, std::uint64_t>> tickets_;
};

}  // namespace railio::detail
