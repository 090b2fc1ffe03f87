// What closing and dropping do, to regions, peers and engines.
#include <thread>

#include "tests/support/bed.h"

namespace railio::test {
namespace {

using Role = Bed::Role;
const std::vector two_pairs(2, std::pair(Kind::host, Kind::host));
/// Long enough that a slow machine is never taken for a frozen peer.
const Options patient{.fence_timeout = patience};

bool ended_well_or(const Transfer& transfer, std::string_view code) {
  const std::string outcome = describe(transfer.wait(patience));
  INFO(outcome);
  CHECK((outcome == "ok" || outcome.starts_with(code)));
  return outcome == "ok";
}

TEST_CASE("a region's name, size, rights and info reach the peer", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 100});
  const Region region = p.remote[0].register_with(
      p.target, {.name = "table", .access = Access::read, .info = as_bytes("7x9")});
  const Peer::Regions all = must(p.peer.regions_async().wait(patience));
  REQUIRE(all.size() == 2);
  for (const RemoteRegion& remote :
       {all.at("table"), must(p.initiator.attach(region.descriptor()))}) {
    CHECK(
        (remote.name() == "table" && remote.size() == 100 && remote.on_gpu() == setting().on_gpu));
    CHECK((remote.access() == Access::read && as_text(remote.info()) == "7x9"));
    CHECK((remote.peer().name() == "target" && remote.peer().id() == p.target.id()));
  }
}

TEST_CASE("a closed region is refused at the call, and the others go on", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .kinds = two_pairs, .initiator = patient, .target = patient});
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[0], 0, p.remote_regions[0], 0, 0)));
  const Bytes descriptor = p.target_regions[0].descriptor();
  const bool owner = GENERATE(true, false);
  (owner ? p.target_regions : p.local_regions)[0].close();

  CHECK(!p.session.alive());
  CHECK_ERROR(closed, "kv.0'", p.session.write(0, 0, 8));
  CHECK_ERROR(closed, "kv.0'", p.initiator.write(p.local_regions[0], 0, p.remote_regions[0], 0, 8));
  CHECK_ERROR(closed, "kv.0'", p.initiator.session(p.local_regions, p.remote_regions));
  if (owner) {
    CHECK_ERROR(closed, "is closed", p.initiator.attach(descriptor));
    CHECK_ERROR(not_found, "'kv.0'", p.peer.region("kv.0"));
    // The name is free again, and the old keys are not taken for the new region's.
    const Buffer fresh = bed.buffer(32);
    const Region region = fresh.register_with(p.target, {"kv.0"});
    REQUIRE_OK(
        finish(p.initiator.write(p.local_regions[0], 0, must(p.peer.region("kv.0")), 0, 32)));
    CHECK_SAME(fresh.read(), ByteView(p.local_model[0]).first(32));
  }
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[1], 0, p.remote_regions[1], 0, 4096)));
  p.model(false, 1, 0, 0, 4096);
  CHECK(p.difference() == "same");
}

TEST_CASE("once close has returned, nothing touches the region", "[conformance]") {
  constexpr std::uint64_t size = 2 << 20;
  Bed bed;
  Pairing p(bed, {.bytes = 4 * size, .initiator = patient, .target = patient});
  const bool read = GENERATE(true, false);
  const bool owner = GENERATE(true, false);
  CAPTURE(read, owner);
  std::vector<Transfer> transfers;
  for (std::uint64_t at = 0; at < 4 * size; at += size) {
    transfers.push_back(must(read ? p.session.read(at, at, size) : p.session.write(at, at, size)));
  }
  REQUIRE(eventually([&] { return p.initiator.stats().rails.front().chunks > 0; }));
  (owner ? p.target_regions : p.local_regions)[0].close();
  const Buffer& taken_back = (owner ? p.remote : p.local)[0];
  const Bytes canary(4 * size, std::byte{0x5a});
  taken_back.write(canary);

  const bool closed_the_source = read == owner;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    if (!ended_well_or(transfers[i], "closed") || !closed_the_source) continue;
    // One that succeeded has the bytes from before the close.
    CHECK_SAME(ByteView((read ? p.local : p.remote)[0].read()).subspan(i * size, size),
               ByteView((read ? p.remote_model : p.local_model)[0]).subspan(i * size, size));
  }
  CHECK_SAME(taken_back.read(), canary);
  CHECK(p.peer.alive());
}

