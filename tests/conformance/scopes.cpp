// What a lease lets its holders touch, on every bed.
#include "tests/support/bed.h"

namespace railio::test {
namespace {

constexpr std::uint64_t kv_page = 4096;
using Indices = std::vector<std::uint64_t>;

Pairing::Shape two_layers() {
  return {.bytes = 64 * kv_page, .kinds = {2, {usual_kind(), usual_kind()}}};
}

TEST_CASE("a lease's pages can be moved in any way that stays within them", "[conformance]") {
  Bed bed;
  Pairing p(bed, two_layers());
  const Indices lent{9, 3, 4, 40};
  const Lease lease =
      must(p.target.lease({.scope = Scope{p.target_regions, Pages{lent, kv_page}}}));
  const How how{.lease = lease.token()};
  REQUIRE_OK(finish(p.session.write_pages({Indices{0, 1}, kv_page}, {Indices{40, 9}, kv_page},
                                          kv_page, 1, {}, how)));
  // Across two pages that touch.
  REQUIRE_OK(finish(p.session.read(0, 3 * kv_page + 1, 2 * kv_page - 1, how)));
  for (const std::size_t pair : {0, 1}) {
    p.model(false, pair, 0, 40 * kv_page, kv_page);
    p.model(false, pair, kv_page, 9 * kv_page, kv_page);
    p.model(true, pair, 0, 3 * kv_page + 1, 2 * kv_page - 1);
  }
  REQUIRE_OK(finish(p.peer.notify({}, lease.token())));
  CHECK_OK(lease.wait(patience));
  CHECK(p.difference() == "same");
}

TEST_CASE("a transfer that leaves the scope is denied, and changes no byte", "[conformance]") {
  Bed bed;
  const Pairing p(bed, two_layers());
  const Indices lent{2, 5};
  // Of each page of the first region, two rows of 100 bytes; and all of the second.
  const Scope rows{{p.target_regions[0]}, Pages{lent, kv_page, 0, 1000}, 100, 2};
  const bool has_second = GENERATE(false, true);
  const Lease lease = must(p.target.lease(
      {.scope = has_second ? Scopes{rows, Scope{{p.target_regions[1]}}} : Scopes(rows)}));
  const How how{.notify = ByteView(), .lease = lease.token()};
  const auto call = GENERATE(&Session::write, &Session::read);
  const auto [offset, size] =
      has_second ? GENERATE(std::pair(2 * kv_page - 1, 2), std::pair(5 * kv_page + 1000, 101),
                            std::pair(3 * kv_page, 1))
                 : std::pair(2 * kv_page, 100);
  CHECK_ERROR(denied, has_second ? "'kv.0' are not all within the lease's scope" : "'kv.1'",
              finish((p.session.*call)(0, offset, size, how)));
  CHECK_ERROR(denied, "scope", lease.wait(patience));
  CHECK(p.difference() == "same");
}

TEST_CASE("an empty list of scopes covers nothing", "[conformance]") {
  Bed bed;
  const Pairing p(bed);
  const Lease lease = must(p.target.lease({.scope = std::vector<Scope>()}));
  CHECK_ERROR(denied, "scope", finish(p.session.write(0, 0, 1, {.lease = lease.token()})));
  CHECK(p.difference() == "same");
}

TEST_CASE("atomics keep to a lease's scope and access", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.kinds = {{Kind::host, Kind::host}}});
  const Indices first{0};
  const Scope word{p.target_regions, Pages{first, 8}};
  const auto add = [&](std::uint64_t offset, const LeaseOptions& options) {
    const Lease lease = must(p.target.lease(options));
    return must(p.session.fetch_add(offset, 1, {.lease = lease.token()})).wait(patience);
  };
  CHECK_ERROR(denied, "scope", add(8, {.scope = word}));
  CHECK_ERROR(denied, "only reading", add(0, {.access = Access::read}));
  CHECK(p.difference() == "same");
  CHECK_OK(add(0, {.scope = word}));
}

TEST_CASE("a lease for reading takes no write", "[conformance]") {
  Bed bed;
  Pairing p(bed);
  const Lease lease = must(p.target.lease({.access = Access::read}));
  CHECK_OK(finish(p.session.read(0, 0, kv_page, {.lease = lease.token()})));
  p.model(true, 0, 0, 0, kv_page);
  CHECK_ERROR(denied, "only reading",
              finish(p.session.write(0, kv_page, kv_page, {.lease = lease.token()})));
  CHECK_ERROR(denied, "", lease.wait(patience));
  CHECK(p.difference() == "same");
}

TEST_CASE("a shared lease outlasts its holders' notifications and failures", "[conformance]") {
  Bed bed;
  Pairing p(bed);
  const Lease lease = must(p.target.lease({.shared = true}));
  const How how{.notify = as_bytes("read"), .lease = lease.token()};
  {
    const Pairing other(bed, {}, bed.engine(Bed::Role::initiator), bed.engine(Bed::Role::target));
    const RemoteRegion pool = must(other.initiator.attach(p.target_regions[0].descriptor()));
    CHECK_OK(finish(other.initiator.read(other.local_regions[0], 0, pool, 0, kv_page,
                                         {.lease = lease.token()})));
  }
  CHECK_ERROR(denied, "only reading", finish(p.session.write(0, 0, kv_page, how)));
  CHECK(!p.session.read(0, 1 << 30, kv_page, how));
  for (const std::uint64_t at : {0UL, kv_page}) {
    CHECK_OK(finish(p.session.read(at, at, kv_page, how)));
    p.model(true, 0, at, at, kv_page);
  }
  CHECK(as_text(std::get<Notification>(await_events(p.target, 2).at(1)).payload) == "read");
  CHECK(!lease.done());
  lease.revoke();
  CHECK_ERROR(revoked, "", finish(p.session.read(2 * kv_page, 0, kv_page, how)));
  CHECK(p.difference() == "same");
}

TEST_CASE("wrong scopes are refused at the call", "[conformance]") {
  Bed bed;
  const Pairing p(bed, two_layers());
  const auto lease = [&](const Scope& scope) { return p.target.lease({.scope = scope}); };
  const Indices beyond{64};
  CHECK_ERROR(invalid_argument, "out of range", lease({p.target_regions, Pages{beyond, kv_page}}));
  CHECK_ERROR(invalid_argument, "another engine", lease({p.local_regions}));
  CHECK_ERROR(invalid_argument, "size with pages", lease({p.target_regions, {}, kv_page}));
  const Indices many(limits::scope_pages + 1);
  CHECK_ERROR(exhausted, "at most", lease({p.target_regions, Pages{many, kv_page}}));
  CHECK_ERROR(invalid_argument, "access", p.target.lease({.access = Access::local}));
}

TEST_CASE("a token serves one lease, whoever made it", "[conformance]") {
  Bed bed;
  const IOEngine engine = bed.engine(Bed::Role::target);
  const std::string token = must(engine.lease({.token = GENERATE("", "request-7")})).token();
  CHECK_ERROR(invalid_argument, "has been used", engine.lease({.token = token}));
  // One that was refused has not been used.
  CHECK(!engine.lease({.token = "request-8", .ttl = Seconds(0)}));
  CHECK_OK(engine.lease({.token = "request-8"}));
}

}  // namespace
}  // namespace railio::test
