#include "tests/sim/qp_rules.h"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace railio::sim {
namespace {

constexpr std::uint32_t ece_vendor = 0x15b3;

int mask_for(ibv_qp_state state) {
  if (state == IBV_QPS_INIT)
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  if (state == IBV_QPS_RTR) {
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

int apply(State& state, Qp& qp, const ibv_qp_attr& given) {
  const Profile& p = qp.nic->profile;
  ibv_qp_attr& kept = qp.attributes;
  if (given.qp_state == IBV_QPS_INIT) {
    if ((given.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) != 0 && !p.takes_atomic_flag)
      return EINVAL;
    kept.pkey_index = given.pkey_index;
    kept.port_num = given.port_num;
    kept.qp_access_flags = given.qp_access_flags;
  } else if (given.qp_state == IBV_QPS_RTR) {
    state.expect(given.path_mtu <= p.mtu && given.max_dest_rd_atomic <= p.max_rd_atom &&
                     given.ah_attr.port_num == kept.port_num,
                 "a queue pair's MTU, responder depth or port is wrong");
    if (qp.nic->responder_slots_used + given.max_dest_rd_atomic > p.true_responder_slots)
      return EINVAL;
    qp.nic->responder_slots_used += given.max_dest_rd_atomic;
    const ibv_ah_attr& route = kept.ah_attr = given.ah_attr;
    const std::size_t host =
        p.infiniband ? route.dlid : route.grh.dgid.raw[14] * 256U + route.grh.dgid.raw[15];
    if (host / 4 - 1 < state.nics.size()) qp.peer_nic = &state.nics[host / 4 - 1];
    const auto closed = qp.nic->closed_at.find(qp.qp_num);
    state.expect(
        closed == qp.nic->closed_at.end() || state.now() - closed->second > std::chrono::seconds(4),
        "a queue pair's number was used again while old packets could arrive");
    kept.path_mtu = given.path_mtu;
    kept.dest_qp_num = given.dest_qp_num;
    kept.rq_psn = given.rq_psn;
    kept.max_dest_rd_atomic = given.max_dest_rd_atomic;
  } else {
    state.expect(given.max_rd_atomic <= p.max_rd_atom && given.sq_psn < 1U << 24U,
                 "a queue pair's READ depth or PSN is wrong");
    kept.sq_psn = given.sq_psn;
    kept.timeout = given.timeout;
    kept.retry_cnt = given.retry_cnt;
    kept.max_rd_atomic = given.max_rd_atomic;
    state.trace(given.sq_psn);
    const bool moves_data = kept.qp_access_flags != 0 || kept.max_rd_atomic != 0;
    if (moves_data && !qp.is_loopback())
      state.connections.push_back({qp.nic->name, kept, qp.capacity, qp.ece});
  }
  return 0;
}

int accept(State& state, Qp& qp, const ibv_send_wr& request) {
  if (const int code = state.injected("send_request")) return code;
  const Profile& p = qp.nic->profile;
  const bool has_immediate = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (has_immediate && !p.immediates) return EINVAL;
  const bool binds = request.opcode == IBV_WR_BIND_MW;
  if (const int code = binds ? state.injected("bind_mw") : 0) return code;
  Qp::Send send{request, {request.sg_list, request.sg_list + request.num_sge}, {}, 0, 0};
  bool sound = qp.state >= IBV_QPS_RTS && (request.num_sge > 0 || binds) &&
               (p.atomics || !is_atomic(request)) &&
               send.entries.size() <= qp.capacity.max_send_sge &&
               request.num_sge <= p.true_max_sge &&
               (request.opcode != IBV_WR_RDMA_READ || request.num_sge <= p.max_sge_rd);
  for (const ibv_sge& entry : send.entries) {
    send.length += entry.length;
    sound &= entry.length > 0;
  }
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  sound &=
      send.length <= p.max_message &&
      (!is_inline || (request.opcode == IBV_WR_SEND && send.length <= qp.capacity.max_inline_data));
  const bool full = qp.sends_posted - qp.sends_freed >= qp.capacity.max_send_wr;
  state.expect(sound, "a request was malformed, beyond a limit, or too early");
  state.expect(!full, "a send queue overflowed");
  if (!sound || full) return ENOMEM;

  Fabric::Counts& counts = state.counts;
  ++counts.requests;
  counts.gather_entries += send.entries.size();
  counts.longest_request = std::max(counts.longest_request, send.length);
  counts.messages += request.opcode == IBV_WR_SEND ? 1 : 0;
  counts.immediates += has_immediate ? 1 : 0;
  counts.inline_messages += is_inline ? 1 : 0;
  for (const ibv_sge& entry :
       is_inline ? std::exchange(send.entries, {}) : std::vector<ibv_sge>()) {
    const auto* bytes = std::bit_cast<const std::byte*>(entry.addr);
    send.inline_bytes.insert(send.inline_bytes.end(), bytes, bytes + entry.length);
  }
  if (std::exchange(qp.lost_tail, false)) qp.next_try = {};
  ++qp.sends_posted;
  qp.sends.push_back(std::move(send));
  if (binds && qp.state == IBV_QPS_RTS) state.bind_window(qp);
  return 0;
}

int drop(State& state, Qp& qp, const ibv_send_wr& write) {
  if ((write.send_flags & IBV_SEND_SIGNALED) == 0) {
    ++state.counts.requests;
    return 0;
  }
  ibv_sge byte{write.sg_list->addr, 1, write.sg_list->lkey};
  ibv_send_wr shortened = write;
  shortened.sg_list = &byte;
  shortened.num_sge = 1;
  return accept(state, qp, shortened);
}

}  // namespace

int move_to_next_state(State& state, Qp& qp, const ibv_qp_attr& attributes, int mask) {
  if (qp.state == IBV_QPS_ERR) return EINVAL;
  if (attributes.qp_state != qp.state + 1 || mask != mask_for(attributes.qp_state)) {
    state.violation("a queue pair was given a wrong transition or mask");
    return EINVAL;
  }
  if (const int code = apply(state, qp, attributes)) return code;
  qp.state = attributes.qp_state;
  return 0;
}

int query_ece_of(const Qp& qp, ibv_ece& ece) {
  const std::uint32_t offered = qp.nic->profile.ece;
  ece = {ece_vendor, qp.state < IBV_QPS_RTR ? offered : qp.ece, 0};
  return offered != 0 ? 0 : EOPNOTSUPP;
}

int set_ece_of(State& state, Qp& qp, const ibv_ece& ece) {
  if (qp.nic->profile.ece == 0) return EOPNOTSUPP;
  if (const int code = state.injected("set_ece")) return code;
  if (qp.state == IBV_QPS_ERR) return EINVAL;
  state.expect(qp.state == IBV_QPS_INIT, "ECE was set after the move to RTR");
  if (ece.vendor_id != ece_vendor || ece.comp_mask != 0) return EINVAL;
  qp.ece = ece.options & qp.nic->profile.ece;
  return 0;
}

int queue_request(State& state, Qp& qp, const ibv_send_wr& request) {
  const bool drops = state.drops_writes && request.opcode == IBV_WR_RDMA_WRITE;
  return drops ? drop(state, qp, request) : accept(state, qp, request);
}

}  // namespace railio::sim
