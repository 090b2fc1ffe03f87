#pragma once

#include "engine/base/errors.h"
#include "engine/memory/revocation.h"
#include "engine/plan/scope_set.h"

namespace railio::detail {

enum class Op : std::uint8_t { write, read };

inline Error unknown_lease() { return {ErrorCode::revoked, "the lease is unknown or has ended"}; }

/// What a lease lets its holders do. The owner checks frames against it. A holder checks its own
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
