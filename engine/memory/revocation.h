#pragma once

#include <atomic>
#include <cstdint>

#include "engine/base/weak_list.h"
#include "engine/runtime/runtime.h"

namespace railio::detail {

/// Lets lanes into the memory of a region or under a lease, for one copy at a time, until it is
/// sealed. Safe from any thread.
class Gate {
 public:
  bool enter() {
    if ((state_.fetch_add(1) & sealed) == 0) return true;
    leave();
    return false;
  }
  void leave() { state_.fetch_sub(1); }
  void seal() { state_.fetch_or(sealed); }
  bool is_sealed() const { return (state_.load() & sealed) != 0; }
  /// Sealed, with nobody inside.
  bool is_drained() const { return state_.load() == sealed; }

 private:
  static constexpr std::uint64_t sealed = std::uint64_t{1} << 63U;
  std::atomic<std::uint64_t> state_ = 0;
};

/// Something that can touch a region, and so has to let go before the region is closed: a session,
/// a peer that has its keys, or a peer that has it mapped.
class RegionUser {
 public:
  virtual ~RegionUser() = default;
  /// Calls `released` once it can no longer touch the region, perhaps before it returns.
  virtual void release_region(std::uint64_t region, const Error& why, Task released) = 0;
  /// The region has been tried on further rails, or its rails have been ranked anew.
  virtual void keys_changed(std::uint64_t /*region*/) {}
};

/// Asks all users to release the region, and defers `then` once they have.
void release_from_users(Monitor& monitor, const WeakList<RegionUser>& users, std::uint64_t region,
                        const Error& why, Task then);

/// Calls `then` once a sealed gate is empty. A lane leaves a gate without taking the engine's lock,
/// so this polls, ever less often. `gates` stand for as long as `then` does.
void when_drained(Timers& timers, std::vector<const Gate*> gates, Task then, Duration waited = {});

/// What one peer has been asked to give back. A peer that does not answer in `fence_timeout` is
/// fenced. After that, until it is heard from, it is fenced at once.
class Recalls {
 public:
  enum class Kind : std::uint8_t { region, lease };
  using Key = std::pair<Kind, std::uint64_t>;
  /// Cuts off the peer's access, and then calls its second argument.
  using Fence = std::function<void(Kind, Task)>;

  struct Recall {
    /// Deferred once the peer has answered, or is fenced.
    Task done;
    /// Called before a fence.
    Task overdue{};
    /// Even an unresponsive peer gets the whole timeout.
    bool always_waits = false;
    TimerId timer{};
  };

  Recalls(Runtime& runtime, Fence fence) : runtime_(runtime), fence_(std::move(fence)) {}

  void start(Key key, Recall recall);
  /// Does nothing for a recall that was not started.
  void complete(Key key);
  /// For a peer that is gone. It must be called before this is destroyed.
  void complete_all();
  void heard_from_peer() { is_unresponsive_ = false; }

 private:
  void expire(Key key);

  Runtime& runtime_;
  const Fence fence_;
  std::map<Key, Recall> pending_;
  bool is_unresponsive_ = false;
};

}  // namespace railio::detail
