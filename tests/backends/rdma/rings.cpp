// Channels and atomics, as simulated NICs see them.
#include <cstring>

#include "tests/support/channels.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

struct SimulatedChannel : Simulation {
  explicit SimulatedChannel(const char* nic, const Options& options = {}, std::size_t nics = 1)
      : Simulation(nic, 4096, options, 1, nics),
        j(p.initiator, p.target, {.ring_bytes = 64 << 10}) {
    world.run_for(Seconds(0.01));
    world.fabric().reset_traffic();
  }

  /// Keeps the ring as full as it can.
  void stream(
      std::size_t count, const std::function<void(std::size_t)>& before_each = [](auto) {}) {
    for (std::size_t sent = 0, received = 0; received < count; ++received) {
      while (sent < count &&
             j.near.send(random_bytes(64, sent), sent == received ? patience : Seconds(0)))
        ++sent;
      before_each(received);
      REQUIRE(compare(next_message(j.far).data(), random_bytes(64, received)) == "same");
    }
  }

  Joined j;
};

TEST_CASE("small messages share writes, with an immediate where the NIC has them", "[rdma]") {
  const char* nic = GENERATE("mlx5", "irdma");
  SimulatedChannel s(nic);
  for (int round = 0; round < 5; ++round) {
    const std::size_t count = fill(s.j.near, Bytes(64));
    for (std::size_t i = 0; i < count; ++i) next_message(s.j.far);
    s.world.run_for(Seconds(0.01));
  }
  const auto counts = s.world.fabric().counts();
  CHECK(counts.requests < 5 * 900 / 10);
  CHECK((counts.immediates > 0) == sim::profile(nic).immediates);
}

TEST_CASE("credit rides on messages that go the other way", "[rdma]") {
  SimulatedChannel s("mlx5");
  for (int i = 0; i < 50; ++i) {
    REQUIRE_OK(s.j.near.send(as_bytes("ping")));
    REQUIRE(next_text(s.j.far) == "ping");
    REQUIRE_OK(s.j.far.send(as_bytes("pong")));
    REQUIRE(next_text(s.j.near) == "pong");
  }
  CHECK(s.world.fabric().counts().immediates == 100);
  CHECK(s.world.fabric().counts().messages == 0);
  s.world.run_for(Seconds(60));
  CHECK(s.world.fabric().counts().messages <= 2);
}

TEST_CASE("a ring is behind a window if that is asked for, and the NIC has them", "[rdma]") {
  CapturedLog log;
  const char* nic = GENERATE("mlx5", "bnxt_re");
  const bool asked = GENERATE(false, true);
  SimulatedChannel s(nic, {.log_level = LogLevel::warning, .ring_windows = asked});
  s.stream(100);
  const bool has_them = sim::profile(nic).windows;
  CHECK((s.world.fabric().counts().writes_through_windows > 0) == (asked && has_them));
  CHECK(log.lines_with("no memory window") == (asked && !has_them ? 2 : 0));
}

TEST_CASE("a channel's counts wrap, while its rails fail in turn", "[wrap]") {
  const char* nic = GENERATE("mlx5", "bnxt_re", "ionic", "irdma", "infiniband", "minimal");
  constexpr std::size_t half = 512 << 10;
  // A position has 32 bits in a header, and fewer as credit.
  constexpr std::size_t laps = (std::uint64_t{1} << 32U) / (2 * half) + 50;
  Simulation s(nic, 4096, {.backends = {"rdma"}, .log_level = LogLevel::off}, 1, 2);
  const Joined j(s.p.initiator, s.p.target, {.ring_bytes = 2 * half, .max_message = half});
  const Bytes pattern = random_bytes(half + laps, 1);
  for (std::size_t lap = 0; lap < laps; ++lap) {
    // Just before the credit wraps, and the headers.
    if (lap == laps / 2 - 27) s.world.fabric().set_link({0, 0}, sim::Fabric::Link::acks_lost);
    if (lap == laps / 2 + 50) s.world.fabric().set_link({0, 0}, sim::Fabric::Link::up);
    if (lap == laps - 1000) s.world.run_for(Seconds(15));
    if (lap == laps - 52) s.world.fabric().set_link({0, 1}, sim::Fabric::Link::port_down);
    // Past its middle, the ring has no room for this, and so half of each lap is a gap.
    Reservation first = must(j.near.reserve(half, patience));
    std::memcpy(first.data().data(), &lap, sizeof lap);
    REQUIRE_OK(first.commit(sizeof lap));
    REQUIRE_OK(j.near.send(ByteView(pattern).subspan(lap, half), patience));
    REQUIRE(std::ranges::equal(next_message(j.far).data(), std::as_bytes(std::span(&lap, 1))));
    const Message second = next_message(j.far);
    REQUIRE((second.data().size() == half &&
             std::memcmp(second.data().data(), &pattern[lap], half) == 0));
  }
  CHECK(s.p.initiator.stats().channel_moves > 0);
}

TEST_CASE("a channel goes to the other rail, then to TCP, and back", "[rdma]") {
  SimulatedChannel s("mlx5", {.log_level = LogLevel::off}, 2);
  const auto link = GENERATE(sim::Fabric::Link::port_down, sim::Fabric::Link::black_hole,
                             sim::Fabric::Link::acks_lost);
  for (std::size_t nic = 0; nic < 2; ++nic) {
    s.stream(3000, [&](std::size_t number) {
      if (number == 1000) s.world.fabric().set_link({0, nic}, link);
    });
    s.world.run_for(Seconds(10));
    CHECK(s.j.near.backend() == (nic == 0 ? "rdma" : "tcp"));
  }
  s.world.fabric().set_link({0, 1}, sim::Fabric::Link::up);
  s.world.run_for(Seconds(15));
  s.stream(1000);
  CHECK((s.j.near.backend() == "rdma" && s.j.far.backend() == "rdma"));
}

