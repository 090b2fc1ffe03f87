#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/types.h"

namespace railio {

namespace detail {
class Core;
struct Outcome;
struct Handles;
}  // namespace detail

/// The end of work that goes on whether or not anyone holds this.
class RAILIO_API Completion {
 public:
  /// True once the work is final, with or without an error.
  bool done() const;
  std::optional<Error> error() const;
  /// The work's result, or the error `timeout` while it goes on.
  Status wait(Seconds timeout = forever) const;
  /// For waking an event loop: calls `wake` once the work is final, which may be at once. It may
  /// run on any thread with the engine's lock held, so it must not wait, throw or call into railio,
  /// and must own no handle of railio's.
  void on_done(std::function<void()> wake) const;

  // Moving copies, so that no handle is ever empty.
  Completion(const Completion&) = default;
  Completion& operator=(const Completion&) = default;
  ~Completion() = default;

 private:
  friend struct detail::Handles;
  Completion(std::shared_ptr<detail::Core> core, std::shared_ptr<detail::Outcome> outcome)
      : core_(std::move(core)), outcome_(std::move(outcome)) {}

  std::shared_ptr<detail::Core> core_;
  std::shared_ptr<detail::Outcome> outcome_;
};

/// Together they last from the call until the transfer was final.
struct TransferTimes {
  /// Until the first of it left: behind other transfers, or for its session, lease or GPU event.
  Seconds queued{};
  /// The rest, with any retries and its notification.
  Seconds moving{};
};

/// A read, a write or a notification. Once it is final, nothing of it touches memory again.
class RAILIO_API Transfer : public Completion {
 public:
  /// Only asks. The transfer ends as `cancelled`, or as it would have if it was too far along.
  void cancel() const;
  /// Once it is final.
  std::optional<TransferTimes> times() const;

 private:
  friend struct detail::Handles;
  explicit Transfer(const Completion& completion) : Completion(completion) {}
};

/// A fetch_add or a compare_swap. It is never retried: if it may or may not have been executed, the
/// text of its error says that the outcome is unknown. If only its notification failed, it says
/// that it was executed.
class RAILIO_API Atomic : public Transfer {
 public:
  /// The value that was there before.
  Result<std::uint64_t> wait(Seconds timeout = forever) const;

 private:
  friend struct detail::Handles;
  explicit Atomic(const Transfer& transfer) : Transfer(transfer) {}
};

/// Waits until all are final, and then gives the first error among them.
RAILIO_API Status wait_all(std::span<const Transfer> transfers, Seconds timeout = forever);
inline Status wait_all(std::initializer_list<Transfer> transfers, Seconds timeout = forever) {
  return wait_all(std::span(transfers), timeout);
}

/// The result of a call that waits on a peer, for callers that must not block.
template <class T>
class Pending : public Completion {
 public:
  Result<T> wait(Seconds timeout = forever) const { return Completion::wait(timeout).map(value_); }

 private:
  friend struct detail::Handles;
  Pending(const Completion& completion, std::function<T()> value)
      : Completion(completion), value_(std::move(value)) {}

  std::function<T()> value_;
};

}  // namespace railio
