#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "control/fault.h"
#include "railio/lane.h"

/// The control plane's messages; docs/wire-protocol.md describes them. A struct's members go on the
/// wire in the order of their declaration, so add a member only at the end. A new message takes a
/// new `type`, and is sent only to peers that have its feature.
namespace railio::control {

inline constexpr std::uint32_t protocol_version = 3;

using Type = std::uint16_t;

/// The engine's error code and its text. Code 0 is success.
struct WireStatus {
  std::uint8_t code = 0;
  std::string text;
};

struct BackendOffer {
  std::string name;
  Bytes description;
  /// Why the backend has no rail, or empty.
  std::string unavailable;
  std::vector<std::string> rails;
  /// As RegionKeys::costs, for memory of no known place, such as a channel's rings.
  std::vector<std::uint8_t> costs{};
};

/// An engine's identity and capabilities.
struct Introduction {
  std::string name;
  std::uint64_t incarnation = 0;
  std::uint32_t frame_bytes = 0;
  /// False if it takes no notifications.
  bool notifications = false;
  std::vector<BackendOffer> backends;
  /// One error message for each port that was unusable at start-up.
  std::vector<std::string> faults{};
  /// Bit sets: the protocol extensions that it supports, and those that it requires of peers.
  std::uint64_t features = 0;
  std::uint64_t required_features = 0;
  /// If it listens on a wildcard address: the addresses of its interfaces.
  std::vector<std::string> hosts{};
  bool is_draining = false;
};

/// Hello and Refusal never change, so that any two versions can detect a mismatch.
struct Hello {
  static constexpr Type type = 0;
  std::string protocol;
  std::uint32_t oldest = 0;
  std::uint32_t newest = 0;
  std::uint64_t incarnation = 0;
  Bytes nonce;
};

struct Challenge {
  static constexpr Type type = 1;
  std::uint32_t version = 0;
  Bytes nonce;
};

struct Proof {
  static constexpr Type type = 2;
  Bytes mac;
  Introduction dialler;
  /// 0 for a control connection. A lane's connection names the control connection it belongs to.
  std::uint64_t joins = 0;
  /// The same as `mac`, under each of the dialler's old secrets.
  std::vector<Bytes> old_macs{};
};

struct Welcome {
  static constexpr Type type = 3;
  Bytes mac;
  Introduction listener;
  /// The listener's number for this connection.
  std::uint64_t connection = 0;
};

struct Refusal {
  static constexpr Type type = 4;
  std::uint8_t reason = 0;
  std::string text;
};

struct Goodbye {
  static constexpr Type type = 5;
};

/// Starts a conversation, which is the state that two engines share across reconnections. It
/// ends the dialler's previous conversation.
struct Begin {
  static constexpr Type type = 41;
  /// Increases with each Begin that the dialler sends.
  std::uint64_t conversation = 0;
  /// The regions whose keys the dialler still holds from an earlier conversation.
  std::vector<std::uint64_t> regions{};
};

/// Answers Begin. It is a fence: no lane of the previous conversation can access the listener's
/// memory any more.
struct Begun {
  static constexpr Type type = 42;
  /// Those of Begin::regions that have closed.
  std::vector<std::uint64_t> closed;
  /// Draining follows, and no work may start meanwhile.
  bool is_draining = false;
};

/// Asks for the region `id`, else the one called `name`, else all named ones.
struct FindRegions {
  static constexpr Type type = 6;
  std::uint64_t request = 0;
  std::uint64_t id = 0;
  std::string name;
};

/// Some memory's keys, as far as it has been registered.
struct KeyList {
  /// A bit for each rail that has been tried. Those that have no keys cannot serve the memory.
  std::uint64_t tried = 0;
  std::vector<RailKeys> rails{};
};

/// The bounce buffers that an engine offers for one kind of memory. `count` may be 0.
struct SlotTable {
  std::uint32_t count = 0;
  std::uint32_t bytes = 0;
  KeyList heads{};
  KeyList payloads{};
  /// Why they could not be set up, or empty.
  std::string failure{};
};

struct RegionKeys {
  /// Why the region is not registered with this backend, if so. `slots` may still be usable.
  WireStatus unavailable;
  KeyList keys;
  /// One byte for each rail: its topology cost for this memory.
  std::vector<std::uint8_t> costs;
  SlotTable slots{};
  /// It is unavailable by configuration or for lack of hardware, so using the next backend does
  /// not count as a fallback.
  bool is_left_out = false;
};

struct RegionInfo {
  std::uint64_t id = 0;
  std::string name;
  std::uint64_t size = 0;
  std::uint8_t access = 0;
  /// 0 for host memory, 255 for a file, or the owner's number for the GPU that holds it, plus 1.
  std::uint8_t memory_kind = 0;
  Bytes info;
  /// In the order of the owner's Introduction::backends.
  std::vector<RegionKeys> backends;
  /// Transfers that name no lease are refused.
  bool leased = false;
  /// The virtual address in the owner's process, for detecting overlaps and misaligned atomics.
  std::uint64_t address = 0;
  /// Atomics are executed by the NIC of its only rail, and not by the owner's CPU.
  bool nic_atomics = false;
  /// It is host memory that other processes can map.
  bool is_shared = false;
  /// For a file: how its owner reads and writes it, for people.
  std::string file_io{};
  /// For a file: the owner's number for its device.
  std::uint8_t disk = 0;
};

struct RegionList {
  static constexpr Type type = 7;
  std::uint64_t request = 0;
  WireStatus status;
  std::vector<RegionInfo> regions;
};

struct RegionClosed {
  static constexpr Type type = 8;
  std::uint64_t region = 0;
};

/// The holder has dropped the region's keys, and has nothing in flight under them.
struct RegionReleased {
  static constexpr Type type = 9;
  std::uint64_t region = 0;
};

/// The dialler numbers its lanes, and increments the generation each time it reopens one.
struct LaneName {
  std::uint32_t number = 0;
  std::uint32_t generation = 0;
  auto operator<=>(const LaneName&) const = default;
};

struct OpenLane {
  static constexpr Type type = 10;
  LaneName lane;
  std::string backend;
  std::uint32_t dialler_rail = 0;
  std::uint32_t listener_rail = 0;
  std::uint32_t index = 0;
  Bytes address;
  /// A Priority.
  std::uint8_t priority = 1;
};

struct LaneOpened {
  static constexpr Type type = 11;
  LaneName lane;
  WireStatus status;
  Bytes address;
};

struct CloseLane {
  static constexpr Type type = 12;
  LaneName lane;
};

/// A fence: this lane can no longer access the listener's memory.
struct LaneClosed {
  static constexpr Type type = 13;
  LaneName lane;
  WireStatus status;
};

struct Notify {
  static constexpr Type type = 14;
  std::uint64_t transfer = 0;
  std::uint64_t lease = 0;
  /// A sequence number from 1 in each conversation, shared with notifications sent on lanes.
  std::uint64_t number = 0;
  WireStatus status;
  Bytes payload;
  /// The count of notifications that ends the lease, or 0 if the sender does not say.
  std::uint32_t expect = 0;
};

struct Notified {
  static constexpr Type type = 15;
  std::uint64_t transfer = 0;
  WireStatus status;
  /// The old value that an atomic read.
  std::uint64_t value = 0;
  /// In the answer to an Inquire: the notification never arrived.
  bool is_missing = false;
};

/// Asks for the outcome of a notification that was sent on a lane that has since been fenced.
/// Answered by Notified, with `is_missing` if it never arrived.
struct Inquire {
  static constexpr Type type = 16;
  std::uint64_t transfer = 0;
  std::uint64_t number = 0;
};

/// `received` is a cumulative acknowledgement of the peer's messages since the first handshake,
/// excluding Heartbeat and Resume.
struct Heartbeat {
  static constexpr Type type = 17;
  std::uint64_t received = 0;
  bool wants_answer = false;
};

/// Each end's first message on a connection that takes over from a broken one.
struct Resume {
  static constexpr Type type = 18;
  std::uint64_t received = 0;
};

/// Answered by LeaseClaimed or LeaseEnded.
struct ClaimLease {
  static constexpr Type type = 19;
  std::uint64_t lease = 0;
};

struct LeaseClaimed {
  static constexpr Type type = 20;
  std::uint64_t lease = 0;
  bool read_only = false;
  /// The encoded layout of the bytes that the lease covers, or empty if it has no scope.
  Bytes scope{};
};

/// Answered by LeaseReleased.
struct LeaseEnded {
  static constexpr Type type = 21;
  std::uint64_t lease = 0;
};

/// The holder has nothing in flight under the lease, and will start nothing.
struct LeaseReleased {
  static constexpr Type type = 22;
  std::uint64_t lease = 0;
};

/// Answered by LeaseEnded, or for a shared lease by LeaseStands.
struct FailLease {
  static constexpr Type type = 23;
  std::uint64_t lease = 0;
  WireStatus status;
};

struct LeaseStands {
  static constexpr Type type = 43;
  std::uint64_t lease = 0;
};

/// Answered by Notified.
struct RenewLeases {
  static constexpr Type type = 24;
  std::uint64_t transfer = 0;
  std::vector<std::uint64_t> leases;
  std::uint64_t microseconds = 0;
};

/// The listener has a new rail, one has come back or gone, or their addresses have changed.
struct RailsChanged {
  static constexpr Type type = 25;
  /// These replace those of its Introduction. A backend's list of rails only grows.
  std::vector<BackendOffer> backends;
  std::vector<std::string> hosts{};
};

/// Asks the listener to register a region on further rails. KeysChanged follows, unless it has been
/// sent for those.
struct AskKeys {
  static constexpr Type type = 47;
  std::uint64_t region = 0;
  std::string backend;
  std::uint64_t rails = 0;
};

/// Adds to a region's keys, and replaces its costs. It goes to each dialler that has the region.
struct KeysChanged {
  static constexpr Type type = 48;
  std::uint64_t region = 0;
  std::vector<RegionKeys> backends;
};

/// Answered by Notified.
struct RunAtomic {
  static constexpr Type type = 26;
  std::uint64_t transfer = 0;
  std::uint64_t lease = 0;
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  /// Compare-and-swap if true, and fetch-and-add if false.
  bool swaps = false;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

/// The dialler numbers its channels. Answered by ChannelOpened or ChannelClosed.
struct OpenChannel {
  static constexpr Type type = 27;
  std::uint64_t channel = 0;
  std::string name;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
  /// The dialler's timeout for the set-up.
  std::uint64_t microseconds = 0;
};

struct ChannelOpened {
  static constexpr Type type = 28;
  std::uint64_t channel = 0;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
};

/// A link is the lane of one channel. Generations start at 1, and each closes all earlier ones.
struct OpenLink {
  static constexpr Type type = 29;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  std::string backend;
  std::uint32_t dialler_rail = 0;
  std::uint32_t listener_rail = 0;
  /// The rings are placed in the lane's shared memory.
  bool shared = false;
  Bytes address;
};

struct LinkOpened {
  static constexpr Type type = 30;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  Bytes address;
};

/// One end's inbound ring, for a link that it has connected. The listener's comes first.
struct RingToken {
  static constexpr Type type = 31;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
  RailKeys keys;
  /// The position from which the other end is to send.
  std::uint64_t arrived = 0;
};

struct LinkClosed {
  static constexpr Type type = 32;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  WireStatus status;
};

/// Its sender's messages end at position `end`.
struct EndChannel {
  static constexpr Type type = 33;
  std::uint64_t channel = 0;
  std::uint64_t end = 0;
  /// The sender also stops receiving, and waits for ChannelClosed.
  bool closes = false;
  std::uint64_t arrived = 0;
};

/// The sender has released all its state for the channel.
struct ChannelClosed {
  static constexpr Type type = 34;
  std::uint64_t channel = 0;
  WireStatus status;
  std::uint64_t arrived = 0;
};

/// Asks the listener to map each of the dialler's `sources`, for writes to its own region of the
/// same position. Answered by RegionsMapped.
struct MapRegions {
  static constexpr Type type = 35;
  std::uint64_t request = 0;
  std::vector<std::uint64_t> sources;
  std::vector<std::uint64_t> destinations;
};

struct RegionsMapped {
  static constexpr Type type = 36;
  std::uint64_t request = 0;
  WireStatus status;
};

/// Asks for the allocations under a region, from `offset` bytes into them. Answered by Shares.
struct AskShares {
  static constexpr Type type = 37;
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  /// The key under which an engine in the same process hands over the region directly, or 0.
  std::uint64_t handoff = 0;
  /// The lane over which file descriptors are to be passed.
  std::string backend{};
  Bytes address{};
};

/// One allocation. If `handle` is empty, the next passed file descriptor refers to it.
struct Share {
  std::uint64_t size = 0;
  Bytes handle;
};

/// The region has `size` bytes, and starts at offset `lead` of allocations that total `bytes`.
struct Shares {
  static constexpr Type type = 38;
  static constexpr std::size_t most = 64;

