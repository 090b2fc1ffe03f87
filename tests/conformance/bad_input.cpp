// Bad input gets a typed error that names the cause. No byte moves, and the engine keeps working.
#include <sys/mman.h>

#include <cmath>

#include "tests/support/bed.h"

namespace railio::test {
namespace {

using Role = Bed::Role;
constexpr std::uint64_t huge = ~std::uint64_t{0};

void check_unharmed(Pairing& p) {
  CHECK(p.difference() == "same");
  CHECK(p.target.poll().empty());
  REQUIRE_OK(finish(p.session.batch_write(0, 8, 16, 0)));
  p.model(false, 0, 0, 8, 16);
  CHECK(p.difference() == "same");
}

TEST_CASE("pieces that do not fit are refused at the call", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .kinds = {2, {Kind::host, Kind::host}}});
  const Session& s = p.session;
  const How how{.notify = as_bytes("never")};
  CHECK_ERROR(invalid_argument, "local region 'own.kv.0' has 4096", s.write(1, 0, 4096, how));
  CHECK_ERROR(invalid_argument, "remote region 'kv.0' has 4096", s.read(0, 4096, 1, how));
  CHECK_ERROR(invalid_argument, "overflows", s.write(huge, 0, 2));
  CHECK_ERROR(invalid_argument, "overflows", s.write(8, 8, huge - 3));
  CHECK_ERROR(invalid_argument, "piece 2", s.batch_write({0, 8, 4090}, {0, 8, 16}, {8, 8, 8}));
  CHECK_ERROR(invalid_argument, "differ in length", s.batch_write({0, 8}, {0}, {8, 8}));
  CHECK_ERROR(invalid_argument, "differ in length", s.batch_read({0}, {0}, {8}, {0, 1}));
  CHECK_ERROR(invalid_argument, "pairs[1] is 2", s.batch_write({0, 8}, {0, 8}, {8, 8}, {0, 2}));
  CHECK_ERROR(invalid_argument, "sizes[0] is negative (-8)", s.batch_write(0, 0, {-8}));

  const Pages two{{0, 1}, 1024};
  CHECK_ERROR(invalid_argument, "page index 4", s.write_pages(two, {{0, 4}, 1024}, 1024));
  CHECK_ERROR(invalid_argument, "overflows", s.write_pages(two, {{0, huge / 2}, 1024}, 8));
  CHECK_ERROR(invalid_argument, "out of range", s.read_pages(two, {{0, 1}, 1024, 0, 1024}, 8, 4));
  CHECK_ERROR(invalid_argument, "overflows", s.write_pages(two, two, 8, {huge / 2, 4}));
  CHECK_ERROR(invalid_argument, "total size",
              s.write_pages({{0}, 0, 0, 0}, {{0}, 0, 0, 0}, 8, huge / 2));
  CHECK_ERROR(invalid_argument, "differ in length", s.write_pages(two, {{0}, 1024}, 8));
  CHECK_ERROR(invalid_argument, "size has 3 values", s.write_pages(two, two, {8, 8, 8}));
  CHECK_ERROR(invalid_argument, "row_stride has 1",
              s.write_pages(two, {{0, 1}, 1024, 0, 8}, 8, {2, 2}));
  CHECK_ERROR(invalid_argument, "5 dimensions", s.write_pages(two, two, 8, {1, 1, 1, 1, 1}));
  CHECK_ERROR(invalid_argument, "regions[0] is 2", s.write_pages(two, two, 8, 1, 2));
  const std::vector<std::int16_t> padded = {0, -1};
  CHECK_ERROR(invalid_argument, "remote.indices[1] is negative",
              s.write_pages(two, {padded, 8}, 8));

  CHECK_ERROR(invalid_argument, "deadline", s.write(0, 0, 8, {.deadline = Seconds(-1)}));
  CHECK_ERROR(invalid_argument, "deadline", s.write(0, 0, 8, {.deadline = Seconds(std::nan(""))}));
  const Bytes too_long(limits::notification_bytes + 1);
  CHECK_ERROR(exhausted, "notification", s.write(0, 0, 8, {.notify = too_long}));
  CHECK(p.initiator.stats().transfers_submitted == 0);
  check_unharmed(p);
}

