// One end of a channel, under a peer that sends any pieces.
#include "engine/channel/channel_driver.h"
#include "engine/ring/ring_ends.h"
#include "tests/fuzz/parsers.h"
#include "tests/fuzz/tape.h"

namespace railio::fuzz {
namespace {

constexpr detail::Geometry small_ring{4096, 1000};

bool lies_in(ByteView bytes, const detail::RingView& ring) {
  return bytes.empty() || (bytes.data() >= ring.bytes &&
                           bytes.data() + bytes.size() <= ring.bytes + small_ring.capacity());
}

struct PieceStream final : StreamLane {
  PieceStream(ByteView bytes, detail::RingPair pair) : tape(bytes), rings(std::move(pair)) {}

  // The rings lie side by side, so a sanitizer would not see a piece stray from one into the other.
  Result<std::size_t> receive(std::span<const iovec> into) override {
    insist(lies_in({static_cast<std::byte*>(into[0].iov_base), into[0].iov_len}, rings.inbound),
           "a piece is placed outside the ring");
    return tape.read(into);
  }
  Result<std::size_t> send(std::span<const iovec> from) override {
    insist(lies_in({static_cast<std::byte*>(from[1].iov_base), from[1].iov_len}, rings.outbound),
           "a piece is sent from outside the ring");
    return from[0].iov_len + from[1].iov_len;
  }
  bool has_ended() const { return tape.has_ended(); }

  Tape tape;
  detail::RingPair rings;
};

/// The input is signals of 8 bytes. Each is followed by 2 bytes of an offset in the ring, and 8
/// that the peer's NIC puts there.
struct PieceSignals final : DirectLane {
  static constexpr std::size_t step_bytes = 18;

  PieceSignals(ByteView bytes, detail::RingPair pair) : rest(bytes), rings(std::move(pair)) {}

  static RailKeys keys() { return {0, 0, small_ring.capacity(), {1}}; }
  DirectLimits limits() const override { return {16, 4, 1, 1, 4096}; }
  std::optional<RingKeys> ring_keys() const override { return RingKeys{keys(), keys()}; }
  Posted post(std::span<const WorkRequest> chain) override {
    for (const WorkRequest& request : chain) {
      for (const GatherEntry& entry : request.local) {
        insist(
            std::max(entry.address, request.remote_address) + entry.length <= small_ring.capacity(),
            "a piece is sent from outside the ring");
      }
    }
    completed.push_back(chain.back().id);
    return {chain.size(), std::nullopt};
  }
  void reap(Harvest& harvest) override {
    harvest.completed = std::exchange(completed, {});
    if (has_ended()) return;
    const ByteView step = std::exchange(rest, rest.subspan(step_bytes));
    LaneMessage& message = harvest.messages.emplace_back();
    message.size = 8;
    std::ranges::copy(step.first(8), message.bytes.begin());
    const std::size_t offset =
        std::to_integer<std::size_t>(step[8]) | std::to_integer<std::size_t>(step[9]) << 8U;
    std::ranges::copy(step.subspan(10, 8),
                      rings.inbound.bytes + offset % small_ring.capacity() / 8 * 8);
  }
  bool has_ended() const { return rest.size() < step_bytes; }

  ByteView rest;
  detail::RingPair rings;
  std::vector<std::uint64_t> completed;
};

/// Its application sends all the while, and takes all that comes.
template <class PeerLane, class MakeDriver>
bool carry(ByteView bytes, MakeDriver make_driver) {
  const detail::RingPair rings = detail::RingPair::allocate(small_ring).value();
  auto lane = std::make_unique<PeerLane>(bytes, rings);
  const PeerLane& seen = *lane;
  detail::RailCounters counters{};
  detail::ChannelDriverReport report;
  const auto driver =
      make_driver(std::move(lane), detail::Relay::resume(rings, 0).value(),
                  detail::ChannelDriverSetting{{{2048, 2048, 4096}}, counters, report, {}});
  detail::Producer producer(rings);
  detail::Consumer consumer(rings);
  const Bytes message(700);
  bool any = false;
  for (detail::TimePoint now; !seen.has_ended(); now += std::chrono::milliseconds(1)) {
    if (producer.has_room(message.size())) producer.add(message);
    std::ignore = producer.publish();
    if (!driver->progress(now)) return false;
    for (; consumer.ready(); any = true) {
      const detail::Consumer::Record record = consumer.take();
      insist(lies_in(record.data(), rings.inbound) && record.size <= small_ring.max_message,
             "a message lies outside the ring, or is too long");
      consumer.release(record.number);
    }
    std::ignore = consumer.publish();
    insist(consumer.taken() <= consumer.arrived(), "more was taken than has arrived");
  }
  return any && consumer.fault() == nullptr;
}

}  // namespace

bool pieces(ByteView bytes) { return carry<PieceStream>(bytes, detail::make_stream_driver); }

bool signals(ByteView bytes) {
  return carry<PieceSignals>(
      bytes, [](auto lane, detail::Relay relay, detail::ChannelDriverSetting setting) {
        return make_direct_driver(std::move(lane), std::move(relay), PieceSignals::keys(),
                                  std::move(setting));
      });
}

}  // namespace railio::fuzz
