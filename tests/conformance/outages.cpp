// Peers that pause, are lost and come back, on every bed.
#include <thread>

#include "tests/support/channels.h"

namespace railio::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t quarter = 1 << 18;

/// Real time, and whatever a test skips. So no timeout has to be short enough to wait for.
class SkippingClock final : public detail::Clock {
 public:
  detail::TimePoint now() override { return real_->now() + skipped_.load(); }
  void sleep(int fd, detail::TimePoint until) override {
    real_->sleep(fd, std::min(until - skipped_.load(), real_->now() + 2ms));
  }
  void pause() override { real_->pause(); }

  bool skip_until(detail::Duration step, const std::function<bool()>& condition) {
    return eventually([&] {
      if (condition()) return true;
      skipped_ = skipped_.load() + step;
      return false;
    });
  }

 private:
  const std::shared_ptr<Clock> real_ = must(detail::system_platform()).clock;
  std::atomic<detail::Duration> skipped_{};
};

/// A pairing whose target can stand still, as a stopped process does. Only the initiator's time
/// can be skipped.
struct Outage {
  explicit Outage(const Options& options = {.peer_timeout = Seconds(1000)})
      : target(bed.engine(Bed::Role::target, {.workers = 0, .peer_timeout = Seconds(1000)})),
        stepper([this](const std::stop_token& stop) { step_until(stop); }),
        p(bed, {.bytes = 4 * quarter}, initiator(options), target) {
    settled(p.session);
  }

  IOEngine initiator(const Options& options) {
    bed.use_clock(clock);
    return bed.engine(Bed::Role::initiator, options);
  }

  void step_until(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::unique_lock lock(stepping);
      if (!paused && target.step()) continue;
      lock.unlock();
      std::this_thread::sleep_for(200us);
    }
  }

  void pause() {
    paused = true;
    const std::lock_guard last_step(stepping);
  }

  void lose_peer() {
    pause();
    REQUIRE(clock->skip_until(100s, [&] { return p.initiator.stats().peers_lost > 0; }));
  }

  /// A NIC needs nothing of the target for the bytes, but the notification does.
  Transfer start_write(std::size_t from, std::size_t to) const {
    return must(p.session.write(from, to, quarter, {.notify = ByteView(), .deadline = forever}));
  }

  Bed bed;
  const std::shared_ptr<SkippingClock> clock = std::make_shared<SkippingClock>();
  IOEngine target;
  std::mutex stepping;
  std::atomic<bool> paused = false;
  std::jthread stepper;
  Pairing p;
};

TEST_CASE("a transfer that is stopped while its peer pauses ends alone", "[conformance]") {
  Outage o({.fence_timeout = 100ms, .peer_timeout = Seconds(1000)});
  Pairing& p = o.p;
  const bool read = GENERATE(false, true);
  const bool by_deadline = GENERATE(false, true);
  o.pause();
  const Transfer before = o.start_write(0, 0);
  const How how{.notify = ByteView(), .deadline = by_deadline ? Seconds(50) : forever};
  const Transfer stopped =
      must((p.session.*(read ? &Session::read : &Session::write))(quarter, quarter, quarter, how));
  const Transfer after = o.start_write(2 * quarter, 2 * quarter);
  if (!by_deadline) stopped.cancel();
  REQUIRE(o.clock->skip_until(by_deadline ? 1s : 0s, [&] { return stopped.done(); }));
  const ErrorCode code = stopped.error().value().code;
  // A write of which nothing had left needs no fence.
  CHECK((code == (by_deadline ? ErrorCode::deadline : ErrorCode::cancelled) ||
         (!read && code == ErrorCode::peer_lost)));
  CHECK((p.session.alive() && !before.done() && !after.done()));

  o.paused = false;
  REQUIRE_OK(wait_all({before, after}, patience));
  REQUIRE_OK(o.start_write(3 * quarter, quarter).wait(patience));
  REQUIRE_OK(finish(p.session.read(quarter, quarter, quarter)));
  for (const std::size_t at : {0UL, 2 * quarter}) p.model(false, 0, at, at, quarter);
  p.model(false, 0, 3 * quarter, quarter, quarter);
  p.model(true, 0, quarter, quarter, quarter);
  CHECK((p.difference() == "same" && p.initiator.stats().peers_lost == 0));
}

TEST_CASE("an abandoned write never lands on top of a later one", "[conformance]") {
  Outage o({.fence_timeout = 50ms, .peer_timeout = Seconds(1000)});
  Pairing& p = o.p;
  o.pause();
  const Transfer old = o.start_write(0, 0);
  REQUIRE(eventually([&] { return p.initiator.stats().transfers_queued == 0; }));
  std::optional<Transfer> newer;
  SECTION("in the same conversation") {
    old.cancel();
    CHECK_ERROR(peer_lost, "may still take effect", old.wait(patience));
    newer = o.start_write(quarter, 0);
    o.paused = false;
  }
  SECTION("with the same handles, after a loss") {
    o.lose_peer();
    o.paused = false;
    REQUIRE(eventually([&] { return p.session.alive(); }));
    newer = o.start_write(quarter, 0);
  }
  SECTION("with new handles") {
    p.peer.close();
    const auto again = p.initiator.attach_async(p.target_regions[0].descriptor());
    o.paused = false;
    newer = must(
        p.initiator.write(p.local_regions[0], quarter, must(again.wait(patience)), 0, quarter));
  }
  CHECK_ERROR(peer_lost, "", old.wait(Seconds(0)));
  REQUIRE_OK(newer->wait(patience));
  p.initiator.close();
  // With no lane left, nothing more can land.
  REQUIRE(eventually([&] { return p.target.stats().lanes == 0; }));
  p.model(false, 0, quarter, 0, quarter);
  CHECK(p.difference() == "same");
}

