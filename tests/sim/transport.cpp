// The simulated fabric's data path: what NICs do with posted work.
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "engine/base/bytes.h"
#include "tests/sim/state.h"

namespace railio::sim {
namespace {

constexpr std::size_t most_held_placements = 512;

class Transport {
 public:
  explicit Transport(State& state) : state_(state) {}

  /// Moves part of the oldest request of the queue pair.
  void advance(Qp& qp) {
    Qp::Send& send = qp.sends.front();
    if (qp.sends.size() == 1 && std::exchange(state_.loses_next_tail, false)) {
      qp.lost_tail = true;
      return wait_out_timeout(qp);
    }
    Qp* peer = fits_switches(qp, send) ? peer_of(qp) : nullptr;
    if (peer != nullptr && qp.nic->link == Fabric::Link::acks_lost) {
      if (is_atomic(send.request)) execute(*peer, send);
      for (const Qp::Send& packets : take_on_the_way(qp, qp.sends.size())) arrive(*peer, packets);
      peer = nullptr;
    }
    if (peer == nullptr && state_.clock && qp.tries++ <= qp.attributes.retry_cnt) {
      return wait_out_timeout(qp);
    }
    qp.tries = 0;
    int status = peer == nullptr ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
    if (status == IBV_WC_SUCCESS && send.moved == 0) status = state_.injected("deliver");
    if (status == IBV_WC_SUCCESS && send.length == state_.refused_length.first)
      status = state_.refused_length.second;
    if (status == IBV_WC_SUCCESS && is_atomic(send.request)) {
      status = atomic(qp, *peer, send);
    } else if (status == IBV_WC_SUCCESS && !send.delivered) {
      const std::uint64_t before = send.moved;
      status = send.request.opcode == IBV_WR_SEND ? message(qp, *peer, send)
                                                  : one_sided(qp, *peer, send);
      take_time(*qp.nic, send.moved - before);
    }
    if (status == IBV_WC_SUCCESS && send.moved < send.length) return;
    end_send(qp, static_cast<ibv_wc_status>(status));
    if (status == IBV_WC_SUCCESS) return;
    flush(qp);
    if (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR) flush(*peer);
  }

  void stop(Qp& qp) {
    const bool was_connected = qp.state == IBV_QPS_RTR || qp.state == IBV_QPS_RTS;
    qp.state = IBV_QPS_ERR;
    State::place(qp.bound_for_host);
    if (was_connected && state_.clock && !qp.is_loopback())
      qp.nic->closed_at[qp.qp_num] = state_.now();
  }

  /// Some of what it had to send has left already, and sits in a switch.
  void leave_strays(Qp& qp) {
    if (qp.state != IBV_QPS_RTS || !state_.clock || qp.sends.empty() || qp.peer_nic == nullptr ||
        state_.held || !fits_switches(qp, qp.sends.front())) {
      return;
    }
    const Qp* peer = addressee(*qp.peer_nic, qp.attributes.dest_qp_num, qp.attributes.sq_psn);
    if (peer == nullptr || !reaches(qp, *peer)) return;
    const std::uint64_t longest = state_.random() % 2 == 0 ? 10 : 20'000;
    const auto delay = std::chrono::microseconds(state_.random() % longest);
    state_.strays.emplace(state_.now() + delay,
                          Strays{qp.peer_nic, peer->qp_num, qp.attributes.sq_psn,
                                 take_on_the_way(qp, state_.random() % 8)});
  }

  void land(const Strays& strays) {
    Qp* const peer = addressee(*strays.to, strays.qpn, strays.psn);
    if (peer == nullptr) return;
    for (const Qp::Send& send : strays.sends) arrive(*peer, send);
    state_.counts.late_packets += strays.sends.size();
  }

  void bind_window(Qp& qp) {
    const auto& bind = qp.sends.front().request.bind_mw;
    const ibv_mw_bind_info& range = bind.bind_info;
    Mw& window = *static_cast<Mw*>(bind.mw);
    Mr& mr = *static_cast<Mr*>(range.mr);
    state_.expect(qp.sends.size() == 1 && window.bound_to == nullptr && bind.rkey != window.rkey &&
                      bind.rkey >> 8U == window.rkey >> 8U &&
                      find(qp, mr.lkey, range.addr, range.length,
                           IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE) == &mr,
                  "a window was bound wrongly");
    window.qp_serial = qp.serial;
    window.view = mr;
    window.view.rkey = bind.rkey;
    window.view.backing = at(mr, range.addr);
    window.view.iova = range.addr;
    window.view.length = range.length;
    window.view.access = range.mw_access_flags;
    ++(window.bound_to = &mr)->windows;
    end_send(qp, IBV_WC_SUCCESS);
  }

