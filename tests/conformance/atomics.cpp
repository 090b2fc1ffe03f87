#include <atomic>
#include <future>
#include <set>

#include "tests/support/bed.h"

namespace railio::test {
namespace {

/// Words of a target, and a session to them.
struct Counters {
  Counters(Bed& bed, const RegionOptions& options, const Options& of_target = {})
      : initiator(bed.engine(Bed::Role::initiator)),
        target(bed.engine(Bed::Role::target, of_target)),
        region(must(target.register_memory(words, options))),
        session(connect(initiator)) {}

  Session connect(const IOEngine& engine) {
    return must(engine.session(must(engine.register_memory(unused)),
                               must(engine.attach(region.descriptor()))));
  }

  std::array<std::uint64_t, 4> words{10, 20, 30, 40};
  std::array<std::byte, 1> unused{};
  IOEngine initiator;
  IOEngine target;
  Region region;
  Session session;
};

Result<std::uint64_t> old_value(const Result<Atomic>& atomic) {
  return atomic.and_then([](const Atomic& submitted) { return submitted.wait(patience); });
}

TEST_CASE("atomics give the old value, and change one word", "[conformance]") {
  Bed bed;
  Counters c(bed, {.nic_atomics = GENERATE(false, true)});
  CHECK(must(old_value(c.session.fetch_add(8, 5))) == 20);
  CHECK(must(old_value(c.session.fetch_add(8, ~std::uint64_t{0}))) == 25);
  CHECK(must(old_value(c.session.compare_swap(16, 31, 7))) == 30);
  CHECK(must(old_value(c.session.compare_swap(16, 30, 0x0102030405060708,
                                              {.notify = as_bytes("swapped"), .tag = 9}))) == 30);
  CHECK(as_text(std::get<Notification>(await_events(c.target, 1).at(0)).payload) == "swapped");
  CHECK(std::get<Finished>(await_events(c.initiator, 1).at(0)).tag == 9);
  CHECK(c.words == std::array<std::uint64_t, 4>{10, 24, 0x0102030405060708, 40});
  // The region serves ordinary transfers too.
  REQUIRE_OK(finish(c.session.read(0, 8, 1)));
  CHECK(c.unused[0] == std::byte{24});
}

TEST_CASE("atomics of several engines never meet the same value", "[conformance]") {
  Bed bed;
  Counters c(bed, {.nic_atomics = GENERATE(false, true)});
  const IOEngine other = bed.engine(Bed::Role::initiator);
  constexpr std::uint64_t each = 150;
  std::vector<Atomic> atomics;
  std::set<std::uint64_t> seen;
  const std::array sessions = {c.session, c.connect(other)};
  for (std::uint64_t i = 0; i < each; ++i) {
    for (const Session& session : sessions) atomics.push_back(must(session.fetch_add(0, 1)));
    if (!c.region.nic_atomics()) seen.insert(std::atomic_ref(c.words[0]).fetch_add(1));
  }
  for (const Atomic& atomic : atomics) seen.insert(must(atomic.wait(patience)));
  CHECK(seen.size() == each * (c.region.nic_atomics() ? 2 : 3));
  CHECK(must(old_value(c.session.fetch_add(0, 0))) == 10 + seen.size());
}

TEST_CASE("an atomic that cannot be is refused at the call", "[conformance]") {
  Bed bed;
  Counters c(bed, {});
  CHECK_ERROR(invalid_argument, "not aligned", c.session.fetch_add(4, 1));
  CHECK_ERROR(invalid_argument, "out of range", c.session.fetch_add(32, 1));
  CHECK_ERROR(invalid_argument, "out of range", c.session.compare_swap(~std::uint64_t{7}, 0, 1));
  CHECK_ERROR(invalid_argument, "no pair 1", c.session.fetch_add(0, 1, {}, 1));
  const auto bytes = std::as_writable_bytes(std::span(c.words));
  c.region = must(c.target.register_memory(bytes.subspan(3)));
  CHECK_ERROR(invalid_argument, "not aligned", c.connect(c.initiator).fetch_add(0, 1));
  CHECK(must(old_value(c.connect(c.initiator).fetch_add(5, 0))) == 20);
  c.region = must(c.target.register_memory(bytes, {.access = Access::read}));
  CHECK_ERROR(denied, "may not be written", c.connect(c.initiator).fetch_add(0, 1));
  CHECK_ERROR(invalid_argument, "nic_atomics",
              c.target.register_memory(bytes, {.access = Access::read, .nic_atomics = true}));
  CHECK(c.words == std::array<std::uint64_t, 4>{10, 20, 30, 40});
}

TEST_CASE("an atomic whose notification is refused says that it was executed", "[conformance]") {
  Bed bed;
  Counters c(bed, {.nic_atomics = GENERATE(false, true)}, {.max_events = 1});
  REQUIRE_OK(old_value(c.session.fetch_add(0, 1, {.notify = ByteView()})));
  CHECK_ERROR(exhausted, "was executed and found 11",
              old_value(c.session.fetch_add(0, 1, {.notify = ByteView()})));
}

TEST_CASE("no atomic lands once its lease has ended or its region has closed", "[conformance]") {
  Bed bed;
  Counters c(bed, {.leased = true, .nic_atomics = GENERATE(false, true)});
  CHECK_ERROR(denied, "lease", c.session.fetch_add(0, 1));
  const Lease lease = must(c.target.lease());
  CHECK(must(old_value(c.session.fetch_add(0, 1, {.lease = lease.token()}))) == 10);
  std::vector<Atomic> racing;
  racing.reserve(50);
  for (int i = 0; i < 50; ++i)
    racing.push_back(must(c.session.fetch_add(0, 1, {.lease = lease.token()})));
  GENERATE(false, true) ? lease.revoke() : c.region.close();
  const std::uint64_t at_the_end = c.words[0];
  const std::uint64_t succeeded =
      std::ranges::count_if(racing, [](const Atomic& a) { return a.wait(patience).has_value(); });
  const std::uint64_t unknown = std::ranges::count_if(
      racing, [](const Atomic& a) { return has(describe(a.error()), "unknown:"); });
  CHECK(!old_value(c.session.fetch_add(0, 1, {.lease = lease.token()})));
  CHECK(c.words[0] == at_the_end);
  CHECK(at_the_end >= 11U + succeeded);
  CHECK(at_the_end <= 11U + succeeded + unknown);
}

}  // namespace
}  // namespace railio::test