TEST_CASE("a message waits for the fence of an abandoned write, even if its peer is closed",
          "[channels]") {
  Outage o({.fence_timeout = 50ms, .peer_timeout = Seconds(1000)});
  const Joined j(o.p.target, o.p.initiator, {});
  Reservation early = must(j.far.reserve(8));
  o.pause();
  const Transfer old = o.start_write(0, 0);
  REQUIRE(eventually([&] { return o.p.initiator.stats().transfers_queued == 0; }));
  old.cancel();
  CHECK_ERROR(peer_lost, "no fence", old.wait(patience));
  CHECK_ERROR(timeout, "not fenced", early.commit());
  if (GENERATE(false, true)) o.p.peer.close();
  CHECK_ERROR(timeout, "", j.far.send(as_bytes("too soon"), 100ms));
  o.paused = false;
  REQUIRE_OK(j.far.send(as_bytes("it failed"), patience));
  CHECK(next_text(j.near) == "it failed");
}

TEST_CASE("handles outlive an outage, and leases do not", "[conformance]") {
  Outage o;
  Pairing& p = o.p;
  const Buffer spare = o.bed.buffer(quarter);
  const Region closing = spare.register_with(p.target);
  const Session doomed =
      must(p.initiator.session(p.local_regions[0], must(p.initiator.attach(closing.descriptor()))));
  const Lease lease = must(p.target.lease({.ttl = forever}));
  REQUIRE_OK(finish(p.session.read(0, 0, 8, {.lease = lease.token()})));
  p.model(true, 0, 0, 0, 8);
  o.lose_peer();
  CHECK((!p.peer.alive() && !p.session.alive()));
  CHECK_ERROR(peer_lost, "", finish(p.session.write(0, 0, 8)));
  const Completion closed = closing.close_async();

  o.paused = false;
  REQUIRE(eventually([&] { return p.session.alive() && closed.done(); }));
  check_both_ways(p);
  CHECK_ERROR(closed, "", finish(doomed.write(0, 0, 8)));
  CHECK_ERROR(revoked, "", finish(p.session.write(0, 0, 8, {.lease = lease.token()})));
  CHECK_ERROR(peer_lost, "", lease.wait(patience));
  CHECK((p.peer.alive() && p.initiator.stats().peers_lost == 1));
}

TEST_CASE("a frozen holder of many leases costs one fence_timeout", "[conformance]") {
  Bed bed;
  const IOEngine holder = bed.engine(Bed::Role::initiator, {.workers = 0});
  const auto clock = std::make_shared<SkippingClock>();
  bed.use_clock(clock);
  const Options slow{.fence_timeout = Seconds(1000), .peer_timeout = Seconds(1e6)};
  const Pairing p(bed, {}, holder, bed.engine(Bed::Role::target, slow));
  std::vector<Lease> leases;
  for (int i = 0; i < 100; ++i) {
    const Lease& lease = leases.emplace_back(must(p.target.lease({.ttl = forever})));
    REQUIRE_OK(finish(p.session.read(0, 0, 8, {.lease = lease.token()})));
  }
  const Completion first = leases[0].revoke_async();
  REQUIRE(clock->skip_until(500s, [&] { return first.done(); }));
  for (const Lease& lease : leases) {
    const Completion revoked = lease.revoke_async();
    CHECK(eventually([&] { return revoked.done(); }));
  }
  holder.close();
}

TEST_CASE("a closing engine delivers what it has sent for `linger`, and then reports the loss",
          "[channels]") {
  CapturedLog log;
  Outage o({.log_level = LogLevel::warning, .fence_timeout = 10ms, .peer_timeout = Seconds(1000)});
  const Joined j(o.p.initiator, o.p.target, {.ring_bytes = 16 << 20});
  // A shared ring has a message as soon as it is sent.
  const bool can_lose = j.near.backend() != "shm";
  o.pause();
  const std::size_t sent = fill(j.near, random_bytes(4000, 1));
  std::jthread closing([&] { j.dialler.close(); });
  REQUIRE(eventually([&] { return j.dialler.closed(); }));
  if (GENERATE(false, true) && can_lose) {
    REQUIRE(o.clock->skip_until(10s, [&] { return log.lines_with("may not have arrived") == 1; }));
    closing.join();
    CHECK(j.dialler.stats().channels_cut_short == 1);
    return;
  }
  int skips = 0;
  o.clock->skip_until(1s, [&] { return ++skips > 5; });
  o.paused = false;
  CHECK_OK(j.near.close());
  for (std::size_t i = 0; i < sent; ++i) next_message(j.far);
  closing.join();
  CHECK((j.dialler.stats().channels_cut_short == 0 && log.lines_with("may not have") == 0));
}

}  // namespace
}  // namespace railio::test
