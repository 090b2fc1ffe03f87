// Leases, on every bed.
#include "tests/backends/gpu/application.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

constexpr std::size_t mib = 1 << 20;

bool holds_no_lease(const Pairing& p) {
  return eventually(
      [&] { return p.target.stats().leases == 0 && p.initiator.stats().claims == 0; });
}

TEST_CASE("a lease ends well at its notification, which follows all earlier transfers",
          "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4 * mib});
  const bool read = GENERATE(false, true);
  const auto call = read ? &Session::read : &Session::write;
  const Lease lease = must(p.target.lease());
  std::vector<Transfer> layers;
  // The last is so small that it would overtake the others.
  for (const auto& [offset, size] :
       {std::pair(0UL, 2 * mib), std::pair(2 * mib, mib), std::pair(3 * mib, 8UL)}) {
    How how{.lease = lease.token()};
    if (size == 8) how.notify = as_bytes("last");
    layers.push_back(must((p.session.*call)(offset, offset, size, how)));
    p.model(read, 0, offset, offset, size);
  }
  const std::vector<Notification> notes = must(lease.wait(patience));
  CHECK(p.difference() == "same");
  REQUIRE(notes.size() == 1);
  CHECK((as_text(notes[0].payload) == "last" && notes[0].sender == "initiator" &&
         p.target.poll().empty()));
  CHECK_OK(wait_all(layers, patience));
  CHECK_ERROR(revoked, "", finish(p.session.write(3 * mib, 0, 64, {.lease = lease.token()})));
  CHECK((p.difference() == "same" && holds_no_lease(p)));
}

TEST_CASE("an unknown token moves nothing, and a lease opened later cannot look complete",
          "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  CHECK_ERROR(revoked, "unknown", finish(p.session.write(0, 0, mib, {.lease = "request-7"})));
  CHECK_ERROR(revoked, "", finish(p.session.read(0, 0, mib, {.lease = "request-8"})));
  const Lease lease = must(p.target.lease({.token = "request-7"}));
  CHECK_ERROR(revoked, "", finish(p.peer.notify({}, "request-7")));
  CHECK_ERROR(revoked, "", lease.wait(patience));
  CHECK((p.difference() == "same" && holds_no_lease(p)));
}

TEST_CASE("a leased region refuses a transfer that names no lease", "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  const Region pool = p.remote[0].register_with(p.target, {.name = "pool", .leased = true});
  const Session session =
      must(p.initiator.session(p.local_regions[0], must(p.peer.region("pool"))));
  CHECK_ERROR(denied, "only under a lease", session.write(0, 0, 8));
  CHECK_ERROR(denied, "only under a lease", session.read(0, 0, 8));
  const Lease lease = must(p.target.lease());
  CHECK_OK(finish(session.write(0, 0, 8, {.lease = lease.token()})));
}

TEST_CASE("a lease counts notifications, by its own count or by its holders'", "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  const Pairing second(bed, {}, bed.engine(Bed::Role::initiator), bed.engine(Bed::Role::target));
  const Peer other = must(second.initiator.connect(p.target.endpoint(), patience));
  const bool holders_count = GENERATE(false, true);
  const auto stated = holders_count ? std::optional(3U) : std::nullopt;
  const Lease lease =
      must(p.target.lease({.expect = holders_count ? std::nullopt : std::optional(3U)}));
  const How how{.notify = as_bytes("a"), .lease = lease.token(), .expect = stated};
  // One holder's second transfer comes after its first notification, and claims the lease anew.
  REQUIRE_OK(
      wait_all({must(p.session.write(0, 0, mib / 2, how)), must(p.session.write(0, 0, mib, how))},
               patience));
  CHECK_ERROR(timeout, "", lease.wait(Seconds(0)));
  SECTION("the last ends it") {
    REQUIRE_OK(finish(other.notify(as_bytes("b"), lease.token())));
    const auto notes = must(lease.wait(patience));
    CHECK((notes.size() == 3 && as_text(notes.back().payload) == "b"));
  }
  SECTION("a holder that counts otherwise fails it") {
    CHECK_ERROR(invalid_argument, "expects", finish(other.notify({}, lease.token(), {}, 4)));
    CHECK_ERROR(invalid_argument, "expects", lease.wait(patience));
  }
}

TEST_CASE("whatever fails under a lease ends it badly", "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  const Lease lease = must(p.target.lease({.tag = 5}));
  const How how{.lease = lease.token()};
  REQUIRE_OK(finish(p.session.write(0, 0, 64, how)));
  SECTION("a transfer that is refused at the call") {
    CHECK(!p.session.write(0, mib, 64, how));
    CHECK_ERROR(revoked, "",
                finish(p.session.write(0, 0, 64, {.notify = ByteView(), .lease = lease.token()})));
    CHECK_ERROR(invalid_argument, "'initiator' failed under the lease", lease.wait(patience));
  }
  SECTION("a notification of an error") {
    CHECK_OK(
        finish(p.peer.notify({}, lease.token(), Error{ErrorCode::cancelled, "the user left"})));
    CHECK_ERROR(cancelled, "the user left", lease.wait(patience));
  }
  SECTION("a holder that goes") {
    p.initiator.close();
    CHECK_ERROR(peer_lost, "'initiator'", lease.wait(patience));
  }
  SECTION("its expiry") {
    REQUIRE_OK(lease.renew(Seconds(0.001)));
    CHECK_ERROR(deadline, "expired", lease.wait(patience));
    CHECK_ERROR(revoked, "", lease.renew(Seconds(1)));
  }
  const auto finished = std::get<Finished>(await_events(p.target, 1).at(0));
  CHECK((finished.tag == 5 && finished.error && holds_no_lease(p)));
}