TEST_CASE("a channel that no lane can carry ends in an error, and not in a hang", "[rdma]") {
  SimulatedChannel s("mlx5", {.backends = {"rdma"}, .log_level = LogLevel::off});
  s.world.fabric().set_link({0, 0}, sim::Fabric::Link::black_hole);
  REQUIRE_OK(s.j.near.send(as_bytes("lost")));
  CHECK_ERROR(device, "no lane has carried it", s.j.near.close());
  CHECK_ERROR(device, "no lane has carried it", s.j.far.recv());
}

TEST_CASE("a ring that cannot be pinned takes the channel to TCP, if that is allowed", "[rdma]") {
  const bool fallback = GENERATE(true, false);
  Simulation s("mlx5", 4096, {.fallback = fallback, .log_level = LogLevel::off});
  const Listener listener = must(s.p.target.listen("tokens"));
  s.world.fabric().fail("reg_mr", ENOMEM, 0, 100);
  const auto channel = s.p.peer.channel("tokens");
  if (fallback) {
    CHECK((must(channel).backend() == "tcp" && s.initiator.stats().fallbacks == 1));
  } else {
    CHECK_ERROR(exhausted, "ibv_reg_mr", channel);
  }
}

TEST_CASE("an open channel whose own lanes keep failing falls back, says so, and returns",
          "[rdma]") {
  SimulatedChannel s("mlx5", {.log_level = LogLevel::off, .ring_windows = true});
  s.world.fabric().fail("deliver", IBV_WC_REM_OP_ERR);
  // Only a channel's lane has windows.
  s.world.fabric().fail("bind_mw", GENERATE(EIO, ENOMEM), 0, 1000);
  s.stream(100);
  CHECK((s.j.near.backend() == "tcp" && s.initiator.stats().fallbacks == 1));
  s.world.fabric().clear_failures();
  s.world.run_for(Seconds(61));
  s.stream(100);
  CHECK(s.j.near.backend() == "rdma");
}

TEST_CASE("the time in which a channel was quiet and well is no outage", "[rdma]") {
  SimulatedChannel s("mlx5", {.backends = {"rdma"}, .log_level = LogLevel::off});
  for (const double outage : {45, 1}) {
    s.world.fabric().set_link({0, 0}, sim::Fabric::Link::port_down);
    s.world.run_for(Seconds(outage));
    s.world.fabric().set_link({0, 0}, sim::Fabric::Link::up);
    s.world.run_for(Seconds(20));
  }
  s.stream(100);
}

TEST_CASE("a region with a NIC's atomics is served by that NIC alone", "[rdma]") {
  const char* nic = GENERATE("mlx5", "ionic", "minimal");
  Simulation s(nic, 1 << 20, {.log_level = LogLevel::off}, 1, 2);
  const Region region = s.p.remote[0].register_with(s.p.target, {.nic_atomics = true});
  const bool on_nic = sim::profile(nic).takes_atomic_flag;
  CHECK(region.nic_atomics() == on_nic);
  const Session session = must(
      s.initiator.session(s.p.local_regions[0], must(s.initiator.attach(region.descriptor()))));
  REQUIRE_OK(finish(session.write(0, 0, 1 << 20)));
  REQUIRE_OK(must(session.fetch_add(0, 1)).wait());
  CHECK(s.world.fabric().counts().atomics == (on_nic ? 1 : 0));
  CHECK_THAT(session.explain(),
             ContainsText(on_nic ? "over sim0, sim1 to sim0" : "over sim0, sim1"));
  CHECK(has(session.explain(), " to ") == on_nic);
}

TEST_CASE("a pause that would be a stall does not fail a NIC's atomic", "[rdma]") {
  Simulation s("mlx5", 4096);
  const Region region = s.p.remote[0].register_with(s.p.target, {.nic_atomics = true});
  const Session session = must(
      s.initiator.session(s.p.local_regions[0], must(s.initiator.attach(region.descriptor()))));
  s.world.run_for(Seconds(0.01));
  s.world.fabric().hold(true);
  const Atomic atomic = must(session.fetch_add(0, 1));
  s.world.run_for(Seconds(0.5));
  s.world.fabric().hold(false);
  CHECK_OK(atomic.wait());
}

TEST_CASE("an atomic whose answer is lost is not repeated, and says so", "[rdma]") {
  std::array<std::uint64_t, 1> word{};
  Simulation s("mlx5", 4096, {.log_level = LogLevel::off}, 1, 2);
  const bool on_nic = GENERATE(true, false);
  const Region region = must(s.p.target.register_memory(word, {.nic_atomics = on_nic}));
  const Session session = must(
      s.initiator.session(s.p.local_regions[0], must(s.initiator.attach(region.descriptor()))));
  const Atomic atomic = must(session.fetch_add(0, 1, {.deadline = Seconds(5)}));
  if (on_nic) {
    for (std::size_t nic = 0; nic < 2; ++nic)
      s.world.fabric().set_link({0, nic}, sim::Fabric::Link::acks_lost);
    CHECK_ERROR(device, "outcome is unknown", atomic.wait());
    for (std::size_t nic = 0; nic < 2; ++nic)
      s.world.fabric().set_link({0, nic}, sim::Fabric::Link::up);
  } else {
    s.world.freeze(s.p.target, true);
    CHECK_ERROR(peer_lost, "outcome is unknown", atomic.wait());
    s.world.freeze(s.p.target, false);
  }
  s.world.run_for(Seconds(20));
  CHECK(word[0] == 1);
}

}  // namespace
}  // namespace railio::test
