#include "benchmark/target_client.h"

#include <thread>

namespace railio::bench {

TargetClient::~TargetClient() {
  try {
    send({.verb = "finish"});
  } catch (const std::exception&) {
    // An unreachable target has dropped the run already.
    return;
  }
}

void TargetClient::send(Request request) {
  request.number = ++requests_;
  must(must(peer_.notify(as_bytes(encode(request)))).wait());
}

Reply TargetClient::await_reply() const {
  using std::chrono::steady_clock;
  constexpr Seconds timeout{600};
  for (const auto start = steady_clock::now(); steady_clock::now() - start < timeout;) {
    const auto region = peer_.region(reply_name(engine_.id(), requests_));
    if (region || region.error().code != ErrorCode::not_found) {
      Reply reply = decode_reply(must(region).info());
      if (!reply.error.empty()) throw Failure("the target: " + reply.error);
      return reply;
    }
    std::this_thread::sleep_for((steady_clock::now() - start) / 16 + std::chrono::milliseconds(1));
  }
  throw Failure(fmt::format("the target did not reply in {} s; is it `railio bench --listen`?",
                            timeout.count()));
}

}  // namespace railio::bench