TEST_CASE("close takes memory back from a peer that is frozen", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.kinds = two_pairs,
                  .initiator = {.workers = 0, .fence_timeout = patience},
                  .target = {.fence_timeout = std::chrono::milliseconds(50)}});
  // With no workers, the initiator stands still between its calls.
  const Transfer late = must(p.session.batch_write(0, 0, 1 << 20, 0));
  p.target_regions[0].close();
  CHECK_ERROR(closed, "", late.wait(patience));
  CHECK(p.difference() == "same");
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[1], 0, p.remote_regions[1], 0, 4096)));
}

TEST_CASE("sessions and transfers keep a region open, and then it closes", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.initiator = {.workers = 0}});
  // A file has no owner to watch.
  const Buffer buffer = bed.buffer(1 << 20, setting().in_files ? Kind::host : usual_kind());
  auto owner = std::make_shared<int>();
  const std::weak_ptr watch = owner;
  std::optional region = buffer.register_with(p.initiator, {.owner = std::move(owner)});

  SECTION("a session") {
    std::optional session = must(p.initiator.session(*region, p.remote_regions));
    region.reset();
    REQUIRE_OK(finish(session->write(0, 0, 1 << 20)));
    CHECK(!watch.expired());
    session.reset();
    CHECK(watch.expired());
  }
  SECTION("a transfer, but not the cached session under it") {
    const auto transfer = p.initiator.write(*region, 0, p.remote_regions[0], 0, 1 << 20);
    region.reset();
    CHECK(!watch.expired());
    REQUIRE_OK(finish(transfer));
    CHECK(eventually([&] { return !p.initiator.step() && watch.expired(); }));
  }
  CHECK_SAME(p.remote[0].read(), buffer.read());
}

TEST_CASE("a wait that runs out leaves the work going", "[conformance]") {
  Bed bed;
  const IOEngine a = bed.engine(Role::initiator, {.connect_timeout = patience});
  const IOEngine b = bed.engine(Role::target, {.workers = 0, .connect_timeout = patience});
  std::optional<std::jthread> driver(std::in_place, [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) b.poll(std::chrono::milliseconds(5));
  });
  Pairing p(bed, {.bytes = 4096}, a, b);
  driver.reset();

  const std::vector transfers = {must(p.session.write(0, 0, 4096))};
  CHECK_ERROR(timeout, "goes on", transfers[0].wait(std::chrono::milliseconds(20)));
  CHECK_ERROR(timeout, "1 of 1", wait_all(transfers, Seconds(0)));
  CHECK((!transfers[0].done() && !transfers[0].error()));
  REQUIRE(eventually([&] { return !b.step() && transfers[0].done(); }));
  CHECK_OK(transfers[0].wait(Seconds(0)));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);

  // A stop that the peer never confirms leaves the remote outcome unknown.
  CHECK_ERROR(peer_lost, "no fence",
              finish(p.session.write(0, 0, 8, {.deadline = std::chrono::milliseconds(500)})));
  CHECK(p.peer.alive());
}

TEST_CASE("wait_all gives the first error only once all are final", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.initiator = {.workers = 0}});
  const std::vector transfers = {must(p.session.write(0, 0, 8)),
                                 must(p.session.write(0, 0, 1 << 20))};
  transfers[0].cancel();
  CHECK_ERROR(cancelled, "", wait_all(transfers, patience));
  CHECK(transfers[1].done());
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
  CHECK_OK(wait_all({}));
}

TEST_CASE("a closed peer can be connected again", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.initiator = patient});
  CHECK(must(p.initiator.connect(p.target.endpoint())) == p.peer);
  const Transfer transfer = must(p.session.write(0, 0, 1 << 20));
  p.peer.close();
  CHECK(transfer.done());
  ended_well_or(transfer, "closed");
  CHECK((!p.peer.alive() && !p.session.alive()));
  CHECK_ERROR(closed, "'target'", p.session.write(0, 0, 8));
  CHECK_ERROR(closed, "'target'", p.peer.regions());
  REQUIRE(eventually([&] { return p.target.stats().peers + p.target.stats().lanes == 0; }));
  CHECK((p.target.poll().empty() && p.initiator.poll().empty()));

  const RemoteRegion again = must(p.initiator.attach(p.target_regions[0].descriptor()));
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[0], 0, again, 0, 1 << 20)));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