TEST_CASE("overlapping destinations are refused at the call, by name", "[conformance]") {
  Bed bed;
  Pairing p(bed);
  using List = std::vector<std::uint64_t>;
  CHECK_ERROR(
      invalid_argument,
      "piece 0 (bytes 0 to 100 of the remote region 'kv.0') overlaps the destination of piece 3",
      p.session.batch_write(List{0, 0, 0, 0}, List{0, 0, 500, 99}, List{100, 0, 8, 8}));
  const List twice{7, 2, 7};
  const List once{0, 1, 2};
  CHECK_ERROR(invalid_argument, "page 2, with index 7",
              p.session.read_pages({twice, 64}, {once, 64}, 64));
  CHECK_ERROR(invalid_argument, "a row of page",
              p.session.write_pages({once, 64}, {once, 64, 0, 64}, 8, 2));

  const Region again = p.local[0].register_with(p.initiator);
  const Session own = must(p.initiator.session(p.local_regions[0], again));
  CHECK_ERROR(invalid_argument, "overlaps the source", own.write(0, 63, 64));
  CHECK(p.difference() == "same");

  // Sources may overlap, and a caller may know that the bytes are the same.
  CHECK_OK(finish(p.session.write_pages({twice, 64}, {once, 64}, 64)));
  CHECK_OK(
      finish(p.session.read_pages({twice, 64}, {twice, 64}, 64, 1, {}, {.allow_overlap = true})));
  CHECK_OK(finish(own.write(0, 64, 64)));
}

TEST_CASE("a region's rights hold", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096});
  const Bytes constant = random_bytes(64, 7);
  CHECK_ERROR(invalid_argument, "read-only", p.target.register_memory(constant));
  const Region readable = must(p.target.register_memory(constant, {"constant", Access::read}));
  const RemoteRegion remote = must(p.peer.region("constant"));
  CHECK_ERROR(denied, "'constant'", p.initiator.write(p.local_regions[0], 0, remote, 0, 8));
  REQUIRE_OK(finish(p.initiator.read(p.local_regions[0], 100, remote, 0, 64)));
  std::ranges::copy(constant, &p.local_model[0][100]);

  const Region source = must(p.initiator.register_memory(constant, {.access = Access::local}));
  CHECK_ERROR(denied, "read-only", p.initiator.read(source, 0, p.remote_regions[0], 0, 8));
  REQUIRE_OK(finish(p.initiator.write(source, 0, p.remote_regions[0], 200, 64)));
  std::ranges::copy(constant, &p.remote_model[0][200]);

  const Region own = p.remote[0].register_with(p.target, {"own", Access::local});
  CHECK_ERROR(denied, "'own'", p.peer.region("own"));
  CHECK_ERROR(denied, "'own'", p.initiator.attach(own.descriptor()));
  CHECK(must(p.peer.regions()).size() == 2);
  CHECK_ERROR(not_found, "'nothing'", p.peer.region("nothing"));
  check_unharmed(p);
}

TEST_CASE("memory that cannot serve is refused when it is registered", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .kinds = {{usual_kind(), usual_memory()}}});
  auto* pages =
      static_cast<char*>(mmap(nullptr, 12288, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(pages + 8192, 4096, PROT_NONE) == 0);
  CHECK_ERROR(invalid_argument, "read-only", p.target.register_address(pages, 8192));
  CHECK_ERROR(invalid_argument, "byte 8192",
              p.target.register_address(pages, 8193, {.access = Access::read}));
  CHECK_OK(p.target.register_address(pages, 8192, {.access = Access::read}));
  CHECK_ERROR(invalid_argument, "size is 0", p.target.register_address(pages, 0));
  CHECK_ERROR(invalid_argument, "overflows", p.target.register_address(pages, huge));
  CHECK_ERROR(invalid_argument, "null", p.target.register_address(nullptr, 8));
  CHECK_ERROR(invalid_argument, "taken",
              p.target.register_address(p.remote[0].data(), 8, {"kv.0"}));
  CHECK_ERROR(invalid_argument, "255",
              p.target.register_address(p.remote[0].data(), 8, {std::string(256, 'n')}));
  munmap(pages, 12288);
  check_unharmed(p);
}

