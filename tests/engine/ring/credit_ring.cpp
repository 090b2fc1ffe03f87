// The ring's protocol, with no driver but this model of one.
#include <cstring>
#include <deque>

#include "engine/ring/relay.h"
#include "engine/ring/ring_ends.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

using detail::Geometry;
using detail::Relay;
using detail::RingPair;

/// One direction between two ends. Each message holds only its number, at both of its ends, so that
/// the largest rings are quick too.
class RingModel {
 public:
  RingModel(Geometry geometry, std::uint64_t seed)
      : random_(seed),
        geometry_(geometry),
        near_(must(RingPair::allocate(geometry))),
        far_(far_end_of(near_)),
        producer_(near_),
        consumer_(far_) {
    reconnect();
  }

  std::uint64_t position() const { return consumer_.taken(); }
  std::uint64_t gaps = 0;
  std::uint64_t wrong = 0;

  void act() {
    const std::uint64_t dice = random_() % 100;
    if (dice < 30) return send();
    if (dice < 55) return carry();
    if (dice < 75) return take();
    if (dice < 90) return release();
    dice < 99 ? give_credit() : reconnect();
  }

  /// Whether all arrives, and the ring then has room for anything.
  bool drains() {
    for (int i = 0; i < 100'000 && (taken_ < sizes_.size() || !held_.empty()); ++i) {
      carry();
      take();
      release();
    }
    give_credit();
    return taken_ == sizes_.size() && producer_.has_room(geometry_.max_message);
  }

 private:
  /// The two ends of such a ring have the same bytes, so that they need no copying.
  static bool is_large(Geometry geometry) { return geometry.ring_bytes > 1 << 20; }

  static RingPair far_end_of(const RingPair& near) {
    RingPair far = must(RingPair::allocate(near.geometry));
    if (is_large(near.geometry)) far.inbound.bytes = near.outbound.bytes;
    return far;
  }

  void send() {
    const std::uint64_t most =
        random_() % 4 == 0 ? geometry_.max_message : geometry_.max_message / 50;
    const std::size_t placed = random_() % 9 == 0 ? geometry_.max_message : random_() % (most + 1);
    if (!producer_.has_room(placed)) return;
    const std::size_t size = random_() % 5 == 0 ? placed / 2 : placed;
    const std::span message(producer_.place(placed), size);
    if (size > 0) message.front() = message.back() = static_cast<std::byte>(sizes_.size());
    sizes_.push_back(size);
    producer_.commit(placed, size);
    std::ignore = producer_.publish();
  }

  void carry() {
    const Relay::Piece piece = sender_->next_piece(1 + random_() % geometry_.ring_bytes);
    if (piece.bytes == 0) return;
    sender_->sent(piece);
    const std::span place = must(receiver_->admit(piece.bytes, piece.skips));
    std::memmove(place.data(), sender_->source_of(piece), is_large(geometry_) ? 0 : piece.bytes);
    receiver_->arrive(piece.bytes, piece.skips);
    gaps += piece.skips ? 1 : 0;
  }

  void take() {
    if (!consumer_.ready()) return;
    held_.push_back(consumer_.take());
    ++taken_;
  }

  void release() {
    if (held_.empty()) return;
    std::swap(held_[random_() % held_.size()], held_.back());
    const auto [start, size, number] = held_.back();
    const ByteView data(start, size);
    held_.pop_back();
    const auto stamp = static_cast<std::byte>(number);
    wrong += data.size() != sizes_.at(number) ||
             (!data.empty() && (data.front() != stamp || data.back() != stamp));
    consumer_.release(number);
    std::ignore = consumer_.publish();
  }

  void give_credit() { must(sender_->take_credit(receiver_->give_credit())); }

  /// A piece and some credit are lost with the old lane.
  void reconnect() {
    if (sender_) {
      sender_->sent(sender_->next_piece(geometry_.ring_bytes));
      receiver_->give_credit();
    }
    sender_ = must(Relay::resume(near_, far_.inbound.counts->committed.get()));
    receiver_ = must(Relay::resume(far_, 0));
  }

  std::mt19937_64 random_;
  Geometry geometry_;
  RingPair near_;
  RingPair far_;
  detail::Producer producer_;
  detail::Consumer consumer_;
  std::optional<Relay> sender_;
  std::optional<Relay> receiver_;
  std::vector<std::size_t> sizes_;
  std::size_t taken_ = 0;
  std::vector<detail::Consumer::Record> held_;
};

TEST_CASE("a ring keeps order and held messages through any sizes, releases and new lanes",
          "[unit]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const std::uint64_t ring_bytes = 4096 + seed * seed * 37;
    RingModel model({ring_bytes, ring_bytes / (2 + seed % 3)}, seed);
    for (int i = 0; i < 4000; ++i) model.act();
    CHECK(model.drains());
    CHECK((model.wrong == 0 && model.gaps > 0));
  }
}

TEST_CASE("the counts of the largest ring wrap on the wire and in its headers", "[unit]") {
  RingModel model({limits::most_ring_bytes, limits::most_ring_bytes / 2}, 1);
  for (int i = 0; i < 20'000; ++i) model.act();
  CHECK(model.drains());
  CHECK((model.wrong == 0 && model.position() > std::uint64_t{8} << 32U));
}

TEST_CASE("a reader stops at a header or a position that cannot be", "[unit]") {
  constexpr Geometry geometry{4096, 1000};
  const RingPair rings = must(RingPair::allocate(geometry));
  const auto fault_of = [&](detail::RecordHeader header, std::uint64_t committed) {
    std::memcpy(rings.inbound.bytes, &header, sizeof header);
    detail::RingReader reader(rings.inbound.bytes, geometry);
    reader.arrive(committed);
    const bool ready = reader.ready();
    return std::string(reader.fault() != nullptr ? reader.fault() : ready ? "ready" : "waits");
  };
  CHECK(fault_of({1000, 0}, 1008) == "ready");
  CHECK(fault_of({1000, 0}, 1007) == "waits");
  CHECK(has(fault_of({1001, 0}, 1016), "impossible length"));
  CHECK(has(fault_of({detail::RecordHeader::gap, 0}, geometry.capacity()), "impossible length"));
  CHECK(has(fault_of({8, 8}, 16), "not where"));
  CHECK(has(fault_of({8, 0}, geometry.capacity() + 1), "past its credit"));
}

TEST_CASE("a relay refuses an offset, a length or a credit that cannot be", "[unit]") {
  constexpr Geometry geometry{4096, 2048};
  const RingPair rings = must(RingPair::allocate(geometry));
  detail::Producer producer(rings);
  producer.add(Bytes(8));
  std::ignore = producer.publish();
  CHECK_ERROR(device, "impossible offset", Relay::resume(rings, 17));
  Relay relay = must(Relay::resume(rings, 0));
  CHECK_ERROR(device, "credit", relay.take_credit(1));
  relay.sent(relay.next_piece(100));
  CHECK_OK(relay.take_credit(2));
  CHECK_ERROR(device, "credit", relay.take_credit(1));
  CHECK_ERROR(device, "impossible offset", Relay::resume(rings, 8));
  CHECK_ERROR(device, "past the end", relay.admit(geometry.capacity() + 1, false));
  relay.arrive(8, true);
  CHECK_ERROR(device, "past its credit", relay.admit(1, false));
}

}  // namespace
}  // namespace railio::test
