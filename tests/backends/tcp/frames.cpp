// The target of the packed path trusts nothing in a frame.
#include <deque>

#include "engine/plan/slice.h"
#include "engine/transport/lane_header.h"
#include "tests/backends/tcp/raw_client.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

using detail::LaneHeader;

/// A target with one region, and a lane to it that is driven by hand.
struct HandLane {
  static constexpr std::uint32_t generation = 3;

  HandLane(Bed& bed, std::size_t bytes, Access access, Kind kind = Kind::host)
      : HandLane(bed, bed.engine(Bed::Role::target), bytes, access, kind) {}

  HandLane(Bed& bed, const IOEngine& engine, std::size_t bytes, Access access, Kind kind)
      : target(engine),
        memory(bed.buffer(bytes, kind)),
        before(memory.read()),
        region(memory.register_with(target, {.access = access})),
        control(target),
        lane(target) {
    lane.log_in(control.log_in());
    const auto opened = lane.ask(control::OpenLane{{0, generation}, "tcp", 0, 0, 0, {}});
    REQUIRE(std::get<control::LaneOpened>(opened).status.code == 0);
  }

  /// A request for one piece, without its payload.
  Bytes request(LaneHeader header, std::uint64_t offset, std::uint64_t size, std::uint64_t id = 1) {
    Bytes body;
    detail::Slice{{Segment{id, offset, 0, size, {}, {}, 0, 0, 0, 1, 0}}, {0}, 0, size}.encode(body);
    header.generation += generation;
    header.sequence += sequence++;
    header.layout_bytes = static_cast<std::uint32_t>(body.size());
    header.value += size;
    body.insert(body.begin(), header.bytes().begin(), header.bytes().end());
    return body;
  }

  LaneHeader read_header() {
    const Bytes bytes = lane.read(sizeof(LaneHeader));
    REQUIRE(bytes.size() == sizeof(LaneHeader));
    return LaneHeader::from(bytes);
  }

  std::optional<Error> read_answer() {
    const LaneHeader done = read_header();
    REQUIRE(done.kind == LaneHeader::Kind::done);
    return detail::peer_error(done.code, as_text(lane.read(done.text_bytes)));
  }

  std::optional<Error> write(LaneHeader header, std::uint64_t offset, std::uint64_t size,
                             std::uint64_t id = 1) {
    header.kind = LaneHeader::Kind::write;
    lane.write(request(header, offset, size, id));
    lane.write(Bytes(size));
    return read_answer();
  }

  IOEngine target;
  Buffer memory;
  Bytes before;
  Region region;
  RawClient control;
  RawClient lane;
  std::uint32_t sequence = 0;
};

