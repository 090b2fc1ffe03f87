// A channel and a counter under the faults of a scenario.
#include <set>

#include "engine/base/errors.h"
#include "tests/sim/cluster.h"
#include "tests/sim/scenario.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using test::must;

/// Longer than a channel waits for a lane, and than all faults in a row.
constexpr std::chrono::seconds end_bound{90};

/// One direction: a sender that sends all it can, and a receiver that holds as many as it likes.
class Flow {
 public:
  Flow(Cluster& c, const Channel& from, const Channel& to)
      : c_(c),
        from_(from),
        to_(to),
        seed_(c.random()),
        count_(c.any_of({0U, 20U, 150U})),
        most_held_(c.any_of({0U, 3U, 1000U})),
        largest_(c.any_of<std::size_t>({16, 300, from_.max_message()})) {}

  bool is_over() const { return end_.has_value(); }
  const Status& end() const { return *end_; }
  bool is_whole() const { return received_ == count_; }
  std::uint64_t wrong = 0;

  /// These say whether they did anything.
  bool send() {
    const std::uint64_t before = sent_;
    while (sent_ < count_ && !c_.one_in(30) && from_.send(message(sent_), Seconds(0))) ++sent_;
    if (sent_ == count_) from_.close_send();
    return sent_ != before;
  }

  bool receive() {
    if (is_over()) return false;
    auto next = to_.recv(Seconds(0));
    const bool got = next && *next;
    if (got) held_.emplace_back(received_++, std::move(**next));
    if (!got && (next || next.error().code != ErrorCode::timeout)) end_ = next.map([](auto&) {});
    // One that holds everything lets go only when nothing more comes.
    if (held_.empty() || (got && held_.size() <= most_held_)) return got;
    do {
      std::swap(held_[c_.below(held_.size())], held_.back());
      wrong += as_text(held_.back().second.data()) != as_text(message(held_.back().first));
      held_.pop_back();
    } while (is_over() && !held_.empty());
    return true;
  }

 private:
  Bytes message(std::uint64_t number) const {
    std::minstd_rand random(seed_ + number * 7919);
    random.discard(2);
    Bytes bytes(random() % 4 == 0 ? largest_ : random() % largest_);
    for (std::size_t i = 0; i < bytes.size(); i += 1 + i / 16)
      bytes[i] = static_cast<std::byte>(random());
    if (!bytes.empty()) bytes.back() = static_cast<std::byte>(number);
    return bytes;
  }

  Cluster& c_;
  const Channel from_;
  const Channel to_;
  const std::uint64_t seed_;
  const std::uint64_t count_;
  const std::size_t most_held_;
  const std::size_t largest_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::vector<std::pair<std::uint64_t, Message>> held_;
  std::optional<Status> end_;
};

class ChannelScenario {
 public:
  ChannelScenario(std::uint64_t seed, bool narrate)
      : c_(seed, narrate, {.ring_windows = seed % 2 == 0}) {}
  ChannelScenario(const ChannelScenario&) = delete;
  ChannelScenario& operator=(const ChannelScenario&) = delete;
  ~ChannelScenario() { c_.world.close_engines(); }