TEST_CASE("a session's regions must belong together", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096});
  const Region& local = p.local_regions[0];
  const RemoteRegion& remote = p.remote_regions[0];
  const RemoteRegion own = must(p.initiator.attach(local.descriptor()));
  CHECK_ERROR(invalid_argument, "differ in length", p.initiator.session({local, local}, remote));
  CHECK_ERROR(invalid_argument, "not 0",
              p.initiator.session(std::vector<Region>(), std::vector<RemoteRegion>()));
  CHECK_ERROR(invalid_argument, "one peer", p.initiator.session({local, local}, {remote, own}));
  CHECK_ERROR(invalid_argument, "another engine", p.initiator.session(p.target_regions, remote));
  CHECK_ERROR(invalid_argument, "another engine",
              p.target.write(p.target_regions[0], 0, remote, 0, 8));
  check_unharmed(p);
}

TEST_CASE("a cut, damaged or foreign descriptor is refused", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096});
  const Bytes whole = p.target_regions[0].descriptor();
  for (std::size_t at = 0; at < whole.size(); ++at) {
    CHECK_ERROR(invalid_argument, "descriptor", p.initiator.attach(ByteView(whole).first(at)));
    Bytes damaged = whole;
    damaged[at] ^= std::byte{4};
    CHECK(has(describe(p.initiator.attach(damaged)), "descriptor"));
  }
  CHECK_ERROR(invalid_argument, "something else made it", p.initiator.attach(random_bytes(80, 1)));
  CHECK(must(p.initiator.attach(whole)).peer() == p.peer);
  check_unharmed(p);
}

TEST_CASE("only a holder of the key gets in", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096});
  const std::string endpoint = p.target.endpoint();
  const std::string keyless = endpoint.substr(0, endpoint.rfind('/'));
  // The first is connected already, which must not let a wrong key pass.
  for (const IOEngine& engine : {p.initiator, bed.engine(Role::initiator)}) {
    CHECK_ERROR(denied, "wrong key",
                engine.connect(keyless + "/" + std::string(32, '0'), patience));
    CHECK_ERROR(denied, "no key", engine.connect(keyless));
    CHECK_ERROR(invalid_argument, "key is cut",
                engine.connect(endpoint.substr(0, endpoint.size() - 1)));
  }
  check_unharmed(p);
}

TEST_CASE("no peer passes for the engine itself, which needs no lease", "[unit]") {
  Bed bed("tcp");
  const IOEngine target = bed.engine(Role::target);
  detail::Platform platform = must(detail::system_platform());
  // An engine's first random number is its incarnation.
  platform.random = [next = target.id()]() mutable { return next++; };
  const IOEngine other =
      must(detail::create_engine("other", {.log_level = LogLevel::off}, platform));
  REQUIRE(other.id() == target.id());
  CHECK_ERROR(denied, "has taken", other.connect(target.endpoint(), patience));
  CHECK_OK(target.connect(target.endpoint(), patience));
}

TEST_CASE("past the bound on queued transfers comes a typed refusal", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .initiator = {.workers = 0, .max_transfers = 2}});
  const std::vector queued = {must(p.session.write(0, 0, 1)), must(p.session.write(1, 1, 1))};
  CHECK_ERROR(exhausted, "max_transfers", p.session.write(2, 2, 1));
  REQUIRE_OK(wait_all(queued, patience));
  p.model(false, 0, 0, 0, 2);
  check_unharmed(p);
}

}  // namespace
}  // namespace railio::test
