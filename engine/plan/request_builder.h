#pragma once

#include <span>

#include "engine/plan/runs.h"
#include "railio/backend.h"

namespace railio::detail {

/// The keys of one side of a session's pairs, on one rail.
struct PairKeys {
  /// For each pair, its keys on all rails.
  std::span<const std::vector<RailKeys>* const> pairs;
  std::uint32_t rail = 0;
};

/// The start of a range, as far as one key reaches. `length` fits in 32 bits.
inline GatherEntry entry_at(const RailKeys& table, std::uint64_t offset, std::uint64_t length) {
  std::size_t key = 0;
  if (table.keys.size() > 1) {
    const std::uint64_t position = table.phase + offset;
    key = position / table.span;
    length = std::min(length, table.span - position % table.span);
  }
  return {table.address + offset, static_cast<std::uint32_t>(length), table.keys[key]};
}

/// Turns a chunk into reads or writes. Each covers a merged run of remote memory and gathers the
/// local runs that match it; none crosses from one key's span to the next, or passes a limit. Pure.
class RequestBuilder {
 public:
  void start(const Plan& plan, Range range, BothSides<PairKeys> keys, std::uint32_t most_bytes) {
    for (const Side side : {local_side, remote_side}) {
      Cursor& cursor = cursors_[side];
      cursor.slice.assign(plan, range, side);
      cursor.runs = Runs(cursor.slice);
      cursor.keys = keys[side];
      cursor.held = {};
      cursor.table = nullptr;
    }
    most_bytes_ = most_bytes;
    left_ = range.size();
  }

  bool done() const { return left_ == 0; }

  /// Fills in the request's memory, using a prefix of `entries`. Returns its bytes.
  [[gnu::flatten]] std::uint32_t next(WorkRequest& request, std::span<GatherEntry> entries) {
    const GatherEntry remote = cursors_[remote_side].peek(most_bytes_);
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
    /// What is left of the last run.
    Run held;
    /// The keys of its region.
    const RailKeys* table = nullptr;

    GatherEntry peek(std::uint32_t most) {
      if (held.length == 0) {
        const std::uint64_t last_region = held.region;
        held = runs.next(runs.left());
        if (table == nullptr || held.region != last_region) [[unlikely]] {
          table = &(*keys.pairs[held.region])[keys.rail];
        }
      }
      return entry_at(*table, held.start, std::min<std::uint64_t>(held.length, most));
    }

    void consume(std::uint32_t bytes) {
      held.start += bytes;
      held.length -= bytes;
    }
  };

  BothSides<Cursor> cursors_;
  std::uint32_t most_bytes_ = 0;
  std::uint64_t left_ = 0;
};

/// Whether the table has a key for every byte of a region of `size` bytes.
inline bool covers(const RailKeys& table, std::uint64_t size) {
  const Checked end = Checked(table.phase) + size;
  return table.span > 0 && !end.overflowed() && !(Checked(table.address) + size).overflowed() &&
         table.keys.size() >= std::max<std::uint64_t>(1, divide_up(end.value(), table.span));
}

}  // namespace railio::detail
