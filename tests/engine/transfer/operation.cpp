#include "engine/transfer/data_transfer.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

/// A write or a read of one chunk, whose lane the test plays.
struct OneChunk final : Operation {
  using Operation::Operation;

  bool has_unsent_work() const override { return !is_sent; }
  void dispatch() override { is_sent = true, ++in_flight_; }
  void close_lanes() override { cut_off_ = in_flight_; }
  void end_chunk() { in_flight_ = cut_off_ = 0, proceed(); }

  bool is_sent = false;
};

struct InitiatorRig {
  ~InitiatorRig() { table.operations.clear(); }

  std::shared_ptr<OneChunk> submit(Op op, bool notifies = false) {
    auto operation = std::make_shared<OneChunk>(peer->share(&table));
    operation->job.op = op;
    operation->options.notifies = notifies;
    must(bare([&] { return operation->submit(Seconds(10)); }));
    return operation;
  }
  OperationState state_of(const Operation& operation) {
    return bare([&] { return operation.state(); });
  }

  BareRuntime bare{{.max_transfers = 2}};
  NotificationManager events{bare.runtime};
  GpuEvents gpu_events{bare.runtime};
  TransferRegistry registry{bare.runtime, events, gpu_events};
  std::shared_ptr<RecordingPeer> peer = std::make_shared<RecordingPeer>(bare.runtime, 1);
  TransferTable table{registry, *peer, [] {}};
};

TEST_CASE_METHOD(InitiatorRig, "an operation notifies after its bytes, and ends with the answer",
                 "[unit]") {
  const auto write = submit(Op::write, true);
  CHECK(peer->sent<control::Notify>().empty());
  bare([&] { write->end_chunk(); });
  CHECK(peer->sent<control::Notify>().size() == 1);
  CHECK(!write->done());
  bare([&] { write->answered(std::nullopt); });
  CHECK(state_of(*write) == OperationState::finished);
  CHECK(test::describe(write->error()) == "ok");
  CHECK(table.operations.empty());
}

TEST_CASE_METHOD(InitiatorRig, "a stopped operation succeeds if all of it was under way",
                 "[unit]") {
  const auto write = submit(Op::write);
  bare([&] { write->stop({ErrorCode::cancelled, "cancelled"}); });
  CHECK(state_of(*write) == OperationState::draining);
  bare([&] { write->end_chunk(); });
  REQUIRE(write->done());
  CHECK(test::describe(write->error()) == "ok");
}

TEST_CASE_METHOD(InitiatorRig,
                 "a write that is never fenced is abandoned, and holds back later ones", "[unit]") {
  const auto write = submit(Op::write);
  for (const auto& [seconds, state] :
       {std::pair(10.2, OperationState::draining), std::pair(0.5, OperationState::fencing),
        std::pair(0.5, OperationState::abandoned)}) {
    bare.pass(Seconds(seconds));
    CHECK(state_of(*write) == state);
  }
  CHECK(code_of(write->error()) == ErrorCode::peer_lost);
  const auto next = submit(Op::write);
  CHECK(!next->is_sent);
  bare([&] {
    write->end_chunk();
    next->requeue();
  });
  CHECK(state_of(*write) == OperationState::finished);
  CHECK(next->is_sent);
}

TEST_CASE_METHOD(InitiatorRig, "an abandoned read keeps its own error, and holds back nothing",
                 "[unit]") {
  const auto read = submit(Op::read);
  bare([&] { read->stop({ErrorCode::cancelled, "cancelled"}); });
  bare.pass(Seconds(0.05));
  CHECK(state_of(*read) == OperationState::abandoned);
  CHECK(code_of(read->error()) == ErrorCode::cancelled);
  CHECK(submit(Op::write)->is_sent);
}

TEST_CASE_METHOD(InitiatorRig, "admission does not go by the reported statistics", "[unit]") {
  const auto first = submit(Op::write);
  submit(Op::write);
  bare([&] { *bare.runtime.counters = {}; });
  CHECK_THROWS_WITH(submit(Op::write), ContainsText("2 transfers are under way"));
  bare([&] { first->end_chunk(); });
  CHECK(submit(Op::write)->is_sent);
}

TEST_CASE("bytes that come back are handed out again, each once", "[unit]") {
  std::mt19937_64 random(GENERATE(1, 2, 3, 4));
  UnsentBytes unsent(1000);
  std::vector<int> arrived(1000);
  std::vector<Range> out;
  while (unsent.size() > 0 || !out.empty()) {
    if (unsent.size() > 0 && (out.empty() || random() % 2 == 0)) {
      const Range rest = unsent.next();
      unsent.take(out.emplace_back(
          Range{rest.begin, rest.begin + 1 + random() % std::min(rest.size(), 90UL)}));
      continue;
    }
    std::swap(out[random() % out.size()], out.back());
    const bool is_lost = random() % 3 == 0;
    if (is_lost) unsent.give_back(out.back());
    for (std::uint64_t i = out.back().begin; !is_lost && i < out.back().end; ++i) ++arrived[i];
    out.pop_back();
  }
  CHECK(arrived == std::vector(1000, 1));
}

}  // namespace
}  // namespace railio::detail