TEST_CASE("the owner checks each frame, and a refusal leaves the lane in step", "[tcp]") {
  Bed bed("tcp");
  HandLane h(bed, 10'000, Access::write, GENERATE(Kind::host, Kind::gpu));
  const Region readable = h.memory.register_with(h.target, {"readable", Access::read});
  const Region own = h.memory.register_with(h.target, {"own", Access::local});
  CHECK_ERROR(invalid_argument, "out of range", h.write({}, 5001, 5000));
  CHECK_ERROR(invalid_argument, "out of range", h.write({}, ~std::uint64_t{0} - 3, 8));
  CHECK_ERROR(denied, "'readable'", h.write({}, 0, 8, 2));
  CHECK_ERROR(denied, "'own'", h.write({}, 0, 8, 3));
  CHECK_ERROR(not_found, "region 4", h.write({}, 0, 8, 4));
  CHECK_ERROR(revoked, "lease", h.write({.lease = 1, .notification = 1}, 0, 5000));
  h.lane.write(h.request({.kind = LaneHeader::Kind::read}, 0, 8, 3));
  CHECK_ERROR(denied, "'own'", h.read_answer());
  CHECK_SAME(h.memory.read(), h.before);
  CHECK(h.target.poll().empty());

  CHECK_OK(h.write({}, 0, 10'000));
  CHECK_SAME(h.memory.read(), Bytes(10'000));
}

TEST_CASE("a malformed frame ends its lane, and nothing else", "[tcp]") {
  Bed bed("tcp");
  HandLane h(bed, 4096, Access::write);
  constexpr auto write = LaneHeader::Kind::write;
  h.lane.write(h.request(GENERATE_COPY(LaneHeader{}, LaneHeader{.kind = LaneHeader::Kind::done},
                                       LaneHeader{.kind = write, .generation = 1},
                                       LaneHeader{.kind = write, .sequence = 1},
                                       LaneHeader{.kind = write, .text_bytes = 5000},
                                       LaneHeader{.kind = write, .value = 1},
                                       LaneHeader{.kind = write, .value = std::uint64_t{1} << 40U}),
                         0, 8));
  h.lane.write(Bytes(9));
  CHECK(h.lane.is_hung_up());
  CHECK_SAME(h.memory.read(), h.before);
  const auto closed = std::get<control::LaneClosed>(h.control.ask(control::RegionReleased{1}));
  CHECK(has(closed.status.text, "broke the protocol"));
  const Pairing p(bed, {.bytes = 8}, bed.engine(Bed::Role::initiator), h.target);
  CHECK_OK(finish(p.session.write(0, 0, 8)));
}

TEST_CASE("a notification that comes by two ways is delivered once", "[tcp]") {
  Bed bed("tcp");
  HandLane h(bed, 4096, Access::write);
  CHECK_OK(h.write({.notification = 1}, 0, 8));
  CHECK(std::get<control::Notified>(h.control.ask(control::Notify{5, 0, 1, {7, "late"}, {}}))
            .transfer == 5);
  const std::vector<Event> events = h.target.poll();
  REQUIRE(events.size() == 1);
  CHECK_OK(std::get<Notification>(events[0]).error);
}

TEST_CASE("the rest of a write that stalled does not land after close", "[tcp]") {
  Bed bed("tcp");
  HandLane h(bed, 100'000, Access::write);
  h.lane.write(h.request({.kind = LaneHeader::Kind::write, .notification = 1}, 0, 100'000));
  h.lane.write(Bytes(50'000));
  h.region.close();
  h.memory.write(h.before);
  h.lane.write(Bytes(50'000));
  CHECK_ERROR(closed, "closed", h.read_answer());
  CHECK_SAME(h.memory.read(), h.before);
  CHECK(h.target.poll().empty());
}

TEST_CASE("a read that stalled across close fails, and carries nothing newer", "[tcp]") {
  constexpr std::uint64_t size = 1 << 20;
  Bed bed("tcp");
  HandLane h(bed, size, Access::read, GENERATE(Kind::host, Kind::gpu));
  // Far more than a socket holds, asked for at once so that all are taken on before the close.
  Bytes requests;
  for (int i = 0; i < 100; ++i) {
    std::ranges::copy(h.request({.kind = LaneHeader::Kind::read}, 0, size),
                      std::back_inserter(requests));
  }
  h.lane.write(requests);
  REQUIRE(h.read_header().kind == LaneHeader::Kind::data);
  h.region.close();
  const Bytes reused(size, std::byte{0x5a});
  h.memory.write(reused);
  for (int i = 0;; ++i) {
    const Bytes data = h.lane.read(size);
    if (const auto error = h.read_answer()) {
      CHECK_ERROR(closed, "closed", error);
      CHECK(!has(as_text(data), as_text(reused).substr(0, 16)));
      break;
    }
    CHECK_SAME(data, h.before);
    REQUIRE((i < 99 && h.read_header().kind == LaneHeader::Kind::data));
  }
}

TEST_CASE("peers that stall mid-frame do not take all of a GPU's pinned buffers", "[tcp]") {
  constexpr std::uint64_t size = 1 << 20;
  Bed bed("tcp");
  const bool read = GENERATE(true, false);
  const IOEngine target = bed.engine(Bed::Role::target, {.gpu_staging_bytes = 8 * size});
  std::deque<HandLane> stalled;
  for (std::uint64_t id = 1; id <= 5; ++id) {
    HandLane& h = stalled.emplace_back(bed, target, size, Access::write, Kind::gpu);
    for (int i = 0; i < (read ? 40 : 1); ++i) {
      h.lane.write(h.request({.kind = read ? LaneHeader::Kind::read : LaneHeader::Kind::write}, 0,
                             size, id));
    }
    if (!read) h.lane.write(Bytes(size / 2));
  }
  const Pairing p(bed, {.bytes = 3 * size, .kinds = {{Kind::host, Kind::gpu}}},
                  bed.engine(Bed::Role::initiator), target);
  // Several rounds, so that some come after the others have stalled.
  for (int round = 0; round < 4; ++round) {
    REQUIRE_OK(finish((p.session.*(read ? &Session::read : &Session::write))(
        0, 0, 3 * size, {.deadline = Seconds(20)})));
  }
  CHECK_SAME(p.local[0].read(), p.remote[0].read());

  HandLane& last = stalled.back();
  if (read) {
    for (int i = 0; i < 40; ++i) {
      REQUIRE(last.read_header().kind == LaneHeader::Kind::data);
      CHECK_SAME(last.lane.read(size), last.before);
      CHECK_OK(last.read_answer());
    }
  } else {
    last.lane.write(Bytes(size / 2));
    CHECK_OK(last.read_answer());
    CHECK_SAME(last.memory.read(), Bytes(size));
  }
}

}  // namespace
}  // namespace railio::test
