#pragma once

#include "engine/base/key_table.h"
#include "engine/plan/runs.h"

namespace railio::detail {

/// The keys of one side of a session's pairs, on one rail.
struct PairKeys {
  /// For each pair, its keys on all rails.
  std::span<const KeyTable* const> pairs;
  std::uint32_t rail = 0;
};

/// Turns a chunk into reads or writes. Each covers a merged run of remote memory and gathers the
/// local runs that match it; none crosses from one key's span to the next, or passes a limit. Pure.
class RequestBuilder {
 public:
  void start(const Plan& plan, Range range, BothSides<PairKeys> keys, std::uint32_t max_bytes) {
    for (const Side side : {local_side, remote_side}) {
      Cursor& cursor = cursors_[side];
      cursor.slice.assign(plan, range, side);
      cursor.runs = Runs(cursor.slice);
      cursor.keys = keys[side];
      cursor.held = 0;
      cursor.table = nullptr;
    }
    max_bytes_ = max_bytes;
    left_ = range.size();
  }

  bool done() const { return left_ == 0; }

  /// Fills in the request's memory, using a prefix of `entries`. Returns its bytes.
  [[gnu::flatten]] std::uint32_t next(WorkRequest& request, std::span<GatherEntry> entries) {
    const GatherEntry remote = cursors_[remote_side].peek(max_bytes_);
    std::uint32_t bytes = 0;
    std::size_t used = 0;
    while (bytes < remote.length && used < entries.size()) {
      const GatherEntry local = cursors_[local_side].peek(remote.length - bytes);
      cursors_[local_side].consume(local.length);
      entries[used++] = local;
      bytes += local.length;
    }
    cursors_[remote_side].consume(bytes);
    left_ -= bytes;
    request.remote_address = remote.address;
    request.remote_key = remote.key;
    request.local = entries.first(used);
    return bytes;
  }

 private:
  struct Cursor {
    Slice slice;
    Runs runs;
    PairKeys keys;
    /// What is left of the last run, back from its end. With a start and a length, GCC moves both
    /// in one vector, whose load stalls on the stores that have just filled them.
    std::uint64_t held = 0;
    std::uint64_t end = 0;
    std::uint64_t region = 0;
    /// The keys of its region.
    const RailKeys* table = nullptr;

    GatherEntry peek(std::uint32_t most) {
      if (held == 0) {
        const Run run = runs.next(runs.left());
        held = run.length;
        end = run.start + run.length;
        if (table == nullptr || run.region != region) [[unlikely]] {
          region = run.region;
          table = &(*keys.pairs[region])[keys.rail];
        }
      }
      return entry_at(*table, end - held, std::min<std::uint64_t>(held, most));
    }

    void consume(std::uint32_t bytes) { held -= bytes; }
  };

  BothSides<Cursor> cursors_;
  std::uint32_t max_bytes_ = 0;
  std::uint64_t left_ = 0;
};

}  // namespace railio::detail
