#include "tests/sim/scenario.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "tests/sim/cluster.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using detail::TimePoint;
using Node = Cluster::Node;

constexpr std::size_t most_requests = 12;
constexpr std::size_t most_parts = 3;
/// `fence_timeout`, and what helper tasks and the control link may add.
constexpr std::chrono::milliseconds fence_bound{1020};
/// The longest outage, the longest back-off, and `peer_timeout`, with room to spare.
constexpr std::chrono::seconds recovery_bound{45};

class Scenario {
 public:
  Scenario(std::uint64_t seed, bool narrate, Options options, bool with_files)
      : c_(seed, narrate, std::move(options), with_files) {}
  Scenario(const Scenario&) = delete;
  Scenario& operator=(const Scenario&) = delete;
  // Before any memory goes.
  ~Scenario() { c_.world.close_engines(); }

  Verdict run() {
    connect_all();
    c_.has_bad_disks = true;
    plan();
    play();
    check_recovery();
    for (Request& request : requests_) {
      request.check_last(!c_.nodes[request.from].crashed, !c_.nodes[request.to].crashed);
    }
    check_leaks();
    return std::move(verdict_);
  }

 private:
  void expect(bool holds, std::string what) {
    if (!holds) verdict_.problems.push_back(std::move(what));
  }

  void for_each_pair(const std::function<void(Node&, std::size_t)>& action) {
    for (Node& node : c_.nodes) {
      for (std::size_t other = 0; other < c_.nodes.size() && !node.crashed; ++other) {
        if (&c_.nodes[other] != &node) action(node, other);
      }
    }
  }

  void connect_all() {
    for_each_pair([this](Node& node, std::size_t other) {
      const auto pool = node.engine.attach_async(c_.nodes[other].region.descriptor());
      node.pools.emplace(other, pool);
      node.spares.emplace(other, node.engine.attach(c_.nodes[other].spare.descriptor()).value());
      test::must(node.engine.write(node.region, 0, pool.wait().value(), 0, 1).value().wait());
    });
  }

