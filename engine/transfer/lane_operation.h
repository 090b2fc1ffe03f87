#pragma once

#include "engine/transfer/session.h"

namespace railio::detail {

/// An operation on a session's memory, whose chunks go down the session's lanes.
class LaneOperation : public Operation, public LaneWork {
 public:
  explicit LaneOperation(SessionPtr session);

  void requeue() final { is_queued_ = false, proceed(); }

  bool may_be_pulled() const final { return is_queued_ && wants_dispatch(); }
  Priority priority() const final { return options.priority; }
  bool is_final() const final { return done(); }
  Chunk take_chunk(std::uint64_t most_load) final;
  void chunk_cut_off() final;
  void chunk_abandoned(const Error& loss) final;

 protected:
  /// The next chunk, which it counts as handed out.
  virtual Chunk cut_next(std::uint64_t most_load) = 0;
  /// Checks it against the terms that came with the claim on its lease.
  virtual Status check(const LeaseTerms& terms) const = 0;

  Status admit() const final;
  bool has_files() const { return session_->has_files; }
  void on_submitted() final { session_->add(shared_from_this()); }
  std::string delay() const final;
  void close_lanes() final;
  Seconds time_for_fence() const final;
  void release() override;

  const std::vector<OutboundLane*>& ready_lanes() const {
    return session_->routing().ready_lanes(options.priority);
  }
  /// False if it has to wait for its lease, or has failed for going beyond it.
  bool passes_lease(bool needs_claim);
  void queue_on_one_lane();
  void queue_on_all_lanes();
  /// For a chunk whose lane has closed: stops an operation that breaks lane after lane.
  void count_lane_failure(const Chunk& chunk, const Error& cause);
  /// Whether a chunk that did not arrive may be sent again. If not, the operation has been dealt
  /// with.
  bool may_retry();

  /// Null once it is final.
  SessionPtr session_;
  /// Whether lanes have it in their queues.
  bool is_queued_ = false;
  /// The lanes that have failed on it since a chunk of it last arrived.
  unsigned lane_failures_ = 0;

 private:
  bool is_within_lease_ = false;
};

}  // namespace railio::detail
