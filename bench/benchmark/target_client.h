#pragma once

#include <string>

#include "benchmark/protocol.h"
#include "command/common/errors.h"
#include "railio/railio.h"

namespace railio::bench {

/// Sends requests to a listening target, which frees their state when this is destroyed.
class TargetClient {
 public:
  TargetClient(const IOEngine& engine, const std::string& endpoint)
      : engine_(engine), peer_(must(engine.connect(endpoint))) {}
  TargetClient(const TargetClient&) = delete;
  TargetClient& operator=(const TargetClient&) = delete;
  ~TargetClient();

  const Peer& peer() const { return peer_; }

  void send(Request request);
  /// Waits for the reply to the last request. Throws Failure if the request failed.
  Reply await_reply() const;
  Reply ask(Request request) {
    send(std::move(request));
    return await_reply();
  }

 private:
  IOEngine engine_;
  Peer peer_;
  std::uint64_t requests_ = 0;
};

}  // namespace railio::bench
