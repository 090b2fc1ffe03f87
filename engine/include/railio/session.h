#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "railio/backend.h"
#include "railio/completion.h"
#include "railio/export.h"
#include "railio/layout.h"
#include "railio/peer.h"

namespace railio {

namespace detail {
struct SessionHandle;
}

/// Pairs of a local and a remote region, connected and keyed.
///
/// Local always comes first, for reads too. No transfer call waits, and a bad argument fails at the
/// call with no byte moved. Transfers are not ordered among themselves, nor are one transfer's
/// pieces. So a transfer whose destinations overlap is refused.
class RAILIO_API Session {
 public:
  Peer peer() const;
  /// As of now: a session that loses all its rails moves to the next backend, and back.
  std::string backend() const;
  /// On RDMA, `direct` also stands for a session that packs only its small pieces. `mapped` stands
  /// for one with any pair that is.
  Path path() const;
  /// Which backend, path and rails serve the session, and why others do not.
  std::string explain() const;
  /// False while the peer is lost, and once it or one of the regions has closed.
  bool alive() const;

  /// One piece, in every pair.
  Result<Transfer> write(std::uint64_t local_offset, std::uint64_t remote_offset,
                         std::uint64_t size, const How& how = {}) const;
  Result<Transfer> read(std::uint64_t local_offset, std::uint64_t remote_offset, std::uint64_t size,
                        const How& how = {}) const;

  /// Any pieces. Piece `i` uses pair `pairs[i]`; with no `pairs`, it applies to every pair.
  Result<Transfer> batch_write(const Integers& local_offsets, const Integers& remote_offsets,
                               const Integers& sizes, const Selection& pairs = {},
                               const How& how = {}) const;
  Result<Transfer> batch_read(const Integers& local_offsets, const Integers& remote_offsets,
                              const Integers& sizes, const Selection& pairs = {},
                              const How& how = {}) const;

  /// Pages of `rows` rows of `size` bytes, in every pair or those listed in `regions`. `size` holds
  /// one value or one for each pair of the session; `rows` lists nested dimensions, outermost
  /// first.
  Result<Transfer> write_pages(const Pages& local, const Pages& remote, const Integers& size,
                               const Integers& rows = 1, const Selection& regions = {},
                               const How& how = {}) const;
  Result<Transfer> read_pages(const Pages& local, const Pages& remote, const Integers& size,
                              const Integers& rows = 1, const Selection& regions = {},
                              const How& how = {}) const;

  /// On a 64-bit word of the remote host memory of one pair. The word's address must be a multiple
  /// of 8. They are atomic against each other, and against the owner's own atomic instructions
  /// unless the region has `nic_atomics`.
  Result<Atomic> fetch_add(std::uint64_t remote_offset, std::uint64_t n, const How& how = {},
                           std::size_t pair = 0) const;
  Result<Atomic> compare_swap(std::uint64_t remote_offset, std::uint64_t expected,
                              std::uint64_t desired, const How& how = {},
                              std::size_t pair = 0) const;

  Session(const Session&) = default;
  Session& operator=(const Session&) = default;
  ~Session() = default;

 private:
  friend struct detail::Handles;
  explicit Session(std::shared_ptr<detail::SessionHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<detail::SessionHandle> handle_;
};

}  // namespace railio