  void flush(Qp& qp) {
    stop(qp);
    while (!qp.receives.empty()) end_receive(qp, IBV_WC_WR_FLUSH_ERR, 0);
    while (!qp.sends.empty()) end_send(qp, IBV_WC_WR_FLUSH_ERR);
  }

 private:
  void wait_out_timeout(Qp& qp) const {
    qp.next_try = state_.now() + std::chrono::nanoseconds(4096UL << qp.attributes.timeout);
  }

  static Qp* addressee(const Nic& nic, std::uint32_t qpn, std::uint32_t psn) {
    const auto found = nic.qps.find(qpn);
    if (found == nic.qps.end()) return nullptr;
    Qp& qp = *found->second;
    return (qp.state == IBV_QPS_RTR || qp.state == IBV_QPS_RTS) && qp.attributes.rq_psn == psn
               ? &qp
               : nullptr;
  }

  /// Null if packets would be dropped on the way or on arrival.
  Qp* peer_of(const Qp& qp) const {
    const Nic* const nic = qp.peer_nic;
    if (nic == nullptr || !nic->passes_packets() || !qp.nic->passes_packets()) return nullptr;
    Qp* const peer = addressee(*nic, qp.attributes.dest_qp_num, qp.attributes.sq_psn);
    if (peer == nullptr || !reaches(qp, *peer) || !reaches(*peer, qp)) return nullptr;
    const bool sound = peer->attributes.dest_qp_num == qp.qp_num &&
                       peer->attributes.path_mtu == qp.attributes.path_mtu && peer->ece == qp.ece;
    state_.expect(sound, "a request went to a queue pair that does not match");
    return sound ? peer : nullptr;
  }

  void take_time(Nic& nic, std::uint64_t bytes) const {
    if (!state_.clock || nic.profile.bytes_per_second == 0) return;
    // It may catch up on the time between two steps.
    nic.busy_until =
        detail::later(std::max(nic.busy_until, state_.now() - std::chrono::microseconds(4)),
                      Seconds(static_cast<double>(bytes) / nic.profile.bytes_per_second));
  }

  /// Copies of the next writes and messages, which count as delivered from now on.
  std::vector<Qp::Send> take_on_the_way(Qp& qp, std::size_t most) {
    std::vector<Qp::Send> taken;
    for (Qp::Send& send : qp.sends) {
      if (send.request.opcode == IBV_WR_RDMA_READ || is_atomic(send.request) ||
          taken.size() == most)
        break;
      if (std::exchange(send.delivered, true)) continue;
      Qp::Send& copy = taken.emplace_back(send);
      send.moved = send.length;
      for (const ibv_sge& entry : std::exchange(copy.entries, {})) {
        const Mr* mr = find(qp, entry.lkey, entry.addr, entry.length, 0);
        state_.expect(mr != nullptr, "a local key or range was wrong");
        if (mr == nullptr) continue;
        copy.inline_bytes.insert(copy.inline_bytes.end(), at(*mr, entry.addr),
                                 at(*mr, entry.addr) + entry.length);
      }
    }
    return taken;
  }

  void arrive(Qp& peer, Qp::Send send) {
    if (send.request.opcode == IBV_WR_SEND) {
      message(peer, peer, send);
      return;
    }
    const auto& [address, key] = send.request.wr.rdma;
    const Mr* mr = find(peer, key, address, send.length, IBV_ACCESS_REMOTE_WRITE);
    state_.expect(mr != nullptr, "a key, a range or a right was wrong");
    if (mr != nullptr) store(peer, *mr, at(*mr, address), send.inline_bytes, true);
    if (mr != nullptr) announce(peer, send);
  }

