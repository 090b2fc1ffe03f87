#pragma once

#include <condition_variable>
#include <deque>

#include <map>
#include <mutex>
#include <random>

#include "railio/types.h"
#include "tests/sim/fabric.h"

/// The inside of the simulated fabric. Each object extends the verbs structure that stands for it.
namespace railio::sim {

/// Bytes that have been acknowledged, and are not yet in memory.
struct Placement {
  std::byte* to = nullptr;
  Bytes bytes;
  std::uint32_t key = 0;
};

struct Context;
struct Qp;

struct Nic : ibv_device {
  Profile profile;
  std::uint16_t number = 0;
  int responder_slots_used = 0;
  std::vector<Placement> bound_for_gpu;
  /// How many of those a strictly ordered write has pushed on, so that a read makes them visible.
  std::size_t pushed = 0;

  Fabric::Link link = Fabric::Link::up;
  bool removed = false;
  /// Its removal waits until it has been closed, and raises no event.
  bool is_leaving = false;
  detail::TimePoint busy_until{};
  std::vector<Context*> contexts;
  /// Numbers are a device's own, so the same ones are in use on many.
  std::map<std::uint32_t, std::unique_ptr<Qp>> qps;
  std::uint32_t last_qpn = 0;
  std::map<std::uint32_t, detail::TimePoint> closed_at;

  bool is_port_down() const {
    return link == Fabric::Link::port_down || link == Fabric::Link::port_down_unheard;
  }
  bool passes_packets() const {
    return !removed && !is_leaving && !is_port_down() && link != Fabric::Link::black_hole;
  }
  void raise(const ibv_async_event& event) const;
  void raise_for_ports(ibv_event_type type) const;

  /// The table has gaps, and its usable RoCE entry is not the first.
  std::vector<ibv_gid_entry> gids(int port) const;
  rdma::NetInterface interface() const;
  std::uint16_t lid(int port) const {
    return profile.infiniband ? static_cast<std::uint16_t>(number * 4 + port) : 0;
  }
};

struct Context : ibv_context {
  Nic* nic = nullptr;
  int children = 0;
  std::deque<ibv_async_event> events;
  unsigned unacknowledged = 0;
  /// Objects whose destruction has failed, with what it would have done.
  std::vector<std::pair<void*, std::function<void()>>> undestroyed;
};

struct Pd : ibv_pd {
  int children = 0;
};

struct Mr : ibv_mr {
  std::uint64_t iova = 0;
  std::byte* backing = nullptr;
  unsigned access = 0;
  bool on_gpu = false;
  bool is_cached = false;
  int windows = 0;
};

/// Of type 2: it serves the queue pair that bound it, and no other.
struct Mw : ibv_mw {
  std::uint64_t qp_serial = 0;
  /// What it gives, once it is bound.
  Mr view{};
  Mr* bound_to = nullptr;
};

struct Cq;

struct Channel : ibv_comp_channel {
  std::deque<Cq*> events;
};

struct Cq : ibv_cq {
  struct Entry {
    ibv_wc completion{};
    std::uint32_t qpn = 0;
    bool is_send = false;
    /// Polling it frees the slots of its queue up to here.
    std::uint64_t frees = 0;
  };

  std::deque<Entry> entries;
  bool armed = false;
  int users = 0;
  std::size_t promised = 0;
  bool asked_to_go = false;
  unsigned unacknowledged = 0;
};

inline bool is_atomic(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
         request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

struct Qp : ibv_qp {
  struct Send {
    ibv_send_wr request{};
    std::vector<ibv_sge> entries;
    Bytes inline_bytes;
    std::uint64_t length = 0;
    std::uint64_t moved = 0;
    /// It has arrived, and its acknowledgement has not.
    bool delivered = false;
    /// What an atomic found, which the responder keeps for a repeat.
    std::uint64_t old = 0;
  };
  struct Receive {
    std::uint64_t id = 0;
    ibv_sge entry{};
  };

  /// Unique in the fabric.
  std::uint64_t serial = 0;
  Nic* nic = nullptr;
  Nic* peer_nic = nullptr;
  ibv_qp_cap capacity{};
  bool signals_all = false;
  bool asked_to_stop = false;
  ibv_qp_attr attributes{};
  std::deque<Send> sends;
  std::deque<Receive> receives;
  std::uint64_t sends_posted = 0;
  std::uint64_t sends_ended = 0;
  std::uint64_t sends_freed = 0;
  std::uint64_t receives_posted = 0;
  std::uint64_t receives_ended = 0;
  std::uint64_t receives_freed = 0;
  std::vector<Placement> bound_for_host;
  /// After a loss, it waits out its timeout.
  detail::TimePoint next_try{};
  unsigned tries = 0;
  /// Only its last packet was lost, which the responder asks for as soon as another follows.
  bool lost_tail = false;
  std::uint32_t ece = 0;

  bool is_loopback() const { return peer_nic == nic && attributes.dest_qp_num == qp_num; }
};

/// Requests that were on their way when their queue pair stopped.
struct Strays {
  Nic* to = nullptr;
  std::uint32_t qpn = 0;
  std::uint32_t psn = 0;
  /// Each has its bytes inline.
  std::vector<Qp::Send> sends;
};

struct State {
  struct Failure {
    int code = 0;
    int skip = 0;
    int count = 0;
  };

  State(std::uint64_t seed, Fabric::GpuBus bus) : random(seed), gpu(std::move(bus)) {}

  void violation(std::string what) { violations.push_back(std::move(what)); }
  void expect(bool holds, const char* what) {
    if (!holds) violation(what);
  }
  /// The code with which this call should fail, or 0.
  int injected(const std::string& call);
  void trace(std::uint64_t value) { counts.trace = (counts.trace ^ value) * 0x100000001b3U; }

  detail::TimePoint now() const { return clock ? clock() : detail::TimePoint(); }
  Nic& nic(Fabric::NicId id);
  void add_nic(std::size_t host, const Profile& profile);
  Nic& make_nic(const Profile& profile, const std::string& name);

  // In transport.cpp.
  bool step();
  detail::TimePoint next_due() const;
  void enter_error(Qp& qp);
  /// At once, since no packet is needed.
  void bind_window(Qp& qp);
  /// With no completions.
  void kill(Qp& qp);
  /// Puts held bytes in place: all, or those under one key.
  static void place(std::vector<Placement>& held, std::uint32_t only_key = 0);

  mutable std::mutex mutex;
  std::condition_variable changed;
  std::mt19937_64 random;
  Fabric::GpuBus gpu;
  std::function<detail::TimePoint()> clock;
  std::deque<Nic> nics;
  std::vector<std::vector<Nic*>> hosts;
  /// By serial number: all that have requests, and some that no longer do.
  std::map<std::uint64_t, Qp*> busy;
  std::multimap<detail::TimePoint, Strays> strays;
  std::map<std::uint32_t, std::unique_ptr<Mr>> mrs;
  /// By their keys, less the byte that a bind chooses.
  std::map<std::uint32_t, std::unique_ptr<Mw>> windows;
  std::uint32_t last_number = 0;
  bool held = false;
  bool drops_writes = false;
  bool stopping = false;
  bool corrupt_next = false;
  bool loses_next_tail = false;
  std::pair<std::uint64_t, int> refused_length;
  std::map<std::string, Failure> failures;
  Fabric::Counts counts;
  std::vector<Fabric::Connection> connections;
  std::vector<std::string> violations;
};

std::shared_ptr<rdma::Verbs> make_host(std::shared_ptr<State> state, std::size_t number);

}  // namespace railio::sim
