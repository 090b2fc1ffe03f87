#pragma once

#include "engine/transfer/lane_operation.h"

namespace railio::detail {

/// Which bytes of a transfer have yet to be handed to a lane. Pure.
class UnsentBytes {
 public:
  explicit UnsentBytes(std::uint64_t total = 0) : total_(total) {}

  std::uint64_t size() const { return total_ - handed_out_ + returned_bytes_; }
  bool has_gaps() const { return returned_bytes_ > 0; }
  /// The stretch that is cut from next: what has come back goes first.
  Range next() const { return returned_.empty() ? Range{handed_out_, total_} : returned_.back(); }

  /// `range` is the start of next().
  void take(Range range) {
    if (returned_.empty()) return void(handed_out_ = range.end);
    returned_bytes_ -= range.size();
    returned_.back().begin = range.end;
    if (returned_.back().size() == 0) returned_.pop_back();
  }

  void give_back(Range range) {
    if (range.size() == total_) return void(handed_out_ = 0);
    if (range.size() > 0) returned_.push_back(range);
    returned_bytes_ += range.size();
  }

 private:
  std::uint64_t total_;
  std::uint64_t handed_out_ = 0;
  std::vector<Range> returned_;
  std::uint64_t returned_bytes_ = 0;
};

/// A read or a write.
class DataTransfer final : public LaneOperation {
 public:
  DataTransfer(SessionPtr session, Op op, Plan plan);

  void answered(const std::optional<Error>& error, const control::Notified& answer) override;

  std::uint64_t bytes_left() const override { return unsent_.size(); }
  void chunk_ended(const Chunk& chunk, const std::optional<ChunkError>& error,
                   PathStats* stats) override;
  void chunk_lost(const Chunk& chunk, const Error& cause, bool blamed) override;

 private:
  std::string describe() const override;
  bool has_unsent_work() const override {
    return unsent_.size() > 0 || notice_ == Notice::with_next;
  }
  void dispatch() override;
  bool notify_on_lane() override;
  void release() override;
  Chunk cut_next(std::uint64_t most_load) override;
  Status check(const LeaseTerms& terms) const override;

  bool fits_on_lane() const;
  bool is_one_chunk() const;
  Chunk cut_from(Range rest, std::uint64_t most_load) const;
  void send_again_at_once(Range range);

  UnsentBytes unsent_;
  /// For the lanes that it is queued on: that of the preferred path, and that for the other pairs.
  std::array<ChunkRule, 2> rules_;
  /// While its notification is in doubt: the bytes that it went with.
  Range doubted_;
};

}  // namespace railio::detail
