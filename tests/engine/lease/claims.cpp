#include "engine/lease/claims.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

struct CountingWork final : LeasedWork {
  void proceed() override { ++proceeds; }
  void lease_ended(const Error& why) override { ended = why; }

  int proceeds = 0;
  std::optional<Error> ended;
};

struct HolderRig {
  BareRuntime bare;
  std::shared_ptr<RecordingPeer> owner = std::make_shared<RecordingPeer>(bare.runtime, 1);
  FailedLeases failed{16};
  Claims claims{bare.runtime, *owner, failed};
  std::shared_ptr<CountingWork> work = std::make_shared<CountingWork>();
};

TEST_CASE_METHOD(HolderRig, "work that the owner cannot see waits for one claim", "[unit]") {
  bare([&] {
    claims.add(9, 1, work, false);
    CHECK(claims.may_move(9, 1, false));
    CHECK(!claims.may_move(9, 1, true));
    CHECK(!claims.may_move(9, 1, true));
    claims.on(control::LeaseClaimed{9, false, {}});
    CHECK(claims.may_move(9, 1, true));
  });
  CHECK(owner->sent<control::ClaimLease>().size() == 1);
  CHECK(work->proceeds == 1);
}

TEST_CASE_METHOD(HolderRig, "a notification follows the work before it, and holds back the rest",
                 "[unit]") {
  bare([&] {
    for (const std::uint64_t id : {1, 2, 3}) claims.add(9, id, work, id == 2);
    CHECK(!claims.may_notify(9, 2));
    claims.remove(9, 1, true);
    CHECK(claims.may_notify(9, 2));
    CHECK(!claims.may_move(9, 3, false));
    claims.remove(9, 2, true);
    CHECK(claims.may_move(9, 3, false));
  });
}

TEST_CASE_METHOD(HolderRig, "a lease is released only when its work is gone", "[unit]") {
  bare([&] {
    claims.add(9, 1, work, false);
    claims.on(control::LeaseEnded{9});
    CHECK(code_of(work->ended) == ErrorCode::revoked);
    CHECK(owner->sent<control::LeaseReleased>().empty());
    claims.remove(9, 1, false);
  });
  CHECK(owner->sent<control::LeaseReleased>().size() == 1);
  CHECK(claims.size() == 0);
}

}  // namespace
}  // namespace railio::detail
