#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "control/fault.h"
#include "control/types.h"

/// The control plane's messages; docs/wire-protocol.md describes them. fields() lists what travels,
/// in order. A field may be added at the end. A new message takes a new `type`, and goes only to
/// peers that have its feature.
namespace railio::control {

inline constexpr std::uint32_t protocol_version = 3;

using Type = std::uint16_t;

/// The engine's error code and its text. Code 0 is success.
struct Verdict {
  std::uint8_t code = 0;
  std::string text;
  auto fields() { return std::tie(code, text); }
};

struct BackendOffer {
  std::string name;
  Bytes description;
  /// Why the backend did not start, or empty.
  std::string unavailable;
  std::vector<std::string> rails;
  auto fields() { return std::tie(name, description, unavailable, rails); }
};

/// Who an engine is and what it accepts.
struct Introduction {
  std::string name;
  std::uint64_t incarnation = 0;
  std::uint32_t frame_bytes = 0;
  /// False if it takes no notifications.
  bool notifications = false;
  std::vector<BackendOffer> backends;
  /// A line on each of its ports that was out of order when it started.
  std::vector<std::string> faults{};
  /// A bit for each addition to the protocol that it knows, and for each that its peers must know.
  std::uint64_t features = 0;
  std::uint64_t required_features = 0;
  auto fields() {
    return std::tie(name, incarnation, frame_bytes, notifications, backends, faults, features,
                    required_features);
  }
};

/// Every version keeps this and Refusal as they are, so that any two can tell what they speak.
struct Hello {
  static constexpr Type type = 0;
  std::string protocol;
  std::uint32_t oldest = 0;
  std::uint32_t newest = 0;
  std::uint64_t incarnation = 0;
  Bytes nonce;
  auto fields() { return std::tie(protocol, oldest, newest, incarnation, nonce); }
};

struct Challenge {
  static constexpr Type type = 1;
  std::uint32_t version = 0;
  Bytes nonce;
  auto fields() { return std::tie(version, nonce); }
};

struct Proof {
  static constexpr Type type = 2;
  Bytes mac;
  Introduction dialler;
  /// 0 for a control connection. A lane's connection names the control connection it belongs to.
  std::uint64_t joins = 0;
  auto fields() { return std::tie(mac, dialler, joins); }
};

struct Welcome {
  static constexpr Type type = 3;
  Bytes mac;
  Introduction listener;
  /// The listener's number for this connection.
  std::uint64_t connection = 0;
  auto fields() { return std::tie(mac, listener, connection); }
};

struct Refusal {
  static constexpr Type type = 4;
  std::uint8_t reason = 0;
  std::string text;
  auto fields() { return std::tie(reason, text); }
};

struct Goodbye {
  static constexpr Type type = 5;
  static auto fields() { return std::tie(); }
};

/// The dialler's first message of a conversation. It ends the same engine's earlier one.
struct Begin {
  static constexpr Type type = 41;
  /// Counts up over all that the dialler begins.
  std::uint64_t conversation = 0;
  /// Those whose keys it has from an earlier one.
  std::vector<std::uint64_t> regions{};
  auto fields() { return std::tie(conversation, regions); }
};

/// The fence of the earlier conversation: none of its lanes touches the listener's memory again.
struct Begun {
  static constexpr Type type = 42;
  /// Those of Begin::regions that have closed.
  std::vector<std::uint64_t> closed;
  auto fields() { return std::tie(closed); }
};

/// Asks for the region `id`, else the one called `name`, else all named ones.
struct FindRegions {
  static constexpr Type type = 6;
  std::uint64_t request = 0;
  std::uint64_t id = 0;
  std::string name;
  auto fields() { return std::tie(request, id, name); }
};

struct KeyTable {
  std::uint64_t address = 0;
  std::uint64_t phase = 0;
  std::uint64_t span = 0;
  std::vector<std::uint32_t> keys;
  auto fields() { return std::tie(address, phase, span, keys); }
};

/// The slots that an engine lends for one kind of memory. With a count of 0 it has none.
struct SlotTable {
  std::uint32_t count = 0;
  std::uint32_t bytes = 0;
  /// One for each rail.
  std::vector<KeyTable> heads{};
  std::vector<KeyTable> payloads{};
  /// Why it has none though it was meant to, or empty.
  std::string failure{};
  auto fields() { return std::tie(count, bytes, heads, payloads, failure); }
};

struct RegionKeys {
  /// Why this backend does not have the region, if so. Its slots may still serve it.
  Verdict unavailable;
  std::vector<KeyTable> rails;
  /// A byte for each rail: what it costs this memory to use it.
  Bytes costs;
  SlotTable slots{};
  /// That is by its owner's choice, or for lack of hardware, so the next backend is no fallback.
  bool is_left_out = false;
  auto fields() { return std::tie(unavailable, rails, costs, slots, is_left_out); }
};

struct RegionInfo {
  std::uint64_t id = 0;
  std::string name;
  std::uint64_t size = 0;
  std::uint8_t access = 0;
  /// 0 for host memory, or the owner's number for the GPU that holds it, plus 1.
  std::uint8_t memory_kind = 0;
  Bytes info;
  /// In the order of the owner's Introduction::backends.
  std::vector<RegionKeys> backends;
  /// Transfers that name no lease are refused.
  bool leased = false;
  /// In its owner, which shows regions that overlap, and words that are not aligned.
  std::uint64_t address = 0;
  /// Atomics go to its one rail, and not to its owner.
  bool nic_atomics = false;
  auto fields() {
    return std::tie(id, name, size, access, memory_kind, info, backends, leased, address,
                    nic_atomics);
  }
};

struct RegionList {
  static constexpr Type type = 7;
  std::uint64_t request = 0;
  Verdict verdict;
  std::vector<RegionInfo> regions;
  auto fields() { return std::tie(request, verdict, regions); }
};

struct RegionClosed {
  static constexpr Type type = 8;
  std::uint64_t region = 0;
  auto fields() { return std::tie(region); }
};

/// The holder has dropped the region's keys, and has nothing in flight under them.
struct RegionReleased {
  static constexpr Type type = 9;
  std::uint64_t region = 0;
  auto fields() { return std::tie(region); }
};

/// The dialler numbers its lanes, and counts the generation up each time it opens one anew.
struct LaneName {
  std::uint32_t number = 0;
  std::uint32_t generation = 0;
  auto fields() { return std::tie(number, generation); }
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
  auto fields() { return std::tie(lane, backend, dialler_rail, listener_rail, index, address); }
};

struct LaneOpened {
  static constexpr Type type = 11;
  LaneName lane;
  Verdict verdict;
  Bytes address;
  auto fields() { return std::tie(lane, verdict, address); }
};

struct CloseLane {
  static constexpr Type type = 12;
  LaneName lane;
  auto fields() { return std::tie(lane); }
};

/// The fence: nothing of this lane touches the listener's memory again.
struct LaneClosed {
  static constexpr Type type = 13;
  LaneName lane;
  Verdict verdict;
  auto fields() { return std::tie(lane, verdict); }
};

struct Notify {
  static constexpr Type type = 14;
  std::uint64_t transfer = 0;
  std::uint64_t lease = 0;
  /// Counts from 1 in each conversation, over the notifications of its lanes too.
  std::uint64_t number = 0;
  Verdict verdict;
  Bytes payload;
  /// The count of notifications that ends the lease, or 0 if the sender does not say.
  std::uint32_t expect = 0;
  auto fields() { return std::tie(transfer, lease, number, verdict, payload, expect); }
};

struct Notified {
  static constexpr Type type = 15;
  std::uint64_t transfer = 0;
  Verdict verdict;
  /// What an atomic found.
  std::uint64_t value = 0;
  /// In the answer to an Inquire: the notification never came.
  bool is_missing = false;
  auto fields() { return std::tie(transfer, verdict, value, is_missing); }
};

/// Asks, after a lane has been fenced, what became of a notification that went down it. The answer
/// is Notified, with `is_missing` if it never came.
struct Inquire {
  static constexpr Type type = 16;
  std::uint64_t transfer = 0;
  std::uint64_t number = 0;
  auto fields() { return std::tie(transfer, number); }
};

/// `received` counts the other end's messages since the first handshake, but for Heartbeat and
/// Resume.
struct Heartbeat {
  static constexpr Type type = 17;
  std::uint64_t received = 0;
  bool wants_answer = false;
  auto fields() { return std::tie(received, wants_answer); }
};

/// Each end's first message on a connection that takes over from a broken one.
struct Resume {
  static constexpr Type type = 18;
  std::uint64_t received = 0;
  auto fields() { return std::tie(received); }
};

/// Answered by LeaseClaimed or LeaseEnded.
struct ClaimLease {
  static constexpr Type type = 19;
  std::uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

struct LeaseClaimed {
  static constexpr Type type = 20;
  std::uint64_t lease = 0;
  bool read_only = false;
  /// A layout of all that it covers, or empty if it has no scope.
  Bytes scope{};
  auto fields() { return std::tie(lease, read_only, scope); }
};

/// Answered by LeaseReleased.
struct LeaseEnded {
  static constexpr Type type = 21;
  std::uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

/// The holder has nothing in flight under the lease, and will start nothing.
struct LeaseReleased {
  static constexpr Type type = 22;
  std::uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

/// Answered by LeaseEnded, or for a shared lease by LeaseStands.
struct FailLease {
  static constexpr Type type = 23;
  std::uint64_t lease = 0;
  Verdict verdict;
  auto fields() { return std::tie(lease, verdict); }
};

struct LeaseStands {
  static constexpr Type type = 43;
  std::uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

/// Answered by Notified.
struct RenewLeases {
  static constexpr Type type = 24;
  std::uint64_t transfer = 0;
  std::vector<std::uint64_t> leases;
  std::uint64_t microseconds = 0;
  auto fields() { return std::tie(transfer, leases, microseconds); }
};

/// A rail of the listener has come back, or its addresses have changed.
struct RailsChanged {
  static constexpr Type type = 25;
  /// In the order of its Introduction::backends.
  std::vector<Bytes> descriptions;
  auto fields() { return std::tie(descriptions); }
};

/// Answered by Notified.
struct RunAtomic {
  static constexpr Type type = 26;
  std::uint64_t transfer = 0;
  std::uint64_t lease = 0;
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  /// Otherwise it adds.
  bool swaps = false;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
  auto fields() { return std::tie(transfer, lease, region, offset, swaps, operand, expected); }
};

/// The dialler numbers its channels. Answered by ChannelOpened or ChannelClosed.
struct OpenChannel {
  static constexpr Type type = 27;
  std::uint64_t channel = 0;
  std::string name;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
  /// How long the dialler gives the set-up.
  std::uint64_t microseconds = 0;
  auto fields() { return std::tie(channel, name, ring_bytes, max_message, microseconds); }
};

struct ChannelOpened {
  static constexpr Type type = 28;
  std::uint64_t channel = 0;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
  /// As RegionKeys::costs, in the order of the listener's Introduction::backends.
  std::vector<Bytes> costs;
  auto fields() { return std::tie(channel, ring_bytes, max_message, costs); }
};

/// A link is the lane of one channel. Its generation counts up from 1, and ends all earlier ones.
struct OpenLink {
  static constexpr Type type = 29;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  std::string backend;
  std::uint32_t dialler_rail = 0;
  std::uint32_t listener_rail = 0;
  /// The rings themselves are to lie in the lane's shared memory.
  bool shared = false;
  Bytes address;
  auto fields() {
    return std::tie(channel, generation, backend, dialler_rail, listener_rail, shared, address);
  }
};

struct LinkOpened {
  static constexpr Type type = 30;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  Bytes address;
  auto fields() { return std::tie(channel, generation, address); }
};

/// One end's inbound ring, for a link that it has connected. The listener's comes first.
struct RingToken {
  static constexpr Type type = 31;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;
  KeyTable keys;
  /// The position from which the other end is to send.
  std::uint64_t arrived = 0;
  auto fields() { return std::tie(channel, generation, ring_bytes, max_message, keys, arrived); }
};

struct LinkClosed {
  static constexpr Type type = 32;
  std::uint64_t channel = 0;
  std::uint32_t generation = 0;
  Verdict verdict;
  auto fields() { return std::tie(channel, generation, verdict); }
};

/// Its sender's messages end at position `end`.
struct EndChannel {
  static constexpr Type type = 33;
  std::uint64_t channel = 0;
  std::uint64_t end = 0;
  /// It reads no more either, and waits for ChannelClosed.
  bool closes = false;
  std::uint64_t arrived = 0;
  auto fields() { return std::tie(channel, end, closes, arrived); }
};

/// Its sender has forgotten the channel.
struct ChannelClosed {
  static constexpr Type type = 34;
  std::uint64_t channel = 0;
  Verdict verdict;
  std::uint64_t arrived = 0;
  auto fields() { return std::tie(channel, verdict, arrived); }
};

/// Asks the listener to map each of the dialler's `sources`, for writes to its own region of the
/// same position. Answered by RegionsMapped.
struct MapRegions {
  static constexpr Type type = 35;
  std::uint64_t request = 0;
  std::vector<std::uint64_t> sources;
  std::vector<std::uint64_t> destinations;
  auto fields() { return std::tie(request, sources, destinations); }
};

struct RegionsMapped {
  static constexpr Type type = 36;
  std::uint64_t request = 0;
  Verdict verdict;
  auto fields() { return std::tie(request, verdict); }
};

/// Asks for the allocations under a region, from `offset` bytes into them. Answered by Shares.
struct AskShares {
  static constexpr Type type = 37;
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
  /// Where an engine of the same process leaves the region itself, or 0.
  std::uint64_t mailbox = 0;
  /// A lane that waits for descriptors.
  std::string backend{};
  Bytes address{};
  auto fields() { return std::tie(region, offset, mailbox, backend, address); }
};

/// One allocation. With no handle, it is the next of the descriptors.
struct Share {
  std::uint64_t size = 0;
  Bytes handle;
  auto fields() { return std::tie(size, handle); }
};

/// The region is `size` bytes, from `lead` into allocations of `bytes` in all.
struct Shares {
  static constexpr Type type = 38;
  static constexpr std::size_t most = 64;

  std::uint64_t region = 0;
  Verdict verdict;
  std::string runtime;
  std::uint64_t size = 0;
  std::uint64_t lead = 0;
  std::uint64_t bytes = 0;
  std::vector<Share> shares;
  auto fields() { return std::tie(region, verdict, runtime, size, lead, bytes, shares); }
};

/// Answered by Unmapped.
struct Unmap {
  static constexpr Type type = 39;
  std::uint64_t region = 0;
  auto fields() { return std::tie(region); }
};

struct Unmapped {
  static constexpr Type type = 40;
  std::uint64_t region = 0;
  auto fields() { return std::tie(region); }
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
                 Begin, Begun, LeaseStands>;

/// Appends the message as MessagePack.
void encode(const Message& message, Bytes& out);
Expected<Message> decode(ByteView bytes);

}  // namespace railio::control
