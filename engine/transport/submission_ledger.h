#pragma once

#include <optional>

#include "engine/base/errors.h"
#include "engine/base/ring.h"
#include "railio/error.h"

namespace railio::detail {

/// The work requests that hold entries in one send queue, and the chunk that each belongs to.
///
/// A NIC frees an entry only when a completion at or after it has been reaped, so this, and not the
/// provider, says whether there is room. Each request is settled exactly once: by a completion, by
/// being withdrawn, or by the end of the lane.
class SubmissionLedger {
 public:
  explicit SubmissionLedger(std::uint32_t depth) : depth_(depth) {}

  std::uint32_t depth() const { return depth_; }
  std::uint32_t outstanding() const { return static_cast<std::uint32_t>(entries_.size()); }
  std::uint32_t free_entries() const { return depth_ - outstanding(); }

  /// Takes a free entry, and gives the request's id. Chunk numbers never go down.
  std::uint64_t record(std::uint64_t chunk) {
    entries_.push({chunk, false});
    return entries_.tail() - 1;
  }

  /// The newest request will report its completion.
  void signal_newest() { entries_.back().signalled = true; }
  /// The newest `count` requests were refused at the post, and so never held their entries.
  void withdraw(std::size_t count) { entries_.pop_back(count); }

  /// Settles the request and all before it. An id that is not outstanding and signalled is an
  /// error, and settles nothing.
  Status complete(std::uint64_t id) {
    if (!chunk_of(id) || !entries_[id].signalled) {
      return fail(ErrorCode::device,
                  "a completion names work request {}, which is not awaiting one ({} to {} are "
                  "outstanding); check the NIC's driver and firmware",
                  id, entries_.head(), entries_.tail());
    }
    entries_.pop(id + 1 - entries_.head());
    return {};
  }

  /// Settles all that are left, and says how many they were.
  std::uint32_t abandon() {
    const std::uint32_t left = outstanding();
    entries_.pop(left);
    return left;
  }

  /// All before this one are settled.
  std::uint64_t oldest_request() const { return entries_.head(); }
  std::optional<std::uint64_t> chunk_of(std::uint64_t id) const {
    if (id < entries_.head() || id >= entries_.tail()) return std::nullopt;
    return entries_[id].chunk;
  }

  /// No earlier chunk has a request outstanding.
  std::optional<std::uint64_t> oldest_chunk() const { return chunk_of(entries_.head()); }

 private:
  struct Entry {
    std::uint64_t chunk = 0;
    bool signalled = false;
  };

  std::uint32_t depth_;
  Ring<Entry> entries_;
};

}  // namespace railio::detail
