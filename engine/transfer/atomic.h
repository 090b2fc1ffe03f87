#pragma once

#include "engine/lease/lease_table.h"
#include "engine/transfer/lane_operation.h"

namespace railio::detail {

/// Whether a region, ours or a peer's, takes an atomic on the word at `offset`.
struct AtomicTarget {
  std::string label;
  std::uint64_t size = 0;
  std::uint64_t address = 0;
  Access access = Access::local;
  MemoryKind kind;
  bool leased = false;

  Status check(std::uint64_t offset, bool under_lease) const;
};

/// Executes a peer's atomic with the CPU, and gives the old value. The engine's lock keeps the
/// region open and the lease standing.
Result<std::uint64_t> run_atomic(const RegionTable& regions, LeaseTable& leases,
                                 LeaseHolder& holder, const control::RunAtomic& request);

/// An atomic, which goes to the owner's CPU over the control link, or to its NIC as an empty chunk.
/// It is never sent twice.
class AtomicOperation final : public LaneOperation {
 public:
  AtomicOperation(SessionPtr session, const AtomicOp& atomic)
      : LaneOperation(std::move(session)), atomic_(atomic) {
    job.atomic = &atomic_;
  }

  /// Once it has succeeded.
  std::uint64_t old_value() const { return atomic_.old; }

  // An executed atomic must not be reported as refused.
  void lease_ended(const Error& why) override { stop(why); }
  void answered(const std::optional<Error>& error, const control::Notified& answer) override;

  std::uint64_t bytes_left() const override { return 0; }
  void chunk_ended(const Chunk& chunk, const std::optional<ChunkError>& error,
                   PathStats* stats) override;
  void chunk_lost(const Chunk& chunk, const Error& cause, bool blamed) override;

 private:
  /// `on_lane` and `sent` end in `unknown` if no answer comes.
  enum class Step : std::uint8_t { due, on_lane, sent, executed, refused, unknown };

  std::string describe() const override { return "atomic at"; }
  bool has_unsent_work() const override { return step_ == Step::due; }
  void dispatch() override;
  bool awaits_answer() const override { return step_ == Step::sent || Operation::awaits_answer(); }
  Error final_error(const Error& failure) const override;
  Chunk cut_next(std::uint64_t most_load) override;
  Status check(const LeaseTerms& terms) const override {
    return terms.check_atomic(region().id, atomic_.offset, region().label());
  }
  const RemoteRegionState& region() const { return *job.pairs[atomic_.pair].remote; }

  AtomicOp atomic_;
  Step step_ = Step::due;
  /// The binding of the lanes that it is queued on.
  const PathBinding* binding_ = nullptr;
};

}  // namespace railio::detail
