#pragma once

#include "engine/runtime/monitor.h"

namespace railio::detail {

/// An object's state, under the engine's lock. The transitions that exist are listed once, in a
/// function `can_enter(State next, State from)` beside the enum.
template <class State>
class StateMachine {
 public:
  explicit StateMachine(State initial) : state_(initial) {}

  operator State() const { return assert_locked(), state_; }
  void enter(State next) {
    RAILIO_ASSERT(can_enter(next, *this));
    state_ = next;
  }

 private:
  State state_;
};

}  // namespace railio::detail
