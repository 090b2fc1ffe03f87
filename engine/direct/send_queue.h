#pragma once

#include <memory>
#include <vector>

#include "engine/direct/submission_ledger.h"
#include "engine/lanes/lane_driver.h"
#include "engine/lanes/lane_header.h"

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

  std::size_t chain_length() const { return chain_.size(); }
  bool has_room() const { return ledger_.free_slots() > 0 && chain_.size() < longest_chain_; }
  /// These add to the chain, which has room.
  WorkRequest& add(std::uint64_t chunk, WorkRequest::Kind kind) {
    return chain_.emplace_back(WorkRequest{.id = ledger_.record(chunk), .kind = kind});
  }
  void add_message(std::uint64_t chunk, LaneHeader header, ByteView text);
  /// With no header. It fits a LaneMessage.
  void add_bare_message(std::uint64_t chunk, ByteView bytes);
  /// Gives its bytes: 0 if the lane has no probe, and nothing was added.
  std::uint64_t add_probe(std::uint64_t chunk);
  /// Posts the chain, which is not empty, with only its last request signalled.
  Status post();

  /// Settles what has completed. The harvest stands until the next call.
  const Harvest& reap();
  /// Checks a message's kind, generation and place in the sequence.
  Result<Received> open(const LaneMessage& message, LaneHeader::Kind expected);

 private:
  std::unique_ptr<DirectLane> lane_;
  DirectLimits limits_;
  std::uint32_t generation_;
  std::size_t longest_chain_;
  SubmissionLedger ledger_;
  std::vector<WorkRequest> chain_;
  std::vector<LaneMessage> messages_;
  Harvest harvest_;
  std::uint32_t sent_ = 0;
  std::uint32_t received_ = 0;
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
