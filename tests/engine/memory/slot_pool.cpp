#include "engine/memory/slot_pool.h"
#include "backends/tcp/tcp_backend.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

using detail::SlotPool;

TEST_CASE("lanes that wait for a slot get one in turn", "[unit]") {
  const BackendContext context{};
  const auto backend = must(tcp::backend_factory().create(context));
  const auto pool = must(SlotPool::create(*backend, must(detail::make_host_buffers(2, 4096)),
                                          std::nullopt, Access::local, 2));
  SlotPool::Borrower busy(1);
  SlotPool::Borrower same_peer(1);
  std::optional<SlotPool::Borrower> other_peer(2);
  SlotPool::Loan first = busy.borrow(*pool);
  SlotPool::Loan second = busy.borrow(*pool);
  REQUIRE((first && second && first->stage.buffer.data() != second->stage.buffer.data()));
  CHECK((!same_peer.borrow(*pool) && !other_peer->borrow(*pool)));

  first.reset();
  CHECK((!busy.borrow(*pool) && !other_peer->borrow(*pool)));
  first = same_peer.borrow(*pool);
  CHECK(first != nullptr);

  second.reset();
  CHECK(!busy.borrow(*pool));
  // A lane that closes while it waits gives up its place.
  other_peer.reset();
  CHECK(busy.borrow(*pool) != nullptr);
  CHECK(pool->in_use() == 1);
}

TEST_CASE("a peer's busy lanes share its slots evenly", "[unit]") {
  const BackendContext context{};
  const auto backend = must(tcp::backend_factory().create(context));
  const auto pool = must(SlotPool::create(*backend, must(detail::make_host_buffers(16, 4096)),
                                          std::nullopt, Access::local, 6));
  SlotPool::Borrower slow(1);
  SlotPool::Borrower fast(1);
  const SlotPool::Loan held = fast.borrow(*pool);
  std::vector<SlotPool::Loan> hoard;
  while (SlotPool::Loan loan = slow.borrow(*pool)) hoard.push_back(std::move(loan));
  CHECK((hoard.size() == 3 && !slow.is_in_queue() && fast.borrow(*pool) != nullptr));
}

}  // namespace
}  // namespace railio::test
