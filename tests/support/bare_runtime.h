#pragma once

#include <deque>
#include "engine/runtime/runtime.h"
#include "engine/transport/peer_context.h"
#include "tests/support/check.h"

namespace railio::test {

/// A Runtime with no engine on it. Time passes, and helpers run, only in pass().
class BareRuntime {
 public:
  explicit BareRuntime(Options options = {})
      : runtime("bare", resolve(std::move(options)), outside_, outside_,
                [] { return std::uint64_t{0}; }) {}

  /// Runs `call` under the lock, and then what that has deferred.
  auto operator()(auto call) { return runtime.locked(call); }

  void pass(Seconds time) {
    const detail::TimePoint end = detail::later(outside_->time, time);
    while (true) {
      for (; !outside_->tasks.empty(); outside_->tasks.pop_front()) outside_->tasks.front()();
      if (runtime.timers.next_due() > end) break;
      outside_->time = std::max(outside_->time, runtime.timers.next_due());
      runtime.locked([this] { runtime.timers.run(outside_->time); });
    }
    outside_->time = end;
  }

 private:
  struct Outside final : detail::Clock, detail::Executor {
    detail::TimePoint now() override { return time; }
    void sleep(int /*fd*/, detail::TimePoint /*until*/) override {}
    void pause() override {}
    void post(Kind /*kind*/, std::function<void()> task) override {
      tasks.push_back(std::move(task));
    }

    detail::TimePoint time{};
    std::deque<std::function<void()>> tasks;
  };

  static Options resolve(Options options) {
    if (!options.log_level.given()) options.log_level = LogLevel::off;
    options.fence_timeout = Seconds(1);
    return must(options.resolved());
  }

  const std::shared_ptr<Outside> outside_ = std::make_shared<Outside>();

 public:
  detail::Runtime runtime;
};

/// A connected peer that only records what it is sent.
class RecordingPeer final : public detail::PeerContext {
 public:
  RecordingPeer(detail::Runtime& runtime, std::uint64_t incarnation)
      : PeerContext(runtime, {"other", incarnation, 4096, true, {}}, "peer 'other'") {
    runtime.locked([this] { state_.enter(detail::PeerState::connected); });
  }

  template <class Message>
  std::vector<Message> sent() const {
    std::vector<Message> found;
    for (const control::Message& message : sent_) {
      if (const auto* body = std::get_if<Message>(&message)) found.push_back(*body);
    }
    return found;
  }

  void lose(const Error& cause) override { *ended_ = *lost_ = cause; }

 private:
  bool transmit(const control::Message& message) override { return sent_.push_back(message), true; }
  void advance() override {}

  std::vector<control::Message> sent_;
};

inline ErrorCode code_of(const std::optional<Error>& error) {
  return error.value_or(Error{{}, ""}).code;
}

}  // namespace railio::test
