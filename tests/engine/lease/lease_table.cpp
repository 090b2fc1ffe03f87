#include "engine/lease/lease_table.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

struct OwnerRig {
  struct Holder {
    Holder(Runtime& runtime, std::uint64_t id)
        : peer(std::make_shared<RecordingPeer>(runtime, id)),
          recalls(runtime,
                  [this](Recalls::Kind /*kind*/, Task then) { fenced = std::move(then); }) {}

    std::shared_ptr<RecordingPeer> peer;
    Task fenced;
    Recalls recalls;
    LeaseHolder holder{*peer, recalls};
  };

  void open() {
    lease->id = 9;
    must(bare([&] { return leases.open(lease, Seconds(10)); }));
  }
  LeasePhase phase() {
    return bare([&]() -> LeasePhase { return lease->phase; });
  }
  void revoke() {
    bare([&] { leases.revoke(lease, {ErrorCode::revoked, "revoked"}); });
  }

  BareRuntime bare;
  NotificationManager events{bare.runtime};
  GpuEvents gpu_events{bare.runtime};
  LeaseTable leases{bare.runtime, events, gpu_events};
  LeasePtr lease = std::make_shared<LeaseState>();
  Holder first{bare.runtime, 1};
  Holder second{bare.runtime, 2};
};

TEST_CASE_METHOD(OwnerRig, "a revoked lease waits for its claimant's answer, or its fence",
                 "[unit]") {
  open();
  bare([&] { leases.claim(first.holder, 9); });
  CHECK(first.peer->sent<control::LeaseClaimed>().size() == 1);
  revoke();
  CHECK(first.peer->sent<control::LeaseEnded>().size() == 1);
  CHECK(phase() == LeasePhase::recalling);
  if (GENERATE(true, false)) {
    bare([&] { first.recalls.complete({Recalls::Kind::lease, 9}); });
  } else {
    bare.pass(Seconds(5));
    CHECK(phase() == LeasePhase::recalling);
    bare(first.fenced);
  }
  CHECK(phase() == LeasePhase::fenced);
  CHECK(code_of(lease->error()) == ErrorCode::revoked);
}

TEST_CASE_METHOD(OwnerRig, "a revocation waits for a frame's copy, and not for its sender",
                 "[unit]") {
  open();
  REQUIRE(bare([&] { return leases.enter(first.holder, 9); }).value()->gate.enter());
  revoke();
  bare.pass(Seconds(0.01));
  CHECK(phase() == LeasePhase::draining);
  CHECK(first.peer->sent<control::LeaseEnded>().empty());
  lease->gate.leave();
  bare.pass(Seconds(0.01));
  CHECK(lease->done());
}

TEST_CASE_METHOD(OwnerRig, "a lease ends well only if its other holders acknowledge", "[unit]") {
  open();
  bare([&] {
    REQUIRE(leases.enter(second.holder, 9));
    must(leases.notify(first.holder, 9, 1, {}));
  });
  CHECK(second.peer->sent<control::LeaseEnded>().size() == 1);
  const bool answers = GENERATE(true, false);
  bare.pass(Seconds(answers ? 0.5 : 1.5));
  bare([&] { second.recalls.complete({Recalls::Kind::lease, 9}); });
  REQUIRE(lease->done());
  CHECK(code_of(lease->error()) == (answers ? ErrorCode{} : ErrorCode::peer_lost));
}

TEST_CASE_METHOD(OwnerRig, "until its GPU event fires, a lease has frames claim it and wait",
                 "[unit]") {
  struct Event final : GpuEvent {
    Result<bool> fired() override {
      was_asked_under_lock |= held_monitor != nullptr;
      return has_fired;
    }
    bool has_fired = false;
    bool was_asked_under_lock = false;
  };
  const auto event = std::make_shared<Event>();
  lease->progress.unchecked().after = event;
  open();
  bare([&] {
    CHECK(error_of(leases.enter(first.holder, 9)).value_or(ChunkError()).must_claim);
    leases.claim(first.holder, 9);
  });
  bare.pass(Seconds(0.1));
  CHECK(first.peer->sent<control::LeaseClaimed>().empty());
  event->has_fired = true;
  bare.pass(Seconds(0.1));
  CHECK(phase() == LeasePhase::open);
  CHECK(first.peer->sent<control::LeaseClaimed>().size() == 1);
  CHECK(!event->was_asked_under_lock);
}

}  // namespace
}  // namespace railio::detail