  void plan() {
    const auto span = c_.any_of<std::uint64_t>({300, 10'000, 2'000'000});
    const auto troubled = c_.any_of<std::uint64_t>({2, 3, 6});
    for (std::uint64_t count = 4 + c_.below(most_requests - 3); count > 0; --count) {
      const detail::Duration start = c_.up_to({span});
      c_.after(start, [this] { start_request(); });
      if (c_.one_in(troubled))
        c_.after(start + c_.up_to({3, 30, 1000}), [this] { inject_fault(c_); });
    }
  }

  /// Asks for it anew if the peer has been lost.
  std::optional<RemoteRegion> pool_of(Node& node, std::size_t other) {
    if (const auto known = node.pools.find(other); known != node.pools.end()) {
      if (!known->second.done()) return std::nullopt;
      if (const auto pool = known->second.wait(); pool && pool->peer().alive()) return *pool;
    }
    reattached_ = true;
    node.pools.insert_or_assign(other,
                                node.engine.attach_async(c_.nodes[other].region.descriptor()));
    return std::nullopt;
  }

  Slot next_slot(Node& node) { return {node.pool, node.slots_used++ * Slot::bytes, c_.random}; }

  void start_request() {
    const std::size_t from = c_.any_node();
    const std::size_t to = c_.any_node();
    if (from == to) return start_request();
    Node& initiator = c_.nodes[from];
    Node& target = c_.nodes[to];
    if (initiator.frozen || target.frozen) return;
    std::optional<RemoteRegion> remote = pool_of(initiator, to);
    if (!remote) return;

    Request& r = requests_.emplace_back();
    r.problems = &verdict_.problems;
    r.id = requests_.size() - 1;
    r.from = from;
    r.to = to;
    r.read = c_.one_in(3);
    // A session that is made during an outage may fail at once.
    r.disturbed = reattached_;
    if (c_.one_in(8) && initiator.spares.contains(to) && !std::exchange(target.spare_used, true)) {
      remote = initiator.spares.at(to);
      add_part(r, {target.pool, (Cluster::slots - 1) * Slot::bytes, c_.random});
      plan_closing(r);
    } else {
      const bool leased = c_.one_in(2);
      for (auto count = leased ? 1 + c_.below(most_parts) : 1; count > 0; --count)
        add_part(r, next_slot(target));
      if (leased) open_lease(r);
    }
    if (r.lease || !c_.one_in(3))
      r.note = std::to_string(r.id) + std::string(c_.any_of({0U, 0U, 300U}), ' ');
    c_.tell("request {}: {} {} {} in {} parts, lease {}, note {}", r.id, from,
            r.read ? "reads" : "writes", to, r.parts.size(), r.lease.has_value(),
            r.note.has_value());
    submit_from(r, 0, *remote);
  }

  void add_part(Request& r, Slot remote) {
    Request::Part& part =
        r.parts.emplace_back(Request::Part{next_slot(c_.nodes[r.from]), std::move(remote)});
    const std::size_t count = c_.one_in(3) ? 1 : 1 + c_.below(Slot::pages);
    for (auto* pages : {&part.local_pages, &part.remote_pages}) {
      pages->resize(Slot::pages);
      std::iota(pages->begin(), pages->end(), 0);
      if (!c_.one_in(4)) std::ranges::shuffle(*pages, c_.random);
      pages->resize(count);
    }
    part.size = c_.one_in(3) ? Slot::stride : 1 + c_.below(Slot::stride);
  }

  static std::uint64_t tag_of(const Request& r, std::size_t part) {
    return r.id * (most_parts + 1) + part;
  }

  /// The parts go one after another, at once or a little apart, as layers would.
  void submit_from(Request& r, std::size_t index, const RemoteRegion& remote) {
    Node& node = c_.nodes[r.from];
    if (node.crashed) return;
    if (node.frozen)
      return c_.after(std::chrono::milliseconds(300),
                      [=, this, &r] { submit_from(r, index, remote); });
    Request::Part& part = r.parts[index];
    const bool last = index + 1 == r.parts.size();
    How how{.tag = tag_of(r, index)};
    if (last && r.note) how.notify = as_bytes(*r.note);
    how.priority = c_.any_of({Priority::high, Priority::normal, Priority::normal, Priority::low});
    how.durable = (r.read ? node.region.is_file() : remote.is_file()) && c_.one_in(3);
    if (r.lease) how.lease = r.lease->token();
    if (c_.one_in(12)) {
      how.deadline = c_.up_to({30, 1000, 500'000});
      part.due = detail::later(c_.world.now(), how.deadline) + fence_bound;
      r.disturbed = true;
    }
    const bool bad_call = r.lease && c_.one_in(25);
    const std::uint64_t offset = remote.size() == Slot::bytes ? 0 : part.remote.offset();
    const auto transfer = (node.engine.*(r.read ? &IOEngine::read_pages : &IOEngine::write_pages))(
        node.region, {part.local_pages, Slot::stride, part.local.offset()}, remote,
        {part.remote_pages, Slot::stride, bad_call ? remote.size() : offset}, part.size, 1, {},
        how);
    r.disturbed |= bad_call;
    part.refused = !transfer;
    if (transfer) part.transfer = *transfer;
    if (!transfer) judge(r, transfer.error());
    if (transfer && c_.one_in(10)) plan_cancel(r, part);
    if (last) return;
    if (c_.one_in(2)) return submit_from(r, index + 1, remote);
    c_.after(c_.up_to({30, 3000}), [=, this, &r] { submit_from(r, index + 1, remote); });
  }

  /// Does it a little later, unless that node is frozen then.
  void meddle(Request& r, std::size_t node, const char* what, std::function<void()> action) {
    c_.after(c_.up_to({10, 100, 3000, 300'000}),
             [this, &r, node, what, action = std::move(action)] {
               if (c_.nodes[node].frozen) return;
               c_.tell("request {}: {}", r.id, what);
               r.disturbed = true;
               action();
             });
  }

  void plan_cancel(Request& r, Request::Part& part) {
    meddle(r, r.from, "cancel", [this, &part] {
      if (part.transfer) part.transfer->cancel();
      part.due = std::min(part.due, c_.world.now() + fence_bound);
    });
  }

  void plan_closing(Request& r) {
    r.disturbed = true;
    meddle(r, r.to, "close its region", [this, &r] {
      r.region_closed = c_.nodes[r.to].spare.close_async();
      r.lease_due = c_.world.now() + fence_bound;
    });
  }

  void open_lease(Request& r) {
    const Seconds ttl = c_.one_in(8) ? Seconds(c_.up_to({100, 100'000})) : Seconds(40);
    r.disturbed |= ttl < Seconds(1);
    LeaseOptions options{.ttl = ttl, .tag = tag_of(r, most_parts)};
    if (r.read) options.access = Access::read;
    if (c_.one_in(2)) options.scope.emplace();
    for (std::size_t i = 0; options.scope && i < r.parts.size(); ++i) {
      const Request::Part& part = r.parts[i];
      options.scope->push_back({{c_.nodes[r.to].region},
                                Pages{part.remote_pages, Slot::stride, part.remote.offset()},
                                part.size});
    }
    r.lease = c_.nodes[r.to].engine.lease(options).value();
    r.lease_due = detail::later(c_.world.now(), ttl) + fence_bound;
    if (!c_.one_in(3)) return;
    meddle(r, r.to, "revoke", [this, &r] {
      if (r.lease) r.lease->revoke_async();
      r.lease_due = std::min(r.lease_due, c_.world.now() + fence_bound);
    });
  }

  /// A fault of a rail costs time, and nothing else.
  void judge(Request& r, const Error& error) {
    ++verdict_.reached[fmt::format("result {}", to_string(error.code))];
    // After a loss, the owner says `revoked`, or our own engine does for a part that follows.
    // The engine's cached session is made anew then, and its first lane may fail.
    const bool of_loss = error.code == ErrorCode::peer_lost ||
                         error.message.starts_with("no backend reaches") ||
                         (r.lease && error.code == ErrorCode::revoked) ||
                         (c_.node_died && error.code == ErrorCode::stale);
    const bool of_disk = error.message.find(" file ") != std::string::npos;
    if (of_disk) ++verdict_.reached["disk errors"];
    // A failure under a lease ends that lease, and so fails its other parts.
    if (c_.disk_failed && (of_disk || r.lease)) return;
    const bool excused =
        error.code == ErrorCode::peer_lost
            ? c_.peers_may_be_lost() || (r.disturbed && !r.read && c_.fences_may_be_late())
            : r.disturbed || (of_loss && c_.peers_may_be_lost());
    r.expect(excused, "it failed with no excuse: {}", to_string(error));
  }

  void on(Node& node, const Finished& finished) {
    Request& r = requests_.at(finished.tag / (most_parts + 1));
    const std::size_t index = finished.tag % (most_parts + 1);
    c_.tell("request {}: {} {}: {}", r.id, index == most_parts ? "lease" : "part", index,
            finished.error ? to_string(*finished.error) : "ok");
    const TimePoint due = index == most_parts ? r.lease_due : r.parts[index].due;
    r.expect(node.was_frozen || c_.world.now() - c_.disk_delays <= due, "it ended {} s late",
             Seconds(c_.world.now() - due).count());
    if (index == most_parts) return r.on_lease_end();
    r.on_result(r.parts[index], finished.error);
    if (finished.error) judge(r, *finished.error);
    if (!finished.error) ++verdict_.reached["result ok"];
  }

  void on(Node& /*node*/, const Notification& note) {
    Request& r = requests_.at(std::stoul(std::string(as_text(note.payload))));
    c_.tell("request {}: notified", r.id);
    r.on_notification(note);
  }

  void on(Node& /*node*/, const PeerLost& lost) {
    ++verdict_.reached["peer lost"];
    expect(c_.peers_may_be_lost(), "a peer was lost with no excuse: " + lost.error.message);
  }

  void observe() {
    for (Node& node : c_.nodes) {
      for (const Event& event : node.frozen ? std::vector<Event>() : node.engine.poll()) {
        std::visit([&](const auto& kind) { this->on(node, kind); }, event);
      }
    }
    for (Request& r : requests_) {
      if (!r.region_closed || !r.region_closed->done()) continue;
      r.region_closed.reset();
      r.expect(c_.nodes[r.to].was_frozen || c_.world.now() - c_.disk_delays <= r.lease_due,
               "its region closed late");
      r.take_remote_back(false);
    }
  }

  bool is_over(const Request& r) const {
    const bool sent =
        std::ranges::all_of(r.parts, [](auto& p) { return !p.transfer || p.results > 0; });
    const bool owner_done = (!r.lease || r.lease_ends > 0) && !r.region_closed;
    return (sent || c_.nodes[r.from].crashed) && (owner_done || c_.nodes[r.to].crashed);
  }

  void run_until(TimePoint end, const std::function<bool()>& done) {
    while (c_.world.now() < end && !done()) {
      while (!c_.plan.empty() && c_.plan.begin()->first <= c_.world.now())
        c_.plan.extract(c_.plan.begin()).mapped()();
      // Looking takes a step of its own, so it comes first: the turn then sees what that step
      // began.
      observe();
      c_.world.turn(c_.plan.empty() ? end : c_.plan.begin()->first);
    }
  }

  void play() {
    const auto over = [this] {
      return c_.plan.empty() &&
             std::ranges::all_of(requests_, [this](auto& r) { return is_over(r); });
    };
    run_until(c_.world.now() + recovery_bound, over);
    expect(over(), "not everything ended once the faults had stopped");
    c_.world.fabric().clear_failures();
    c_.has_bad_disks = false;
    // For packets that are still on their way, lost peers to be noticed, and rails to come back.
    run_until(c_.world.now() + std::chrono::seconds(12), [] { return false; });
  }

  void check_recovery() {
    for_each_pair([this](Node& node, std::size_t other) {
      const auto remote = node.engine.attach(c_.nodes[other].region.descriptor());
      if (c_.nodes[other].crashed) {
        return expect(!remote && remote.error().code == ErrorCode::stale,
                      "an old descriptor is not stale");
      }
      const auto session =
          remote.and_then([&](auto& pool) { return node.engine.session(node.region, pool); });
      const std::uint64_t unused = (Cluster::slots - 2) * Slot::bytes;
      const Status moved =
          session.and_then([&](auto& s) { return s.write(unused, unused, Slot::bytes); })
              .and_then([](const Transfer& transfer) { return transfer.wait(); });
      if (!moved)
        return expect(false, "nothing moves after the faults: " + to_string(moved.error()));
      if (session->backend() != "rdma") c_.world.run_for(Seconds(10));
      expect(
          !c_.has_rdma || (c_.device_removed && !c_.device_is_back) || session->backend() == "rdma",
          "a session has not gone back to RDMA: " + session->explain());
    });
  }

  void check_leaks() {
    for (const Node& node : c_.nodes) {
      if (node.crashed) continue;
      const Stats stats = node.engine.stats();
      expect(stats.leases == 0 && stats.claims == 0, "leases or claims are left");
      expect(stats.slots == 0, "slots have not come back");
      verdict_.reached["chunks retried"] += stats.chunks_retried;
      verdict_.reached["syncs"] += stats.file_syncs;
      verdict_.reached["reconnections"] += stats.reconnections;
      verdict_.reached["fall-backs"] += stats.fallbacks;
      verdict_.reached["leases ended well"] += stats.leases_succeeded;
      verdict_.reached["leases ended badly"] += stats.leases_failed;
      for (const RailStats& rail : stats.rails) {
        verdict_.reached["stalls"] += rail.stalls;
        if (rail.backend != "rdma" || rail.bytes_on(Path::packed) == 0) continue;
        ++verdict_.reached[rail.bytes_on(Path::packed) < rail.bytes ? "rails with both paths"
                                                                    : "rails that packed all"];
      }
    }
    c_.world.close_engines();
    const Fabric::Counts counts = c_.world.fabric().counts();
    expect(counts.objects() == 0, "verbs objects are left");
    verdict_.reached["late packets that landed"] += counts.late_packets;
    verdict_.trace =
        counts.trace ^ static_cast<std::uint64_t>(c_.world.now().time_since_epoch().count());
    for (const std::string& violation : c_.world.fabric().violations()) expect(false, violation);
  }

  Cluster c_;
  Verdict verdict_;
  std::deque<Request> requests_;
  bool reattached_ = false;
};

Verdict run_with(std::uint64_t seed, bool narrate, Options options, bool with_files = false) {
  try {
    return Scenario(seed, narrate, std::move(options), with_files).run();
  } catch (const std::exception& error) {
    return {{error.what()}, {}, 0};
  }
}

}  // namespace

Verdict run_scenario(std::uint64_t seed, bool narrate) { return run_with(seed, narrate, {}); }

Verdict run_file_scenario(std::uint64_t seed, bool narrate) {
  return run_with(seed, narrate,
                  {.packing = std::optional<bool>(),
                   .slots = std::array{2U, 16U}[seed % 2],
                   .file_depth = std::array{1U, 4U, 128U}[seed % 3]},
                  true);
}

Verdict run_packing_scenario(std::uint64_t seed, bool narrate) {
  // With the choice left open, requests of more than eight pages are packed, and the rest are not.
  return run_with(seed, narrate,
                  {.packing = seed % 2 == 0 ? std::optional(true) : std::nullopt,
                   .slots = std::array{2U, 4U, 16U}[seed % 3],
                   .slots_per_peer = seed % 5 == 0 ? 1U : 16U,
                   .posting_rate = 1000});
}

}  // namespace railio::sim
