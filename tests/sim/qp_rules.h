#pragma once

#include "tests/sim/state.h"

/// What a simulated queue pair accepts. With the fabric's lock; each gives 0 or an errno.
namespace railio::sim {

int move_to_next_state(State& state, Qp& qp, const ibv_qp_attr& attributes, int mask);
int queue_request(State& state, Qp& qp, const ibv_send_wr& request);
int query_ece_of(const Qp& qp, ibv_ece& ece);
int set_ece_of(State& state, Qp& qp, const ibv_ece& ece);

}  // namespace railio::sim
