#include "benchmark/target_client.h"

#include <thread>

namespace railio::bench {

Remote::~Remote() {
  try {
    send({.verb = "finish"});
  } catch (const std::exception&) {
    // A target that cannot be told has dropped the run already.
    return;
  }
}

void Remote::send(Order order) {
  order.number = ++orders_;
  must(must(peer_.notify(as_bytes(encode(order)))).wait());
}

Reply Remote::await_reply() const {
  using Clock = std::chrono::steady_clock;
  constexpr Seconds patience{600};
  for (const auto start = Clock::now(); Clock::now() - start < patience;) {
    const auto region = peer_.region(reply_name(engine_.id(), orders_));
    if (region || region.error().code != ErrorCode::not_found) {
      Reply reply = decode_reply(must(region).info());
      if (!reply.error.empty()) throw Failure("the target: " + reply.error);
      return reply;
    }
    std::this_thread::sleep_for((Clock::now() - start) / 16 + std::chrono::milliseconds(1));
  }
  throw Failure("the target does not reply; is it `railio bench --listen`?");
}

}  // namespace railio::bench