  /// For a write that has arrived whole.
  int announce(Qp& peer, const Qp::Send& send) {
    if (send.request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return IBV_WC_SUCCESS;
    if (peer.receives.empty()) {
      state_.violation("an immediate found no receive");
      return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    State::place(peer.bound_for_host);
    end_receive(peer, IBV_WC_SUCCESS, send.length, send.request.imm_data);
    return IBV_WC_SUCCESS;
  }

  /// Once, however often it is sent. False if it is refused.
  bool execute(Qp& peer, Qp::Send& send) {
    if (send.delivered) return true;
    const auto& asked = send.request.wr.atomic;
    const Mr* mr =
        find(peer, asked.rkey, asked.remote_addr, sizeof send.old, IBV_ACCESS_REMOTE_ATOMIC);
    if (mr == nullptr || asked.remote_addr % sizeof send.old != 0 ||
        (peer.attributes.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) == 0) {
      state_.violation("an atomic's key, address or right was wrong");
      return false;
    }
    State::place(peer.bound_for_host);
    std::byte* const word = at(*mr, asked.remote_addr);
    std::memcpy(&send.old, word, sizeof send.old);
    const std::uint64_t value = send.request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD
                                    ? send.old + asked.compare_add
                                    : (send.old == asked.compare_add ? asked.swap : send.old);
    std::memcpy(word, &value, sizeof value);
    ++state_.counts.atomics;
    return send.delivered = true;
  }

  int atomic(Qp& qp, Qp& peer, Qp::Send& send) {
    if (!execute(peer, send)) return IBV_WC_REM_ACCESS_ERR;
    const ibv_sge& entry = send.entries.front();
    const Mr* local = find(qp, entry.lkey, entry.addr, sizeof send.old, IBV_ACCESS_LOCAL_WRITE);
    if (local == nullptr || send.length != sizeof send.old || qp.attributes.max_rd_atomic == 0) {
      state_.violation("an atomic's local memory or depth was wrong");
      return IBV_WC_LOC_PROT_ERR;
    }
    std::memcpy(at(*local, entry.addr), &send.old, sizeof send.old);
    send.moved = send.length;
    return IBV_WC_SUCCESS;
  }

  static bool fits_switches(const Qp& qp, const Qp::Send& send) {
    const ibv_mtu most = qp.nic->profile.switch_mtu;
    return qp.attributes.path_mtu <= most || send.length <= 128U << static_cast<unsigned>(most);
  }

  static bool reaches(const Qp& from, const Qp& to) {
    const ibv_ah_attr& route = from.attributes.ah_attr;
    const Profile& profile = to.nic->profile;
    const int port = to.attributes.port_num;
    if (from.nic->profile.infiniband != profile.infiniband ||
        from.nic->profile.network != profile.network)
      return false;
    if (profile.infiniband && route.dlid != to.nic->lid(port)) return false;
    if (route.is_global == 0) return profile.infiniband && !profile.needs_grh;
    const auto sources = from.nic->gids(from.attributes.port_num);
    const auto source = std::ranges::find(sources, route.grh.sgid_index, &ibv_gid_entry::gid_index);
    if (source == sources.end() || route.grh.hop_limit == 0) return false;
    // There is always a router on the way, which only RoCE v2 with a global address crosses.
    const bool routable = source->gid_type == IBV_GID_TYPE_ROCE_V2 && source->gid.raw[0] != 0xfe;
    return (routable || profile.infiniband) && source->gid.raw[0] == route.grh.dgid.raw[0] &&
           std::ranges::any_of(to.nic->gids(port), [&](const ibv_gid_entry& entry) {
             return std::ranges::equal(route.grh.dgid.raw, entry.gid.raw);
           });
  }

  const Mr* find(const Qp& qp, std::uint32_t key, std::uint64_t address, std::uint64_t length,
                 unsigned rights) const {
    const auto found = state_.mrs.find(key & ~1U);
    const auto window = state_.windows.find(key & ~0xffU);
    const bool by_window = window != state_.windows.end() && window->second->qp_serial == qp.serial;
    if (found == state_.mrs.end() && !by_window) return nullptr;
    state_.counts.writes_through_windows += by_window ? 1 : 0;
    const Mr& mr = by_window ? window->second->view : *found->second;
    const bool remote =
        (rights & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) !=
        0;
    const bool allowed = key == (remote ? mr.rkey : mr.lkey) && mr.pd == qp.pd &&
                         (mr.access & rights) == rights && address >= mr.iova &&
                         address + length <= mr.iova + mr.length;
    return allowed ? &mr : nullptr;
  }

  static std::byte* at(const Mr& mr, std::uint64_t address) {
    return mr.backing + (address - mr.iova);
  }

  int one_sided(Qp& qp, Qp& peer, Qp::Send& send) {
    const bool read = send.request.opcode == IBV_WR_RDMA_READ;
    const unsigned right = read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    const std::uint64_t remote_start = send.request.wr.rdma.remote_addr;
    const Mr* remote = find(peer, send.request.wr.rdma.rkey, remote_start, send.length, right);
    if (remote == nullptr || (peer.attributes.qp_access_flags & right) == 0) {
      state_.violation("a key, a range or a right was wrong");
      return IBV_WC_REM_ACCESS_ERR;
    }
    if (read && (qp.attributes.max_rd_atomic == 0 ||
                 qp.attributes.max_rd_atomic > peer.attributes.max_dest_rd_atomic)) {
      state_.violation("the READ depth is not what the responder granted");
      return IBV_WC_REM_INV_REQ_ERR;
    }
    std::uint64_t into = send.moved;
    auto entry = send.entries.begin();
    for (; into >= entry->length; ++entry) into -= entry->length;
    const Mr* local =
        find(qp, entry->lkey, entry->addr, entry->length, read ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (local == nullptr) {
      state_.violation("a local key or range was wrong");
      return IBV_WC_LOC_PROT_ERR;
    }
    const std::uint64_t bytes =
        std::min<std::uint64_t>(entry->length - into, 1 + state_.random() % largest_burst(*qp.nic));
    std::byte* const near = at(*local, entry->addr + into);
    std::byte* const far = at(*remote, remote_start + send.moved);
    if (read) {
      state_.expect(!(qp.nic->profile.scatters_to_cqe && qp.signals_all && local->on_gpu &&
                      send.length <= 64),
                    "the CPU would have copied a small READ into GPU memory");
      before_read(peer, *remote);
      store(qp, *local, near, {far, bytes}, false);
    } else {
      store(peer, *remote, far, {near, bytes}, true);
    }
    send.moved += bytes;
    state_.counts.bytes_by_flow_label[qp.attributes.ah_attr.grh.flow_label] += bytes;
    state_.counts.bytes_by_traffic_class[qp.attributes.ah_attr.grh.traffic_class] += bytes;
    state_.trace(bytes);
    return send.moved == send.length ? announce(peer, send) : IBV_WC_SUCCESS;
  }

  /// A slow link sends packet by packet, and takes turns among its queue pairs.
  static std::uint64_t largest_burst(const Nic& nic) {
    const double rate = nic.profile.bytes_per_second;
    return rate > 0 && rate < 1e9 ? 4096 : 32768;
  }

  static void before_read(Qp& responder, const Mr& mr) {
    State::place(responder.bound_for_host);
    if (!mr.on_gpu) return;
    Nic& nic = *responder.nic;
    const auto end =
        nic.bound_for_gpu.begin() + static_cast<std::ptrdiff_t>(std::exchange(nic.pushed, 0));
    std::vector<Placement> visible(std::make_move_iterator(nic.bound_for_gpu.begin()),
                                   std::make_move_iterator(end));
    nic.bound_for_gpu.erase(nic.bound_for_gpu.begin(), end);
    State::place(visible);
    if ((mr.access & IBV_ACCESS_RELAXED_ORDERING) == 0) State::place(nic.bound_for_gpu, mr.lkey);
  }

  void store(Qp& receiver, const Mr& mr, std::byte* to, ByteView bytes, bool may_linger) const {
    if (mr.on_gpu && !state_.gpu.ordered) {
      Nic& nic = *receiver.nic;
      nic.bound_for_gpu.push_back({to, {bytes.begin(), bytes.end()}, mr.lkey});
      if ((mr.access & IBV_ACCESS_RELAXED_ORDERING) == 0 && !mr.is_cached) {
        nic.pushed = nic.bound_for_gpu.size();
      }
    } else if (may_linger) {
      if (receiver.bound_for_host.size() == most_held_placements)
        State::place(receiver.bound_for_host);
      receiver.bound_for_host.push_back({to, {bytes.begin(), bytes.end()}, mr.lkey});
    } else {
      detail::copy_bytes(bytes, to);
    }
  }

  int message(Qp& qp, Qp& peer, Qp::Send& send) {
    Bytes bytes = std::move(send.inline_bytes);
    for (const ibv_sge& entry : send.entries) {
      const Mr* mr = find(qp, entry.lkey, entry.addr, entry.length, 0);
      if (mr == nullptr) return IBV_WC_LOC_PROT_ERR;
      bytes.insert(bytes.end(), at(*mr, entry.addr), at(*mr, entry.addr) + entry.length);
    }
    if (peer.receives.empty()) {
      state_.violation("a message found no receive");
      return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    const ibv_sge entry = peer.receives.front().entry;
    const Mr* mr = find(peer, entry.lkey, entry.addr, bytes.size(), IBV_ACCESS_LOCAL_WRITE);
    if (mr == nullptr || mr->on_gpu || bytes.size() > entry.length) {
      state_.violation("a message does not fit its receive");
      return IBV_WC_REM_INV_REQ_ERR;
    }
    State::place(peer.bound_for_host);
    detail::copy_bytes(bytes, at(*mr, entry.addr));
    end_receive(peer, IBV_WC_SUCCESS, bytes.size());
    send.moved = send.length;
    return IBV_WC_SUCCESS;
  }

  ibv_wc scrambled(const Qp& qp, std::uint64_t id, ibv_wc_status status) const {
    ibv_wc completion{};
    completion.wr_id = id;
    completion.status = status;
    completion.qp_num = qp.qp_num;
    completion.vendor_err = status == IBV_WC_SUCCESS ? 0 : 0x80U + status;
    completion.opcode = state_.random() % 2 == 0 ? IBV_WC_RECV : IBV_WC_SEND;
    completion.byte_len = static_cast<std::uint32_t>(state_.random());
    completion.wc_flags = static_cast<unsigned>(state_.random());
    return completion;
  }

  void end_send(Qp& qp, ibv_wc_status status) {
    const ibv_send_wr request = qp.sends.front().request;
    qp.sends.pop_front();
    ++qp.sends_ended;
    if (status == IBV_WC_SUCCESS && !qp.signals_all &&
        (request.send_flags & IBV_SEND_SIGNALED) == 0)
      return;
    ibv_wc completion = scrambled(qp, request.wr_id, status);
    if (status == IBV_WC_SUCCESS && std::exchange(state_.corrupt_next, false))
      completion.wr_id += 1 << 20;
    complete(*static_cast<Cq*>(qp.send_cq), {completion, qp.qp_num, true, qp.sends_ended});
  }

  void end_receive(Qp& qp, ibv_wc_status status, std::size_t bytes,
                   std::optional<std::uint32_t> immediate = {}) {
    ibv_wc completion = scrambled(qp, qp.receives.front().id, status);
    qp.receives.pop_front();
    if (status == IBV_WC_SUCCESS) {
      completion.byte_len = static_cast<std::uint32_t>(bytes);
      completion.wc_flags = immediate ? IBV_WC_WITH_IMM : 0;
      completion.imm_data = immediate.value_or(completion.imm_data);
    }
    complete(*static_cast<Cq*>(qp.recv_cq), {completion, qp.qp_num, false, ++qp.receives_ended});
  }

  void complete(Cq& cq, const Cq::Entry& entry) {
    state_.expect(cq.entries.size() < static_cast<std::size_t>(cq.cqe),
                  "a completion queue overran");
    state_.trace(entry.completion.wr_id);
    cq.entries.push_back(entry);
    if (!std::exchange(cq.armed, false)) return;
    static_cast<Channel*>(cq.channel)->events.push_back(&cq);
    eventfd_write(cq.channel->fd, 1);
  }

  State& state_;
};

detail::TimePoint ready_at(const Qp& qp) { return std::max(qp.next_try, qp.nic->busy_until); }

}  // namespace

bool State::step() {
  if (held) return false;
  const detail::TimePoint at = now();
  bool worked = false;
  for (; !strays.empty() && strays.begin()->first <= at; worked = true) {
    Transport(*this).land(strays.extract(strays.begin()).mapped());
  }
  std::erase_if(busy, [](const auto& entry) { return entry.second->sends.empty(); });
  std::vector<Qp*> ready;
  for (const auto& [serial, qp] : busy) {
    if (ready_at(*qp) <= at) ready.push_back(qp);
  }
  if (ready.empty()) return worked;
  std::ranges::shuffle(ready, random);
  ready.resize(1 + random() % ready.size());
  for (Qp* qp : ready) {
    for (auto turns = 1 + random() % 48; turns > 0 && !qp->sends.empty() && ready_at(*qp) <= at;
         --turns) {
      Transport(*this).advance(*qp);
    }
  }
  return true;
}

detail::TimePoint State::next_due() const {
  if (held) return detail::never;
  detail::TimePoint due = strays.empty() ? detail::never : strays.begin()->first;
  for (const auto& [serial, qp] : busy) {
    if (!qp->sends.empty()) due = std::min(due, ready_at(*qp));
  }
  return due;
}

void State::enter_error(Qp& qp) {
  Transport(*this).leave_strays(qp);
  Transport(*this).flush(qp);
}

void State::bind_window(Qp& qp) { Transport(*this).bind_window(qp); }

void State::kill(Qp& qp) {
  Transport(*this).leave_strays(qp);
  Transport(*this).stop(qp);
  qp.sends.clear();
  qp.receives.clear();
}

void State::place(std::vector<Placement>& held, std::uint32_t only_key) {
  std::erase_if(held, [only_key](const Placement& placement) {
    if (only_key != 0 && placement.key != only_key) return false;
    detail::copy_bytes(placement.bytes, placement.to);
    return true;
  });
}

}  // namespace railio::sim
