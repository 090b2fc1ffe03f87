#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "railio/completion.h"
#include "railio/events.h"
#include "railio/export.h"
#include "railio/gpu.h"
#include "railio/layout.h"
#include "railio/region.h"

namespace railio {

namespace detail {
struct LeaseHandle;
}

/// The same pages in each of some regions, as Session::write_pages() takes them.
struct Scope {
  std::vector<Region> regions;
  /// With none, the whole regions.
  std::optional<Pages> pages{};
  /// Of a row. With none, pages have one row, which is as long as their stride.
  std::optional<Integers> size{};
  Integers rows = 1;
};

/// One Scope or a list of them. `{}` gives none, which an empty vector is not: that covers nothing.
class Scopes : public std::optional<std::vector<Scope>> {
 public:
  Scopes() = default;
  Scopes(const Scope& one) : optional(std::in_place, 1, one) {}
  Scopes(std::initializer_list<Scope> some) : optional(std::in_place, some) {}
  Scopes(std::vector<Scope> some) : optional(std::move(some)) {}
};

struct LeaseOptions {
  /// Random unless given. One that an earlier lease has had is refused.
  std::string token{};
  /// The notification with this count ends the lease well. With none, its holders state the count.
  std::optional<std::uint32_t> expect = 1;
  /// Counted from the call; it may be `forever`.
  Seconds ttl{60};
  /// Holders move no byte until this GPU work has ended. A notification alone does not wait.
  std::optional<After> after{};
  /// Reports the end through poll(), as Finished.
  std::optional<std::uint64_t> tag{};
  /// All that holders may touch. With none, every region that peers may use.
  Scopes scope{};
  /// Access::write, or Access::read for holders that may only read.
  Access access = Access::write;
  /// It is read-only, and ends only by revoke() or its `ttl`. Its notifications go to poll().
  bool shared = false;
};

/// The owner's permission for peers to touch its memory, for a time. Once it is done, with or
/// without an error, nothing under it touches that memory again, whatever has become of the peers.
///
/// Copies refer to the same lease, and dropping the last revokes it. The drop waits as revoke()
/// does, unless the lease has a tag or revoke_async() has been called.
class RAILIO_API Lease {
 public:
  /// What holders pass as How::lease.
  const std::string& token() const;
  bool done() const { return end_.done(); }
  std::optional<Error> error() const { return end_.error(); }
  /// Its end. Holding that does not keep the lease.
  const Completion& completion() const { return end_; }
  /// Its notifications in the order of arrival, why it ended badly, or `timeout` while it stands.
  Result<std::vector<Notification>> wait(Seconds timeout = forever) const;

  /// It now expires `ttl` from this call. The error is `revoked` if it has begun to end.
  Status renew(Seconds ttl) const;
  /// Ends it, and waits until it is done: about a round trip, or `fence_timeout` if a holder is
  /// silent.
  void revoke() const;
  Completion revoke_async() const;

  Lease(const Lease&) = default;
  Lease& operator=(const Lease&) = default;
  ~Lease() = default;

 private:
  friend struct detail::Handles;
  Lease(const Completion& end, std::shared_ptr<detail::LeaseHandle> handle)
      : end_(end), handle_(std::move(handle)) {}

  Completion end_;
  std::shared_ptr<detail::LeaseHandle> handle_;
};

}  // namespace railio