TEST_CASE("a target that closes on a notification still confirms the transfer", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 64, .initiator = patient, .target = patient});
  const auto transfer = p.session.write(0, 0, 64, {.notify = as_bytes("bye")});
  await_events(p.target, 1);
  p.target.close();
  CHECK_OK(finish(transfer));
  const auto lost = std::get<PeerLost>(await_events(p.initiator, 1).at(0));
  CHECK((lost.name == "target" && lost.id == p.target.id()));
  CHECK_ERROR(peer_lost, "'target'", p.peer.notify());
}

TEST_CASE("a restarted peer is not taken for the old one", "[conformance]") {
  Bed bed;
  const IOEngine a = bed.engine(Role::initiator);
  const IOEngine old = bed.engine(Role::target);
  const Buffer buffer = bed.buffer(64);
  const Bytes descriptor = buffer.register_with(old).descriptor();
  // Its closed connection lingers on the port.
  must(a.connect(old.endpoint()));
  old.close();
  await_events(a, 1);
  const IOEngine restarted = bed.engine(Role::target, {.port = old.port()});
  const Region region = buffer.register_with(restarted);
  CHECK_ERROR(stale, "restart", a.attach(descriptor));
  CHECK_ERROR(stale, "restart", a.connect(old.endpoint()));
  CHECK_OK(a.attach(region.descriptor()));
}

TEST_CASE("close gives everything back, and handles outlive it safely", "[conformance]") {
  Bed bed;
  // Libraries may keep something from their first use.
  Pairing(bed, {.bytes = 64}).session.alive();
  std::size_t descriptors = open_descriptors();
  const std::size_t threads = running_threads();
  const Pairing p(bed, {.initiator = {.workers = 2, .fence_timeout = patience}});
  // The two buffers keep their files, so that they can be registered again.
  descriptors += setting().allocated || setting().in_files ? 2 : 0;
  const Transfer transfer = must(p.session.write(0, 0, 1 << 20));
  std::jthread poller([&] { p.initiator.poll(forever); });
  std::jthread other_closer([&] { p.initiator.close(); });
  p.initiator.close();
  CHECK(transfer.done());
  p.target.close();
  poller.join();
  other_closer.join();
  CHECK(open_descriptors() == descriptors);
  CHECK(eventually([&] { return running_threads() <= threads; }));

  transfer.cancel();
  CHECK_ERROR(closed, "", p.session.write(0, 0, 8));
  CHECK_ERROR(closed, "", p.peer.region("kv.0"));
  CHECK_ERROR(closed, "'initiator'", p.initiator.connect(p.target.endpoint()));
  CHECK_ERROR(closed, "'initiator'", p.initiator.register_address(&descriptors, 8));
  CHECK_ERROR(closed, "'initiator'",
              p.initiator.write(p.local_regions[0], 0, p.remote_regions[0], 0, 8));
  CHECK((p.initiator.fileno() == -1 && !p.initiator.step() && p.initiator.stats().lanes == 0));
}

TEST_CASE("dropping a region waits for it, though the engine is closing it", "[conformance]") {
  Bed bed;
  // The initiator stands still, so the close takes all of fence_timeout.
  const Pairing p(
      bed, {.bytes = 64, .initiator = {.workers = 0}, .target = {.fence_timeout = Seconds(0.3)}});
  auto owner = std::make_shared<int>();
  const std::weak_ptr watch = owner;
  std::optional region =
      p.remote[0].register_with(p.target, {.name = "dropped", .owner = std::move(owner)});
  must(p.peer.region("dropped"));
  const std::jthread closer([&] { p.target.close(); });
  REQUIRE(eventually([&] { return p.target.stats().regions == 0; }));
  region.reset();
  CHECK(watch.expired());
}

}  // namespace
}  // namespace railio::test
