#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railio/backend.h"
#include "railio/events.h"
#include "railio/export.h"
#include "railio/lease.h"
#include "railio/options.h"
#include "railio/peer.h"
#include "railio/region.h"
#include "railio/session.h"
#include "railio/stats.h"

namespace railio {

namespace detail {
struct EngineHandle;
}

/// An argument that is one value or a list of them. It views, and so lives only for the call.
template <class T>
class OneOrMany : public std::span<const T> {
 public:
  OneOrMany(const T& one) : std::span<const T>(&one, 1) {}
  template <std::convertible_to<std::span<const T>> Many>
  OneOrMany(const Many& many) : std::span<const T>(many) {}

  OneOrMany(std::initializer_list<T> many) : std::span<const T>(many.begin(), many.size()) {}
};

/// Serves registered memory to peers, and reads and writes theirs.
///
/// Every call of every handle is safe from any thread. Copies refer to the same engine, and
/// dropping the last one closes it; handles that outlive it give the error `closed`, as do all
/// handles in a forked child.
class RAILIO_API IOEngine {
 public:
  /// Sessions prefer `backends`, in order, to the built-in ones; a name that is taken replaces one.
  static Result<IOEngine> create(std::string_view name, const Options& options = {},
                                 std::vector<BackendFactory> backends = {});

  const std::string& name() const;
  std::uint64_t id() const;
  /// The advertised host and port.
  const std::string& host() const;
  std::uint16_t port() const;
  /// All that a peer needs for connect(). It holds the key, unless a secret is set.
  std::string endpoint() const;
  /// The options in force, the environment's included.
  const Options& options() const;

  /// Host or GPU memory: the kind is detected. It must stay allocated until the region has closed.
  Result<Region> register_address(void* address, std::size_t size,
                                  const RegionOptions& options = {}) const;
  /// Memory that is only ever read; `options.access` must not be Access::write.
  Result<Region> register_address(const void* address, std::size_t size,
                                  const RegionOptions& options) const;
  /// The same for a vector, an array or a span.
  template <std::ranges::contiguous_range R>
    requires std::ranges::borrowed_range<R> &&
             std::is_trivially_copyable_v<std::ranges::range_value_t<R>>
  Result<Region> register_memory(R&& memory, const RegionOptions& options = {}) const {
    const std::span view(memory);
    return register_address(view.data(), view.size_bytes(), options);
  }
  /// A region of zeroed host memory, which peers on this host copy from directly.
  Result<Region> allocate(std::size_t size, const RegionOptions& options = {}) const;

  /// A region whose offsets are those of a file or a block device. Peers never learn the path.
  Result<Region> register_file(const std::filesystem::path& path,
                               const FileOptions& options = {}) const;

  /// The one Peer for that incarnation. `timeout` defaults to the option `connect_timeout`.
  /// With `retry`, an attempt that is refused, or finds no such host, is made again until then.
  Result<Peer> connect(std::string_view endpoint, std::optional<Seconds> timeout = {},
                       bool retry = false) const;
  Pending<Peer> connect_async(std::string_view endpoint, std::optional<Seconds> timeout = {},
                              bool retry = false) const;

  /// The region behind a descriptor, connecting if needed.
  Result<RemoteRegion> attach(ByteView descriptor) const;
  Pending<RemoteRegion> attach_async(ByteView descriptor) const;

  /// Pairs `local[i]` with `remote[i]`. A region may repeat, and host and GPU memory may mix.
  Result<Session> session(OneOrMany<Region> local, OneOrMany<RemoteRegion> remote) const;
  Pending<Session> session_async(OneOrMany<Region> local, OneOrMany<RemoteRegion> remote) const;
  /// Pairs two sets of this engine's own regions, as for offloading a cache. The engine is its own
  /// peer, so `other` needs the access that a peer would, but no lease.
  Result<Session> session(OneOrMany<Region> local, OneOrMany<Region> other) const;
  Pending<Session> session_async(OneOrMany<Region> local, OneOrMany<Region> other) const;

  /// As Session's calls, on a session that the engine makes and caches. They do not wait for it: if
  /// it cannot be made, the transfer fails.
  Result<Transfer> write(const Region& local, std::uint64_t local_offset,
                         const RemoteRegion& remote, std::uint64_t remote_offset,
                         std::uint64_t size, const How& how = {}) const;
  Result<Transfer> read(const Region& local, std::uint64_t local_offset, const RemoteRegion& remote,
                        std::uint64_t remote_offset, std::uint64_t size, const How& how = {}) const;
  Result<Transfer> batch_write(OneOrMany<Region> local, const Integers& local_offsets,
                               OneOrMany<RemoteRegion> remote, const Integers& remote_offsets,
                               const Integers& sizes, const Selection& pairs = {},
                               const How& how = {}) const;
  Result<Transfer> batch_read(OneOrMany<Region> local, const Integers& local_offsets,
                              OneOrMany<RemoteRegion> remote, const Integers& remote_offsets,
                              const Integers& sizes, const Selection& pairs = {},
                              const How& how = {}) const;
  Result<Transfer> write_pages(OneOrMany<Region> local, const Pages& local_pages,
                               OneOrMany<RemoteRegion> remote, const Pages& remote_pages,
                               const Integers& size, const Integers& rows = 1,
                               const Selection& regions = {}, const How& how = {}) const;
  Result<Transfer> read_pages(OneOrMany<Region> local, const Pages& local_pages,
                              OneOrMany<RemoteRegion> remote, const Pages& remote_pages,
                              const Integers& size, const Integers& rows = 1,
                              const Selection& regions = {}, const How& how = {}) const;

  /// A lease is the engine's, and not one region's: with no scope, it covers whatever its
  /// holders touch under it.
  Result<Lease> lease(const LeaseOptions& options = {}) const;

  /// For the channels that peers open under this name, which no other listener may have.
  Result<Listener> listen(std::string_view name, const ListenerOptions& options = {}) const;

  /// Takes the waiting events, oldest first. It waits up to `timeout` for the first.
  std::vector<Event> poll(Seconds timeout = Seconds(0)) const;
  /// Readable while any event waits. The engine owns it, and it is -1 once the engine has closed.
  int fileno() const;

  /// With `workers = 0`, does one bounded round of work and says whether there was any. Such an
  /// engine moves only inside this and inside calls that wait.
  bool step() const;

  Stats stats() const;
  /// The same figures, as Prometheus text.
  std::string metrics() const;

  /// From now on, peers' new work gives `stale` unless it is under a lease. It waits until the
  /// leases have ended, and no transfer is under way in either direction, or else gives `timeout`.
  Status drain(Seconds timeout = forever) const;
  Completion drain_async() const;

  /// Ends all transfers, closes all channels, regions and peers, and gives everything back.
  void close() const;
  /// True once close() has begun, and in a forked child.
  bool closed() const;

  IOEngine(const IOEngine&) = default;
  IOEngine& operator=(const IOEngine&) = default;
  ~IOEngine() = default;

 private:
  friend struct detail::Handles;
  explicit IOEngine(std::shared_ptr<detail::EngineHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<detail::EngineHandle> handle_;
};

/// One Prometheus page for several engines. Their own pages cannot be joined.
RAILIO_API std::string metrics(std::span<const IOEngine> engines);

}  // namespace railio
