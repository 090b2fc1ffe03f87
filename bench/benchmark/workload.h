#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "railio/error.h"

namespace railio::bench {

/// The initiator's memory, or the target's.
enum class End : std::uint8_t { local, remote };

/// What one round moves. Both processes derive the same page lists from it.
struct Workload {
  std::string name;
  bool read = false;
  bool gpu = false;
  std::uint64_t regions = 1;
  /// In each region, for each transfer.
  std::uint64_t pages = 0;
  std::uint64_t rows = 1;
  std::uint64_t row_bytes = 0;
  /// Rows lie back to back in the initiator, and this far apart in the target.
  std::uint64_t remote_row_stride = 0;
  /// Each has pages of its own, so that every byte of every one can be checked.
  std::uint64_t transfers = 1;
  /// The pools hold this many times the pages that move.
  std::uint64_t spread = 2;
  std::uint64_t seed = 1;
  /// The other end is of the initiator's own engine. With `gpu`, it is pinned host memory.
  bool offload = false;
  /// Host memory from IOEngine::allocate().
  bool allocated = false;
  /// The other end is files, which with `offload` are the initiator's own engine's.
  bool in_files = false;
  /// The other end's pages follow each other.
  bool in_order = false;
  /// Each write has a notification, and the target answers it with one like it.
  bool ping_pong = false;
  /// The GPU of each end, modulo the count that it sees.
  std::uint64_t device = 0;
  std::uint64_t remote_device = 0;

  static Result<Workload> named(std::string_view name);
  static std::vector<std::string> names();
  Status check() const;

  /// For ping-pong: what the target sends.
  Workload reverse() const;

  bool is_on_gpu(End end) const { return gpu && !(offload && end == End::remote); }
  bool is_in_files(End end) const { return in_files && end == End::remote; }
  const char* memory_name() const {
    if (gpu) return offload ? "offload" : "gpu";
    if (in_files) return offload ? "file" : "peer-file";
    return allocated ? "allocated" : "host";
  }
  End destination() const { return read ? End::local : End::remote; }
  End source() const { return read ? End::remote : End::local; }
  std::uint64_t row_stride(End end) const {
    return end == End::local ? row_bytes : remote_row_stride;
  }
  std::uint64_t page_stride(End end) const { return rows * row_stride(end); }
  std::uint64_t region_bytes(End end) const {
    return pages * transfers * spread * page_stride(end);
  }
  std::uint64_t round_pieces() const { return regions * pages * rows * transfers; }
  std::uint64_t round_bytes() const { return round_pieces() * row_bytes; }

  /// The pages of all transfers, shuffled over the pool.
  std::vector<std::uint32_t> page_list(End end) const;
};

}  // namespace railio::bench
