#pragma once

#include <condition_variable>
#include <deque>
#include <list>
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

struct Nic : ibv_device {
  Profile profile;
  std::uint16_t number = 0;
  int responder_slots_used = 0;
  std::vector<Placement> bound_for_gpu;
  /// How many of those a strictly ordered write has pushed on, so that a read makes them visible.
  std::size_t pushed = 0;

  /// The table has gaps, and its usable RoCE entry is not the first.
  std::vector<ibv_gid_entry> gids(int port) const;
  std::uint16_t lid(int port) const {
    return profile.infiniband ? static_cast<std::uint16_t>(number * 4 + port) : 0;
  }
};

struct Context : ibv_context {
  Nic* nic = nullptr;
  int children = 0;
};

struct Pd : ibv_pd {
  int children = 0;
};

struct Mr : ibv_mr {
  std::uint64_t iova = 0;
  std::byte* backing = nullptr;
  unsigned access = 0;
  bool on_gpu = false;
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
  unsigned unacknowledged = 0;
};

struct Qp : ibv_qp {
  struct Send {
    ibv_send_wr request{};
    std::vector<ibv_sge> entries;
    Bytes inline_bytes;
    std::uint64_t length = 0;
    std::uint64_t moved = 0;
  };
  struct Receive {
    std::uint64_t id = 0;
    ibv_sge entry{};
  };

  Nic* nic = nullptr;
  ibv_qp_cap capacity{};
  bool signals_all = false;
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

  // In transport.cpp.
  bool step();
  void enter_error(Qp& qp);
  /// Puts held bytes in place: all, or those under one key.
  static void place(std::vector<Placement>& held, std::uint32_t only_key = 0);

  mutable std::mutex mutex;
  std::condition_variable changed;
  std::mt19937_64 random;
  Fabric::GpuBus gpu;
  std::list<Nic> nics;
  std::map<std::uint32_t, std::unique_ptr<Qp>> qps;
  std::map<std::uint32_t, std::unique_ptr<Mr>> mrs;
  std::uint32_t last_number = 0;
  bool held = false;
  bool stopping = false;
  bool corrupt_next = false;
  std::map<std::string, Failure> failures;
  Fabric::Counts counts;
  std::vector<Fabric::Connection> connections;
  std::vector<std::string> violations;
};

std::shared_ptr<rdma::Verbs> make_host(std::shared_ptr<State> state, const std::vector<Nic*>& nics);

}  // namespace railio::sim
