#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "backends/rdma/verbs.h"
#include "engine/base/time.h"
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
    /// Told of each dma-buf that a NIC pins, by a device address in it.
    std::function<void(std::uintptr_t)> pin_dmabuf;
    /// Whether a write and a read there fail to flush the writes before them.
    std::function<bool(std::uintptr_t)> is_cached;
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
    std::uint64_t immediates = 0;
    std::uint64_t atomics = 0;
    std::uint64_t writes_through_windows = 0;
    std::uint64_t relaxed_mrs = 0;
    std::uint64_t dmabuf_mrs = 0;
    std::uint64_t peer_memory_mrs = 0;
    std::set<std::thread::id> registering_threads;
    std::uint64_t longest_request = 0;
    std::uint64_t sleeps_ended = 0;
    /// Those that landed after their sender had stopped.
    std::uint64_t late_packets = 0;
    std::map<std::uint32_t, std::uint64_t> bytes_by_flow_label;
    std::map<int, std::uint64_t> bytes_by_traffic_class;
    /// Of everything that happened, in order.
    std::uint64_t trace = 0;
    // Present counts.
    std::size_t contexts = 0;
    std::size_t pds = 0;
    std::size_t mrs = 0;
    std::uint64_t pinned_bytes = 0;
    std::size_t windows = 0;
    std::size_t channels = 0;
    std::size_t cqs = 0;
    std::size_t qps = 0;
    /// Those of them that are connected to themselves.
    std::size_t loopback_qps = 0;

    std::size_t objects() const { return contexts + pds + mrs + windows + channels + cqs + qps; }
  };

  /// A queue pair as it was set up, unless it is connected to itself or carries only messages.
  struct Connection {
    std::string nic;
    ibv_qp_attr attributes{};
    ibv_qp_cap capacity{};
    std::uint32_t ece = 0;
  };

  /// Hosts and their NICs count from 0, in the order in which they were added.
  struct NicId {
    std::size_t host = 0;
    std::size_t nic = 0;
  };

  enum class Link : std::uint8_t {
    up,
    port_down,
    /// The event that says so is lost.
    port_down_unheard,
    /// The port stays active, and nothing passes.
    black_hole,
    /// Its writes and messages arrive, and it never hears so.
    acks_lost,
  };

  explicit Fabric(std::uint64_t seed, GpuBus gpu_bus);
  explicit Fabric(std::uint64_t seed) : Fabric(seed, {}) {}
  ~Fabric();

  /// A host whose NICs are called sim0, sim1 and so on.
  std::shared_ptr<rdma::Verbs> add_host(const std::vector<Profile>& nics);

  /// With a clock, a request whose packets are lost fails only once its retries have run out, links
  /// have rates, and a stopped queue pair's packets may arrive later.
  void use_clock(std::function<detail::TimePoint()> clock);
  /// When step() will have something to do, if nothing is posted before.
  detail::TimePoint next_due() const;

  /// Moves some packets, and says whether there were any.
  bool step();
  /// Has a thread do that from now on.
  void run_in_background();
  /// What a GPU runtime's flush call does.
  void flush_gpu_writes();

  /// For measuring the cost of posting: a write is only counted, and a signalled one moves a byte.
  void drop_writes();
  /// No packet moves while held.
  void hold(bool held);
  /// After `skip` more calls of this name succeed, the next `count` fail with `code`.
  /// "send_request" counts the requests of chains, "stop_qp" the moves to the error state, and
  /// "deliver" requests' arrivals, with a status for a code.
  void fail(const std::string& call, int code, int skip = 0, int count = 1);
  /// Every request of this length fails, with this status.
  void refuse_length(std::uint64_t length, int status);
  void clear_failures();
  /// The next request that has none behind it loses its last packet. It needs a clock.
  void lose_next_tail();
  void set_link(NicId nic, Link link);
  void set_rate(NicId nic, double bytes_per_second);
  /// One of its connected queue pairs stops, with an event and no completion.
  void kill_queue_pair(NicId nic);
  /// From then on its calls fail, destroying included, and only closing it frees its objects.
  /// `silently` it only stops passing packets and leaves the list, as Soft-RoCE does.
  void remove_device(NicId nic, bool silently = false);
  /// A new device takes the name and the place of one that was removed.
  void restore_device(NicId nic);
  void add_device(std::size_t host, const Profile& profile);
  /// Its queue pairs stop, as when its process is killed.
  void crash(std::size_t host);
  /// Its routable GIDs lie this far past their usual slots. With -1 they are gone.
  void move_gids(NicId nic, int shift);
  /// Gives the next successful send completion another wr_id.
  void corrupt_next_completion();

  /// Starts the counts of the data path again, so that they leave out the probes of set-up.
  void reset_traffic();
  Counts counts() const;
  std::vector<std::uintptr_t> pinned_addresses() const;
  std::vector<Connection> connections() const;
  std::vector<std::string> violations() const;

 private:
  std::shared_ptr<State> state_;
  std::thread pump_;
};

}  // namespace railio::sim