  std::uint64_t region = 0;
  WireStatus status;
  std::string runtime;
  std::uint64_t size = 0;
  std::uint64_t lead = 0;
  std::uint64_t bytes = 0;
  std::vector<Share> shares;
};

/// Answered by Unmapped.
struct Unmap {
  static constexpr Type type = 39;
  std::uint64_t region = 0;
};

struct Unmapped {
  static constexpr Type type = 40;
  std::uint64_t region = 0;
};

/// The listener takes no new work but that under its leases. Answered by Drained, once the dialler
/// has nothing under way.
struct Draining {
  static constexpr Type type = 44;
};

struct Drained {
  static constexpr Type type = 45;
};

/// What has moved on a rail of the listener since the last report, unseen by the listener itself.
struct Served {
  static constexpr Type type = 46;
  std::string backend;
  std::uint32_t rail = 0;
  std::uint64_t bytes = 0;
  std::uint64_t transfers = 0;
};

/// Asks for a lane that can carry the control connection. The dialler numbers them upwards.
/// Answered by ControlLaneOpened or ControlLaneClosed.
struct OpenControlLane {
  static constexpr Type type = 49;
  std::uint64_t number = 0;
  std::string backend;
  std::uint32_t dialler_rail = 0;
  std::uint32_t listener_rail = 0;
  Bytes address{};
};

struct ControlLaneOpened {
  static constexpr Type type = 50;
  std::uint64_t number = 0;
  Bytes address;
};

struct ControlLaneClosed {
  static constexpr Type type = 51;
  std::uint64_t number = 0;
};

template <class T>
concept AboutChannel = requires(T message) { message.channel; };

using Message =
    std::variant<Hello, Challenge, Proof, Welcome, Refusal, Goodbye, FindRegions, RegionList,
                 RegionClosed, RegionReleased, OpenLane, LaneOpened, CloseLane, LaneClosed, Notify,
                 Notified, Inquire, Heartbeat, Resume, ClaimLease, LeaseClaimed, LeaseEnded,
                 LeaseReleased, FailLease, RenewLeases, RailsChanged, RunAtomic, OpenChannel,
                 ChannelOpened, OpenLink, LinkOpened, RingToken, LinkClosed, EndChannel,
                 ChannelClosed, MapRegions, RegionsMapped, AskShares, Shares, Unmap, Unmapped,
                 Begin, Begun, LeaseStands, Draining, Drained, Served, AskKeys, KeysChanged,
                 OpenControlLane, ControlLaneOpened, ControlLaneClosed>;

/// Appends the message as MessagePack.
void encode(const Message& message, Bytes& out);
Expected<Message> decode(ByteView bytes);

/// Gives the message's body to `handle`. False if that takes no such body.
template <class Handle>
bool dispatch(const Message& message, Handle handle) {
  const auto offer = [&]<class Body>(const Body& body) {
    if constexpr (std::invocable<Handle, Body>) handle(body);
    return std::invocable<Handle, Body>;
  };
  return std::visit(offer, message);
}

}  // namespace railio::control
