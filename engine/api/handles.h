#pragma once

#include "engine/api/core.h"
#include "railio/engine.h"

namespace railio::detail {

using CorePtr = std::shared_ptr<Core>;

// What the copies of one public handle share. Dropping the last copy takes the engine's lock, so
// the core never holds one of these.

struct EngineHandle {
  explicit EngineHandle(CorePtr engine) : core(std::move(engine)) {}
  EngineHandle(const EngineHandle&) = delete;
  EngineHandle& operator=(const EngineHandle&) = delete;
  ~EngineHandle() { core->close(); }

  const CorePtr core;
};

/// Takes over one hold on the state. Each derived handle gives it back in its destructor.
template <class State>
struct Hold {
  Hold(CorePtr engine, std::shared_ptr<State> held)
      : core(std::move(engine)), state(std::move(held)) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  const CorePtr core;
  const std::shared_ptr<State> state;
};

/// If there is no memory for the handle, the hold is given back, or peers could go on using memory
/// whose owner has no way to close it.
template <class Handle, class State>
std::shared_ptr<Handle> take_hold(const CorePtr& core, const std::shared_ptr<State>& state) {
  try {
    return std::make_shared<Handle>(core, state);
  } catch (const std::bad_alloc&) {
    const Handle dropped(core, state);
    throw;
  }
}

struct RegionHandle : Hold<RegionState> {
  using Hold::Hold;
  ~RegionHandle();

  /// For a region from allocate(): it outlasts the closing.
  std::shared_ptr<std::byte> allocation;
};

struct SessionHandle : Hold<SessionState> {
  using Hold::Hold;
  ~SessionHandle();
};

struct LeaseHandle : Hold<LeaseState> {
  using Hold::Hold;
  ~LeaseHandle();
};

struct ListenerHandle : Hold<ListenerState> {
  using Hold::Hold;
  ~ListenerHandle();
};

/// Keeps a channel's rings mapped for its messages and reservations, but not the channel open.
struct ChannelUse : Hold<ChannelState> {
  using Hold::Hold;
};

struct ChannelHandle {
  ChannelHandle(CorePtr core, std::shared_ptr<ChannelState> channel)
      : use(std::make_shared<ChannelUse>(std::move(core), std::move(channel))) {}
  ChannelHandle(const ChannelHandle&) = delete;
  ChannelHandle& operator=(const ChannelHandle&) = delete;
  ~ChannelHandle();

  const std::shared_ptr<ChannelUse> use;
};

/// The one way into and out of the public handles.
struct Handles {
  template <class Handle, class... Args>
  static Handle make(Args&&... args) {
    return Handle(std::forward<Args>(args)...);
  }

  template <class Handle = Completion, class... Args>
  static Handle watch(CorePtr core, std::shared_ptr<Outcome> outcome, Args&&... args) {
    return Handle(Completion(std::move(core), std::move(outcome)), std::forward<Args>(args)...);
  }

  /// Says whether it is done by the deadline.
  static bool await(const Completion& work, TimePoint deadline) {
    if (const Outcome& outcome = *work.outcome_; outcome.is_brief) {
      work.core_->workers.spin_until([&] { return outcome.done(); },
                                     outcome.worker.load(std::memory_order_relaxed), deadline);
    }
    if (!work.done())
      return work.core_->wait(
          work.outcome_->waiters, [&] { return work.done(); }, deadline);
    work.core_->flush_output();
    return true;
  }

  static const CorePtr& core(const Completion& completion) { return completion.core_; }
  static Outcome& outcome(const Completion& completion) { return *completion.outcome_; }
  static const RegionHandle& of(const Region& region) { return *region.handle_; }
  static const CorePtr& core(const Peer& peer) { return peer.core_; }
  static const CorePtr& core(const IOEngine& engine) { return engine.handle_->core; }
  static const auto& state(const Peer& peer) { return peer.state_; }
  static const CorePtr& core(const RemoteRegion& region) { return region.core_; }
  static const auto& state(const RemoteRegion& region) { return region.state_; }
};

/// A Pending that has failed already.
template <class T>
Pending<T> refused(CorePtr core, const Error& error) {
  auto outcome = std::make_shared<Outcome>();
  outcome->finish(error);
  return Handles::watch<Pending<T>>(std::move(core), std::move(outcome), std::function<T()>());
}

/// The endpoint as peers get it.
control::Endpoint public_endpoint(const Core& core);

/// Refuses a region of another engine.
Result<RegionPtr> own_region(const CorePtr& core, const Region& region);
Status check_lengths(std::size_t local, std::size_t remote);
/// Checks the regions of a session, as far as that needs no lock.
Result<std::vector<RegionPair>> pair_up(const CorePtr& core, std::span<const Region> local,
                                        std::span<const RemoteRegion> remote);

/// Gives the error of a call that submits nothing, and ends the lease that it named, if any.
tl::unexpected<Error> refuse(const CorePtr& core, TransferTable& transfers, const How& how,
                             const Error& error);

Result<Transfer> submit(const CorePtr& core, const OperationPtr& operation, const How& how,
                        std::uint64_t local_gpus = 0);
Result<Transfer> submit(const CorePtr& core, const SessionPtr& session, Op op, Result<Plan> plan,
                        const How& how);

}  // namespace railio::detail
