#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railio/channel.h"
#include "railio/completion.h"
#include "railio/export.h"
#include "railio/region.h"

namespace railio {

namespace detail {
class OutboundPeer;
struct RemoteRegionState;
}  // namespace detail

class RemoteRegion;

/// One incarnation of another engine. It stays connected when the handle is dropped.
class RAILIO_API Peer {
 public:
  using Regions = std::map<std::string, RemoteRegion, std::less<>>;

  const std::string& name() const;
  /// Random for each start of an engine.
  std::uint64_t id() const;
  /// The "host:port" at which the control connection has reached it.
  std::string address() const;
  /// False while it is lost. It and its regions and sessions work again if it comes back.
  bool alive() const;

  Result<RemoteRegion> region(std::string_view name) const;
  Pending<RemoteRegion> region_async(std::string_view name) const;
  /// All the named regions that this engine may read or write, in one round trip.
  Result<Regions> regions() const;
  Pending<Regions> regions_async() const;

  /// A notification alone; `lease` and `expect` are as in How. With `error`, the peer receives it
  /// as a failure, which ends the lease badly.
  Result<Transfer> notify(ByteView payload = {}, std::optional<std::string_view> lease = {},
                          std::optional<Error> error = {},
                          std::optional<std::uint32_t> expect = {}) const;
  /// Has these leases of the peer expire `ttl` from now. If some have ended, the others are still
  /// renewed, and the transfer fails with `revoked`.
  Result<Transfer> renew(const std::vector<std::string>& tokens, Seconds ttl) const;

  /// Opens a channel to the peer's listener of this name. It need not have been accepted yet.
  Result<Channel> channel(std::string_view name, const ChannelOptions& options = {}) const;
  Pending<Channel> channel_async(std::string_view name, const ChannelOptions& options = {}) const;

  /// Ends the transfers and channels with this peer, waits until they are final, and disconnects.
  void close() const;
  Completion close_async() const;

  bool operator==(const Peer& other) const { return state_ == other.state_; }

  Peer(const Peer&) = default;
  Peer& operator=(const Peer&) = default;
  ~Peer() = default;

 private:
  friend struct detail::Handles;
  Peer(std::shared_ptr<detail::Core> core, std::shared_ptr<detail::OutboundPeer> state)
      : core_(std::move(core)), state_(std::move(state)) {}

  std::shared_ptr<detail::Core> core_;
  std::shared_ptr<detail::OutboundPeer> state_;
};

/// A region of a peer.
class RAILIO_API RemoteRegion {
 public:
  Peer peer() const;
  const std::string& name() const;
  std::size_t size() const;
  Access access() const;
  bool leased() const;
  bool on_gpu() const;
  bool is_file() const;
  ByteView info() const;

  RemoteRegion(const RemoteRegion&) = default;
  RemoteRegion& operator=(const RemoteRegion&) = default;
  ~RemoteRegion() = default;

 private:
  friend struct detail::Handles;
  RemoteRegion(std::shared_ptr<detail::Core> core, std::shared_ptr<detail::RemoteRegionState> state)
      : core_(std::move(core)), state_(std::move(state)) {}

  std::shared_ptr<detail::Core> core_;
  std::shared_ptr<detail::RemoteRegionState> state_;
};

}  // namespace railio
