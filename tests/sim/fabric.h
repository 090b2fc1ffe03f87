#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "backends/rdma/verbs.h"
#include "tests/sim/profile.h"

namespace railio::sim {

struct State;

/// Simulated hosts with RDMA NICs, as unkind as the verbs specification allows.
///
/// It copies real bytes, late and in pieces, in a seeded order across queue pairs. It acknowledges
/// a write before the bytes are visible, frees send slots only when a completion is polled, and
/// scrambles every completion field that is not promised. What would be an error or undefined on
/// hardware is recorded as a violation. Safe from any thread.
class Fabric {
 public:
  /// How NICs reach GPU memory.
  struct GpuBus {
    /// Where the bytes behind a device address lie, or null for host memory.
    std::function<std::byte*(std::uintptr_t)> resolve;
    /// The device address at which a dma-buf starts.
    std::function<std::uintptr_t(int fd)> dmabuf_start;
    /// Otherwise writes stay invisible until they are flushed.
    bool ordered = false;
  };

  struct Counts {
    std::uint64_t doorbells = 0;
    std::uint64_t requests = 0;
    std::uint64_t completions = 0;
    std::uint64_t gather_entries = 0;
    std::uint64_t messages = 0;
    std::uint64_t inline_messages = 0;
    std::uint64_t relaxed_mrs = 0;
    std::uint64_t dmabuf_mrs = 0;
    std::uint64_t peer_memory_mrs = 0;
    std::uint64_t longest_request = 0;
    std::uint64_t sleeps_ended = 0;
    /// Of everything that happened, in order.
    std::uint64_t trace = 0;
    // Present counts.
    std::size_t contexts = 0;
    std::size_t pds = 0;
    std::size_t mrs = 0;
    std::size_t channels = 0;
    std::size_t cqs = 0;
    std::size_t qps = 0;

    std::size_t objects() const { return contexts + pds + mrs + channels + cqs + qps; }
  };

  /// A queue pair as it was set up.
  struct Connection {
    std::string nic;
    ibv_qp_attr attributes{};
    ibv_qp_cap capacity{};
  };

  explicit Fabric(std::uint64_t seed, GpuBus gpu_bus);
  explicit Fabric(std::uint64_t seed) : Fabric(seed, {}) {}
  ~Fabric();

  /// A host whose NICs are called sim0, sim1 and so on.
  std::shared_ptr<rdma::Verbs> add_host(const std::vector<Profile>& nics);

  /// Moves some packets, and says whether there were any.
  bool step();
  /// Has a thread do that from now on.
  void run_in_background();
  /// What a GPU runtime's flush call does.
  void flush_gpu_writes();

  /// No packet moves while held.
  void hold(bool held);
  /// After `skip` more calls of this name succeed, the next `count` fail with `code`.
  /// "send_request" counts the requests of chains, and "deliver" their arrivals, with a status for
  /// a code.
  void fail(const std::string& call, int code, int skip = 0, int count = 1);
  /// Gives the next successful send completion another wr_id.
  void corrupt_next_completion();

  Counts counts() const;
  std::vector<Connection> connections() const;
  std::vector<std::string> violations() const;

 private:
  std::shared_ptr<State> state_;
  std::thread pump_;
};

}  // namespace railio::sim
