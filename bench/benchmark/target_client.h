#pragma once

#include <string>

#include "benchmark/protocol.h"
#include "command/common/errors.h"
#include "railio/railio.h"

namespace railio::bench {

/// Gives orders to a listening target, which drops all that they made when this is destroyed.
class Remote {
 public:
  Remote(const IOEngine& engine, const std::string& endpoint)
      : engine_(engine), peer_(must(engine.connect(endpoint))) {}
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  const Peer& peer() const { return peer_; }

  void send(Order order);
  /// To the last order. It throws Failure if that failed.
  Reply await_reply() const;
  Reply ask(Order order) {
    send(std::move(order));
    return await_reply();
  }

 private:
  IOEngine engine_;
  Peer peer_;
  std::uint64_t orders_ = 0;
};

}  // namespace railio::bench
