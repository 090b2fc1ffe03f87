// Faults of the network, under transfers on Soft-RoCE and on TCP.
#include <thread>

#include "tests/support/channels.h"
#include "tests/vm/guest.h"

namespace railio::test {
namespace {

constexpr std::size_t pair_bytes = 8 << 20;

/// Writes and then reads all of the pair, with `fault` once the write is under way.
void move_through(Pairing& p, const std::function<void()>& fault) {
  std::vector<Transfer> transfers;
  transfers.reserve(6);
  for (int i = 0; i < 6; ++i)
    transfers.push_back(must(p.session.write(0, 0, pair_bytes, {.notify = ByteView()})));
  fault();
  transfers.push_back(must(p.session.write(0, 0, pair_bytes, {.notify = ByteView()})));
  REQUIRE_OK(wait_all(transfers, patience));
  p.model(false, 0, 0, 0, pair_bytes);
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
  CHECK(p.target.poll().size() == transfers.size());
  p.local[0].write(Bytes(pair_bytes));
  REQUIRE_OK(finish(p.session.read(0, 0, pair_bytes)));
  CHECK_SAME(p.local[0].read(), p.local_model[0]);
}

TEST_CASE("a rail that is cut or black-holed fails no transfer, and comes back", "[vm]") {
  Bed bed("rdma");
  Pairing p(bed, {.bytes = pair_bytes});
  settled(p.session);
  const auto [cut, mend] =
      GENERATE(std::pair("ip link set a0 down", "ip link set a0 up"),
               std::pair("tc qdisc add dev b0 root netem loss 100%", "tc qdisc del dev b0 root"));
  {
    std::optional<Change> change;
    move_through(p, [&, cut = cut, mend = mend] { change.emplace(cut, mend); });
    CHECK(p.initiator.stats().rails[0].errors > 0);
  }
  CHECK(eventually([&] { return has(p.session.explain(), "rxe_a0 to rxe_b0, rxe_a1"); }));
  const std::uint64_t before = p.initiator.stats().rails[0].bytes;
  REQUIRE_OK(finish(p.session.write(0, 0, pair_bytes)));
  CHECK(p.initiator.stats().rails[0].bytes > before);
}

TEST_CASE("a channel behind memory windows keeps its order when its rail is cut", "[vm]") {
  Bed bed("rdma");
  const Joined j(bed, {.ring_bytes = 64 << 10}, {.ring_windows = true});
  const auto stream = [&] {
    for (std::uint64_t i = 0; i < 100; i += 4) {
      for (std::uint64_t n = i; n < i + 4; ++n)
        REQUIRE_OK(j.near.send(random_bytes(5000, n), patience));
      for (std::uint64_t n = i; n < i + 4; ++n)
        CHECK_SAME(next_message(j.far).data(), random_bytes(5000, n));
    }
  };
  stream();
  const auto rails = j.dialler.stats().rails;
  const std::string link = rails[0].bytes > rails[1].bytes ? "b0" : "b1";
  const Change change("tc qdisc add dev " + link + " root netem loss 100%",
                      "tc qdisc del dev " + link + " root");
  stream();
  CHECK((j.near.backend() == "rdma" && j.dialler.stats().channel_moves > 0));
}

TEST_CASE("with both rails cut a session goes to TCP, and returns", "[vm]") {
  Bed bed("rdma");
  const Options both{.backends = {"rdma", "tcp"}};
  Pairing p(bed, {.bytes = pair_bytes, .initiator = both, .target = both});
  {
    std::optional<Change> change;
    move_through(p, [&] {
      change.emplace("ip link set a0 down; ip link set a1 down",
                     "ip link set a0 up; ip link set a1 up");
    });
    CHECK(p.session.backend() == "tcp");
  }
  CHECK(eventually([&] { return p.session.backend() == "rdma"; }));
  await_rails();
}

TEST_CASE("one packet in a hundred is lost", "[vm]") {
  Bed bed(GENERATE("rdma", "tcp"));
  Pairing p(bed, {.bytes = 2 << 20});
  const Change lossy(
      "for link in lo a0 b0 a1 b1; do tc qdisc add dev $link root netem loss 1%; done",
      "for link in lo a0 b0 a1 b1; do tc qdisc del dev $link root; done");
  for (int round = 0; round < 2; ++round) {
    p.local[0].write(p.local_model[0] = random_bytes(2 << 20, 100 + round));
    check_both_ways(p);
  }
}

TEST_CASE("with TCP gone for good, the control connection runs over a lane", "[vm]") {
  Bed bed("rdma");
  const Options brief{.peer_timeout = Seconds(4)};
  Pairing p(bed, {.initiator = brief, .target = brief});
  settled(p.session);
  const Change black_hole("tc qdisc add dev lo root netem loss 100%", "tc qdisc del dev lo root");
  // It is too long for a marker, and so takes the control connection.
  const Bytes payload = random_bytes(20'000, 1);
  REQUIRE_OK(finish(p.session.write(0, 0, 8, {.notify = payload})));
  CHECK(std::get<Notification>(p.target.poll().at(0)).payload == payload);
  check_both_ways(p);
  CHECK(p.initiator.stats().peers_lost + p.target.stats().peers_lost == 0);
}

TEST_CASE("a network that carries no TCP for some seconds fails no transfer", "[vm]") {
  Bed bed("tcp");
  Pairing p(bed, {.bytes = pair_bytes});
  move_through(p, [] {
    const Change black_hole("tc qdisc add dev lo root netem loss 100%", "tc qdisc del dev lo root");
    std::this_thread::sleep_for(std::chrono::seconds(3));
  });
}

TEST_CASE("a device that is deleted under a transfer, and added again", "[vm]") {
  Bed bed("rdma");
  Pairing p(bed, {.bytes = pair_bytes});
  settled(p.session);
  {
    std::optional<Change> change;
    // Soft-RoCE waits for its users to close it, so the command ends only when the engine has.
    move_through(p, [&] {
      change.emplace("timeout 60 rdma link delete rxe_b1",
                     "rdma link add rxe_b1 type rxe netdev b1");
    });
    CHECK(!has(p.session.explain(), "rxe_a1 to rxe_b1,"));
  }
  const std::uint64_t before = p.initiator.stats().rails[1].bytes;
  CHECK(eventually([&] {
    check_both_ways(p);
    return p.initiator.stats().rails[1].bytes > before;
  }));
  CHECK(p.target.stats().rails.size() == 2);
}

TEST_CASE("a port that is down at the start is used once it is up", "[vm]") {
  Bed bed("rdma");
  std::optional<Change> down(std::in_place, "ip link set a0 down; ip link set a1 down",
                             "ip link set a0 up; ip link set a1 up");
  const std::vector<std::string> all;
  Pairing p(bed,
            {.initiator = {.backends = {"rdma", "tcp"}, .nics = all, .exclude_nics = {"rxe_b*"}},
             .target = {.backends = {"rdma", "tcp"}, .nics = all, .exclude_nics = {"rxe_a*"}}});
  CHECK(p.session.backend() == "tcp");
  down.reset();
  CHECK(eventually([&] { return has(p.session.explain(), "4 lanes over rxe"); }));
  check_both_ways(p);
  await_rails();
}

}  // namespace
}  // namespace railio::test