TEST_CASE("a lease of a closed engine cannot be renewed", "[conformance]") {
  Bed bed;
  const IOEngine engine = bed.engine(Bed::Role::target);
  const Lease lease = must(engine.lease());
  engine.close();
  CHECK_ERROR(closed, "", lease.renew(Seconds(1)));
}

TEST_CASE("a holder renews leases, and hears of those that have ended", "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  const Lease lease = must(p.target.lease({.ttl = forever}));
  CHECK_OK(finish(p.peer.renew({lease.token()}, forever)));
  CHECK_ERROR(revoked, "1 of the 2", finish(p.peer.renew({"gone", lease.token()}, Seconds(0.001))));
  CHECK_ERROR(deadline, "expired", lease.wait(patience));
}

TEST_CASE("once revoke has returned, nothing lands, and other transfers go on", "[conformance]") {
  Bed bed;
  // On a busy machine, a late fence would turn `revoked` into `peer_lost`.
  Pairing p(bed, {.bytes = 2 * mib, .initiator = {.fence_timeout = patience}});
  const Bytes canary = random_bytes(mib, 77);
  for (int round = 0; round < 4; ++round) {
    std::optional<Lease> lease = must(p.target.lease());
    const std::string token = lease->token();
    std::vector<Transfer> transfers;
    transfers.reserve(8);
    for (int i = 0; i < 8; ++i)
      transfers.push_back(must(p.session.write(0, 0, mib, {.lease = token})));
    const Transfer unrelated = must(p.session.write(mib, mib, mib));
    if (round > 1) REQUIRE_OK(transfers[0].wait(patience));
    // Dropping the handle does the same.
    round % 2 == 0 ? lease->revoke() : lease.reset();
    p.remote[0].write(canary);
    CHECK_OK(unrelated.wait(patience));
    for (const Transfer& transfer : transfers) {
      if (const Status result = transfer.wait(patience); !result) CHECK_ERROR(revoked, "", result);
    }
    CHECK_SAME(ByteView(p.remote[0].read()).first(mib), canary);
  }
  CHECK(holds_no_lease(p));
}

TEST_CASE("revoke takes memory back from a holder that is frozen", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 2 * mib,
                  .initiator = {.workers = 0, .fence_timeout = patience},
                  .target = {.fence_timeout = std::chrono::milliseconds(50)}});
  const auto call = GENERATE(&Session::write, &Session::read);
  const Lease lease = must(p.target.lease());
  REQUIRE_OK(finish((p.session.*call)(0, 0, 8, {.lease = lease.token()})));
  // With no workers, the initiator stands still between its calls.
  const Transfer late = must((p.session.*call)(0, 0, mib, {.lease = lease.token()}));
  const Transfer unrelated = must(p.session.write(mib, mib, mib));
  lease.revoke();
  const Bytes canary = random_bytes(mib, 77);
  p.remote[0].write(canary);
  CHECK_ERROR(revoked, "", late.wait(patience));
  CHECK_OK(unrelated.wait(patience));
  CHECK_SAME(ByteView(p.remote[0].read()).first(mib), canary);
}

TEST_CASE("wrong leases are refused at the call", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.target = {.max_leases = 2}});
  const Lease named = must(p.target.lease({.token = "a"}));
  CHECK_ERROR(invalid_argument, "has not ended", p.target.lease({.token = "a"}));
  CHECK_ERROR(invalid_argument, "token", p.target.lease({.token = std::string(256, 'x')}));
  CHECK_ERROR(invalid_argument, "expects", p.target.lease({.expect = 0}));
  CHECK_ERROR(invalid_argument, "ttl", p.target.lease({.ttl = Seconds(0)}));
  CHECK_ERROR(invalid_argument, "token", p.session.write(0, 0, 8, {.lease = ""}));
  CHECK_ERROR(invalid_argument, "needs both notify and lease",
              p.session.write(0, 0, 8, {.expect = 2}));
  CHECK_ERROR(invalid_argument, "ttl", p.peer.renew({"a"}, Seconds(-1)));
  const Lease last = must(p.target.lease());
  CHECK_ERROR(exhausted, "max_leases", p.target.lease());
  p.target.close();
  CHECK_ERROR(closed, "", named.wait());
}

TEST_CASE("holders wait for the owner's GPU work, and nobody else does", "[gpu-conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 3 * mib, .kinds = {{Kind::gpu, Kind::gpu}}});
  const std::size_t size = GENERATE(100UL, 2 * mib);
  Application stream(bed);
  const auto release = stream.block();
  const Lease lease = must(p.target.lease({.after = stream.work(After::Kind::stream)}));
  const Transfer held =
      must(p.session.write(0, 0, size, {.notify = ByteView(), .lease = lease.token()}));
  for (int i = 0; i < 4; ++i) REQUIRE_OK(finish(p.session.write(2 * mib, 2 * mib, mib)));
  p.model(false, 0, 2 * mib, 2 * mib, mib);
  CHECK((!held.done() && p.difference() == "same"));
  release();
  REQUIRE_OK(lease.wait(patience));
  p.model(false, 0, 0, 0, size);
  CHECK(p.difference() == "same");
  CHECK_OK(held.wait(patience));
}

}  // namespace
}  // namespace railio::test
