#pragma once

#include "engine/base/errors.h"
#include "engine/base/gate.h"
#include "engine/lanes/chunk.h"
#include "engine/plan/scope_set.h"

namespace railio::detail {

/// What a lease lets its holders do. The owner holds frames against it, and a holder its own
/// transfers where the owner does not see them.
struct LeaseTerms {
  bool read_only = false;
  /// With none, all regions.
  std::optional<ScopeSet> scope{};

  /// `label` names a region by its id.
  template <class Label>
  Status check(Op op, const Slice& slice, Label label) const {
    if (slice.length == 0) return {};
    if (op == Op::write && read_only) return only_reading();
    const std::optional<Run> run = scope ? scope->first_outside(slice) : std::nullopt;
    return run ? outside(*run, label(run->region)) : Status();
  }

  Status check_atomic(std::uint64_t region, std::uint64_t offset, std::string_view label) const {
    if (read_only) return only_reading();
    const Run word{region, offset, sizeof(std::uint64_t)};
    return !scope || scope->covers(word) ? Status() : outside(word, label);
  }

 private:
  static Status only_reading() { return fail(ErrorCode::denied, "the lease allows only reading"); }
  static Status outside(Run run, std::string_view label) {
    return fail(ErrorCode::denied, "bytes {} to {} of {} are not all within the lease's scope",
                run.start, run.start + run.length, label);
  }
};

/// A lease as its owner's lanes see it. Safe from any thread.
struct LeaseEntry {
  LeaseTerms terms;
  /// Each copy under the lease has to pass it.
  Gate gate;
};

}  // namespace railio::detail
