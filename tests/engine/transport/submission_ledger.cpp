#include <set>

#include "engine/transport/submission_ledger.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

using detail::SubmissionLedger;

TEST_CASE("the ledger frees slots only through a signalled completion", "[unit]") {
  SubmissionLedger ledger(4);
  for (const std::uint64_t chunk : {7, 7, 8}) ledger.record(chunk);
  ledger.signal_newest();
  CHECK(ledger.record(9) == 3);
  CHECK((ledger.free_entries() == 0 && ledger.chunk_of(1) == 7 && ledger.oldest_chunk() == 7));
  CHECK_ERROR(device, "not awaiting", ledger.complete(1));
  CHECK_ERROR(device, "not awaiting", ledger.complete(4));
  CHECK(ledger.free_entries() == 0);
  CHECK_OK(ledger.complete(2));
  CHECK((ledger.free_entries() == 3 && ledger.oldest_chunk() == 9 && !ledger.chunk_of(2)));
  CHECK_ERROR(device, "not awaiting", ledger.complete(2));
}

TEST_CASE("the ledger settles each request once, partial posts included", "[unit]") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    SubmissionLedger ledger(static_cast<std::uint32_t>(1 + random() % 40));
    std::vector<std::uint64_t> awaited;
    std::uint64_t accepted = 0;
    std::uint64_t settled = 0;
    bool exact = true;
    for (int turn = 0; turn < 100; ++turn) {
      if (ledger.free_entries() > 0 && random() % 2 == 0) {
        const std::uint64_t length = 1 + random() % ledger.free_entries();
        for (std::uint64_t i = 0; i < length; ++i)
          exact &= ledger.record((accepted + i) / 3) == accepted + i;
        ledger.signal_newest();
        const std::uint64_t refused = random() % 4 == 0 ? 1 + random() % length : 0;
        ledger.withdraw(refused);
        accepted += length - refused;
        if (refused == 0) awaited.push_back(accepted - 1);
      } else if (!awaited.empty()) {
        exact &= ledger.complete(awaited.front()).has_value() && !ledger.complete(awaited.front());
        settled = awaited.front() + 1;
        awaited.erase(awaited.begin());
      }
      exact &= ledger.outstanding() == accepted - settled &&
               ledger.oldest_chunk() ==
                   (accepted == settled ? std::nullopt : std::optional(settled / 3));
    }
    REQUIRE(exact);
    REQUIRE(settled + ledger.abandon() == accepted);
    REQUIRE(ledger.free_entries() == ledger.depth());
  }
}

}  // namespace
}  // namespace railio::test