  Verdict run() {
    const IOEngine dialler = c_.nodes[0].engine;
    const IOEngine acceptor = c_.nodes[1].engine;
    const Region counter = must(acceptor.register_memory(counter_, {.nic_atomics = c_.one_in(2)}));
    const Session session =
        must(dialler.session(c_.nodes[0].region, must(dialler.attach(counter.descriptor()))));
    const Listener listener = must(acceptor.listen("flows"));
    const Channel near =
        must(session.peer().channel("flows", {.ring_bytes = c_.any_of({4096U, 5000U, 50'000U})}));
    const Channel far = must(listener.accept());
    std::array flows = {Flow(c_, near, far), Flow(c_, far, near)};
    plan(session);
    play(flows);
    for (std::size_t from = 0; from < flows.size(); ++from) judge(flows[from], from);
    const Stats stats = dialler.stats();
    counter.close();
    judge_counter();
    c_.world.close_engines();

    verdict_.reached["moves"] = stats.channel_moves;
    verdict_.reached["fall-backs"] = stats.fallbacks;
    for (const char* kind : {c_.nodes[0].kind, c_.nodes[1].kind}) {
      if (c_.has_rdma) verdict_.reached[fmt::format("moves on {}", kind)] = stats.channel_moves;
    }
    const Fabric::Counts counts = c_.world.fabric().counts();
    verdict_.reached["writes through windows"] = counts.writes_through_windows;
    verdict_.reached["atomics on a NIC"] = counts.atomics;
    verdict_.trace = counts.trace;
    expect(counts.objects() == 0, "verbs objects are left");
    for (const std::string& violation : c_.world.fabric().violations()) expect(false, violation);
    return std::move(verdict_);
  }

 private:
  void expect(bool holds, std::string what) {
    if (!holds) verdict_.problems.push_back(std::move(what));
  }

  bool is_running(std::size_t node) const { return !c_.nodes[node].frozen; }

  void plan(const Session& session) {
    const auto span = c_.any_of<std::uint64_t>({100, 1000, 20'000});
    for (std::uint64_t count = c_.below(5); count > 0; --count) {
      const detail::Duration start = c_.up_to({span});
      c_.after(start, [this, session] {
        for (int i = 0; i < 3 && is_running(0); ++i) {
          if (const auto atomic = session.fetch_add(0, 1, {.deadline = Seconds(5)}))
            atomics_.push_back(*atomic);
        }
      });
      c_.after(start + c_.up_to({3, 30}), [this] { inject_fault(c_); });
    }
  }

  void play(std::array<Flow, 2>& flows) {
    const auto is_over = [&] {
      return c_.plan.empty() && (c_.nodes[1].crashed || flows[0].is_over()) &&
             (c_.nodes[0].crashed ||
              (flows[1].is_over() && std::ranges::all_of(atomics_, &Atomic::done)));
    };
    const detail::TimePoint end = c_.world.now() + end_bound;
    while (!is_over() && c_.world.now() < end) {
      while (!c_.plan.empty() && c_.plan.begin()->first <= c_.world.now())
        c_.plan.extract(c_.plan.begin()).mapped()();
      bool acted = false;
      for (std::size_t from = 0; from < flows.size(); ++from) {
        if (is_running(from)) acted |= flows[from].send();
        for (int i = 0; i < 4 && is_running(1 - from); ++i) acted |= flows[from].receive();
      }
      c_.world.turn(acted ? c_.world.now() : c_.plan.empty() ? end : c_.plan.begin()->first);
    }
    expect(is_over(), "not everything ended once the faults had stopped");
    c_.world.fabric().clear_failures();
  }

  void judge(const Flow& flow, std::size_t from) {
    expect(flow.wrong == 0, "wrong bytes");
    if (!flow.is_over() || c_.nodes[1 - from].crashed) return;
    if (flow.end()) return expect(flow.is_whole(), "the end came early, or late");
    const Error& error = flow.end().error();
    ++verdict_.reached[fmt::format("result {}", to_string(error.code))];
    // With a fabric of separate rails, two removed NICs can leave no way at all.
    expect(error.code == ErrorCode::peer_lost ? c_.peers_may_be_lost() : c_.device_removed,
           "a channel failed: " + to_string(error));
  }

  void judge_counter() {
    std::set<std::uint64_t> old_values;
    std::uint64_t unknown = 0;
    for (const Atomic& atomic : atomics_) {
      const auto old = atomic.done() ? atomic.wait() : detail::fail(ErrorCode::timeout, "unknown:");
      if (old) expect(old_values.insert(*old).second, "two atomics met one value");
      if (!old && old.error().message.find("unknown:") != std::string::npos) ++unknown;
    }
    expect(counter_[0] >= old_values.size() && counter_[0] <= old_values.size() + unknown,
           "an atomic was lost, repeated, or executed though it was refused");
    verdict_.reached["unknown outcomes"] = unknown;
  }

  std::array<std::uint64_t, 1> counter_{};
  Cluster c_;
  Verdict verdict_;
  std::vector<Atomic> atomics_;
};

}  // namespace

Verdict run_channel_scenario(std::uint64_t seed, bool narrate) {
  try {
    return ChannelScenario(seed, narrate).run();
  } catch (const std::exception& error) {
    return {{error.what()}, {}, 0};
  }
}

}  // namespace railio::sim
