#pragma once

#include "engine/transport/chunk.h"
#include "engine/transport/lane_driver.h"

namespace railio::detail {

/// Of the local rails that a session uses now, together. Each is 0 if it is not known.
struct RailSpeed {
  double bytes_per_second = 0;
  double requests_per_second = 0;
  /// The READs that all its lanes can have outstanding.
  unsigned reads = 0;
};

/// How one path cuts a transfer into chunks.
struct ChunkRule {
  const PathBinding* binding = nullptr;
  std::uint64_t max_bytes = 0;
  SliceUse use = SliceUse::frame;
  /// The owner does not see the bytes start to move, so a lease has to be claimed first.
  bool needs_claim = false;
  /// A write's notification may go with its one chunk.
  bool carries_notification = true;
  /// It takes only the pairs for which PathBinding::carries() holds.
  bool is_partial = false;
  /// It moves bytes 2^n times as fast as a lane, so they take less of the lane's window.
  unsigned load_shift = 0;
};

/// One session's use of one path on one transport. The chunks that it cuts point back to it.
class PathBinding {
 public:
  explicit PathBinding(Path id) : path(id) {}
  virtual ~PathBinding() = default;

  /// Nothing if it leaves the transfer to the next path.
  virtual std::optional<ChunkRule> rule_for(const Job& job, const RailSpeed& speed) const = 0;
  virtual bool carries(Op /*op*/, std::uint32_t /*pair*/) const { return true; }
  /// Whether the session's largest pieces take it.
  virtual bool is_main() const { return true; }
  /// For Session::explain().
  virtual std::string remark(const RailSpeed& /*speed*/) const { return {}; }

  /// A path may need an exchange with the peer, which starts when the session first uses the
  /// transport. `done` is deferred, and is told whether the session has had to fall back.
  virtual bool is_ready() const { return true; }
  virtual void set_up(const std::function<void(const Result<bool>&)>& /*done*/) {}
  /// Forgets the set-up, for a new conversation.
  virtual void reset() {}

  const Path path;
  /// Something that no option asked for keeps the session from the best path.
  bool falls_back = false;
  /// At each end, all the keys that its chunks may need. A lane carries the session only while they
  /// are there for its rail.
  BothSides<std::vector<const KeyTable*>> keys;
};

/// A new session on one transport. It is handed to each of the transport's paths in turn.
struct BindRequest {
  PeerContext& peer;
  const Transport& transport;
  /// The transport's position in the peer's list.
  std::size_t offer;
  /// They last as long as the binding.
  std::span<const RegionPair> pairs;
  /// At each end, the rails that the bindings so far have keys for.
  BothSides<RailSet> keyed_rails{};
  /// Why none of the bindings so far serves the session.
  std::optional<Unavailable> obstacle{};

  /// The error says which region the backend does not have.
  Available<> check_registered() const {
    for (const auto& [local, remote] : pairs) {
      const auto& registration = local->backends[transport.index].registration;
      if (!registration) return tl::unexpected(about(local->label(), registration.error()));
      const auto& keys = remote->backends[offer].keys;
      if (!keys) return tl::unexpected(about("the peer's " + remote->label(), keys.error()));
    }
    return {};
  }
};

/// A way to move a chunk. An engine has one of each, and each owns its state.
class DataPath {
 public:
  virtual ~DataPath() = default;

  virtual Path id() const = 0;
  virtual bool serves(const Transport& transport) const = 0;
  /// After the backend has had the region: at registration, and again when `entry` has further
  /// rails. It runs without the lock, and may block.
  virtual void prepare(const Transport& /*transport*/, RegionState& /*region*/,
                       RegionState::OnBackend& /*entry*/) {}
  /// At the start of a conversation. Null if it keeps nothing for each peer.
  virtual std::shared_ptr<PeerPath> attach(PeerContext& /*peer*/, bool /*is_inbound*/) {
    return nullptr;
  }
  /// Null if it has nothing for the session.
  virtual std::unique_ptr<PathBinding> bind(BindRequest& request) = 0;
  virtual void add_to(Stats& /*stats*/) const {}
  /// Before the backends go.
  virtual void release() {}
};

struct DriverSetting {
  PeerContext& peer;
  const Transport& transport;
  Route route;
  std::uint32_t generation = 0;
  /// The buffers of the worker that will run the lane.
  BufferPool& buffers;
};

/// A path that runs a transport's lanes. The chunks of the transport's other paths go with its own.
class LanePath : public DataPath {
 public:
  /// The driver tells `source` when it can take chunks.
  virtual std::unique_ptr<LaneDriver> make_initiator(AnyLane lane, const DriverSetting& setting,
                                                     RateEstimator::Limits limits,
                                                     std::shared_ptr<ChunkSource> source) = 0;
  virtual std::unique_ptr<LaneDriver> make_target(AnyLane lane, const DriverSetting& setting,
                                                  std::unique_ptr<TargetHost> host) = 0;
  /// The longest notification that can go down a lane.
  virtual std::size_t notification_bytes() const = 0;
};

}  // namespace railio::detail
