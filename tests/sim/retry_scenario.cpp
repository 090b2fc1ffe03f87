// Applications that use a few pages over and over, give up on transfers, reconnect and retry, while
// engines are paused and hosts cut off. Memory is held against a model in which the last successful
// write wins, and a transfer may fail only if something has reached it.
#include <algorithm>
#include <cstring>

#include "engine/base/errors.h"
#include "tests/sim/cluster.h"
#include "tests/sim/scenario.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using namespace std::chrono_literals;

/// Under 0.6 of `peer_timeout`: outages that come to no more than this must cost no peer.
constexpr detail::Duration harmless_outages = 5s;
/// For the redial that is under way, and the next.
constexpr detail::Duration return_bound = 7s;

/// One of an owner's pages, as one application writes it. Each write fills it with a new number.
struct Page {
  std::span<std::byte> memory;
  std::uint64_t offset = 0;
  /// What its words may be: the last write that succeeded, and any later ones.
  std::set<std::uint64_t> versions{0};
  bool is_busy = false;

  static void fill(std::span<std::byte> bytes, std::uint64_t version) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof version)
      std::memcpy(&bytes[at], &version, sizeof version);
  }

  /// The first word that it should not hold. A write that fails may end within a word.
  std::optional<std::uint64_t> stray_in(ByteView bytes) const {
    const auto is_mixed_of_versions = [this](std::uint64_t word) {
      return std::ranges::all_of(std::array{0xffU, 0xff00U}, [&](std::uint64_t mask) {
        return std::ranges::any_of(versions,
                                   [&](auto each) { return ((each ^ word) & mask) == 0; });
      });
    };
    std::uint64_t passed = *versions.begin();
    for (std::uint64_t word = 0; !bytes.empty(); bytes = bytes.subspan(sizeof word)) {
      std::memcpy(&word, bytes.data(), sizeof word);
      if (std::exchange(passed, word) != word && !is_mixed_of_versions(word)) return word;
    }
    return std::nullopt;
  }
};

struct Writer {
  /// The first half are used under leases, and the others with none.
  static constexpr std::size_t page_count = 6;

  std::size_t from = 0;
  std::size_t to = 0;
  Session session;
  std::array<Page, page_count> pages{};
  std::optional<Pending<RemoteRegion>> attaching{};
  std::optional<Pending<Session>> pairing{};
  std::string last_token{};
};

struct Attempt {
  Writer* writer = nullptr;
  Page* page = nullptr;
  std::span<std::byte> local;
  /// Its place among all attempts, from 1.
  std::uint64_t version = 0;
  bool is_read = false;
  std::optional<Lease> lease{};
  bool is_taken_back = false;
  std::optional<Transfer> transfer{};
  bool has_ended = false;
  /// It was cancelled, had a short deadline, or lost its lease or its peer's handle on purpose.
  bool is_disturbed = false;
  detail::TimePoint submitted{};
  detail::TimePoint ended{};
  detail::TimePoint due = detail::never;
};

class RetryScenario {
 public:
  RetryScenario(std::uint64_t seed, bool narrate) : c_(seed, narrate) {}
  RetryScenario(const RetryScenario&) = delete;
  RetryScenario& operator=(const RetryScenario&) = delete;
  ~RetryScenario() { c_.world.close_engines(); }

  Verdict run() {
    for (std::size_t from = 0; from < c_.nodes.size(); ++from) {
      for (std::size_t to = 0; to < c_.nodes.size(); ++to) {
        if (from != to && (from == 0 || c_.one_in(2))) add_writer(from, to);
      }
    }
    plan();
    play([this] { return c_.plan.empty() && std::ranges::all_of(attempts_, is_over); });
    // With the handles that each has by now, and time for whatever is still on its way.
    for (Writer& writer : writers_) {
      c_.after(return_bound, [this, &writer] { start(writer, writer.pages.back()); });
    }
    play([this] { return c_.plan.empty() && std::ranges::all_of(attempts_, is_over); });
    for (Writer& writer : writers_) {
      for (const Page& page : writer.pages) check(page, page.memory, "at the end");
    }
    check_death_is_reported();
    c_.world.close_engines();
    const Fabric::Counts counts = c_.world.fabric().counts();
    expect(counts.objects() == 0, "verbs objects are left");
    for (const std::string& violation : c_.world.fabric().violations()) expect(false, violation);
    verdict_.trace = counts.trace ^ attempts_.size();
    return std::move(verdict_);
  }

 private:
  static bool is_over(const Attempt& a) { return a.has_ended && (!a.lease || a.is_taken_back); }

  void expect(bool holds, std::string what) {
    if (!holds) verdict_.problems.push_back(std::move(what));
  }

  void check(const Page& page, ByteView bytes, std::string_view when) {
    const auto stray = page.stray_in(bytes);
    if (!stray) return;
    // First, since it is the worst.
    verdict_.problems.insert(verdict_.problems.begin(),
                             fmt::format("wrong bytes {}: write {} has landed on top of write {}",
                                         when, *stray, *page.versions.begin()));
  }

  void add_writer(std::size_t from, std::size_t to) {
    const Cluster::Node& node = c_.nodes[from];
    const RemoteRegion pool = test::must(node.engine.attach(c_.nodes[to].region.descriptor()));
    Writer& writer =
        writers_.emplace_back(Writer{from, to, test::must(node.engine.session(node.region, pool))});
    std::uint64_t offset = from * Writer::page_count * Slot::bytes;
    for (Page& page : writer.pages) {
      page.offset = std::exchange(offset, offset + Slot::bytes);
      page.memory =
          c_.nodes[to].pool.subspan(page.offset, c_.any_of<std::size_t>({8, 640, Slot::bytes}));
    }
  }

  void plan() {
    const bool loses_peers = c_.one_in(3);
    detail::Duration left = harmless_outages;
    for (std::uint64_t count = 1 + c_.below(2); count > 0; --count) {
      const detail::Duration start = c_.up_to({1000, 2'000'000});
      const detail::Duration time = loses_peers ? 7s + c_.up_to({4'000'000, 30'000'000})
                                                : left / 1000 * static_cast<int>(c_.below(700));
      const detail::Duration back_off = c_.one_in(2) ? 0s : loses_peers ? 6s : left - time;
      left -= loses_peers ? 0s : time + back_off;
      if (loses_peers)
        losses_end_ =
            std::max(losses_end_, c_.world.now() + start + time + back_off + return_bound);
      c_.after(start, [=, this] { begin_outage(time, back_off); });
      // Some are caught in the act, and others come during it and after.
      for (std::uint64_t i = 2 + c_.below(5); i > 0; --i) {
        plan_attempt(start - std::min(start, c_.up_to({3, 100})));
        plan_attempt(start + (time + 2s) / 1000 * static_cast<int>(c_.below(1000)));
      }
    }
  }

  void begin_outage(detail::Duration time, detail::Duration back_off) {
    const std::size_t index = c_.any_node();
    Cluster::Node& node = c_.nodes[index];
    const bool pauses = back_off == 0s;
    c_.tell("node {} is {} for {} s", index, pauses ? "paused" : "cut off", Seconds(time).count());
    if (pauses && !node.frozen) {
      c_.world.freeze(node.engine, node.frozen = node.was_frozen = true);
      c_.after(time, [this, &node] { c_.world.freeze(node.engine, node.frozen = false); });
    } else if (!pauses) {
      c_.world.pipes().partition(index, time, back_off);
      c_.after(time + back_off, [this, index] { c_.tell("node {} can be reached again", index); });
      for (std::size_t nic = 0; nic < node.nics && c_.one_in(2); ++nic) {
        c_.world.fabric().set_link({index, nic}, Fabric::Link::black_hole);
        c_.after(time, [=, this] { c_.world.fabric().set_link({index, nic}, Fabric::Link::up); });
      }
    }
  }

  void plan_attempt(detail::Duration delay) {
    c_.after(delay, [this] {
      Writer& writer = writers_[c_.below(writers_.size())];
      start(writer, writer.pages[c_.below(Writer::page_count)]);
    });
  }

  /// Once that node runs.
  void on_node(std::size_t node, detail::Duration delay, std::function<void()> action) {
    c_.after(delay, [this, node, action = std::move(action)] {
      c_.nodes[node].frozen ? on_node(node, 250ms, action) : action();
    });
  }

  void start(Writer& writer, Page& page) {
    const auto number = static_cast<std::size_t>(&page - writer.pages.data());
    const bool leased = number < Writer::page_count / 2;
    if (page.is_busy || (leased && c_.nodes[writer.to].frozen)) return;
    page.is_busy = true;
    const std::size_t slot = (3 + writer.to) * Writer::page_count + number;
    Attempt& a = attempts_.emplace_back(Attempt{
        &writer, &page, c_.nodes[writer.from].pool.subspan(slot * Slot::bytes, page.memory.size()),
        attempts_.size() + 1, !leased && c_.one_in(4)});
    if (leased) open_lease(a);
    on_node(writer.from, 0s, [this, &a] { submit(a); });
  }

  void open_lease(Attempt& a) {
    const IOEngine& owner = c_.nodes[a.writer->to].engine;
    std::string& token = a.writer->last_token;
    Result<Lease> lease = detail::fail(ErrorCode::not_found, "");
    if (!token.empty() && c_.one_in(2)) lease = owner.lease({.token = token, .ttl = 100s});
    if (!lease && lease.error().code == ErrorCode::invalid_argument)
      ++verdict_.reached["tokens refused"];
    if (!lease) lease = owner.lease({.token = token = std::to_string(a.version), .ttl = 100s});
    a.lease = test::must(lease);
    if (!c_.one_in(2)) return;
    on_node(a.writer->to, c_.up_to({30, 300'000}), [&a] {
      a.is_disturbed = true;
      a.lease->revoke_async();
    });
  }

  void submit(Attempt& a) {
    check(*a.page, a.page->memory, "before the next transfer");
    How how;
    how.priority = c_.any_of({Priority::high, Priority::normal, Priority::normal, Priority::low});
    if (a.lease) how.lease = a.lease->token();
    if (a.lease || c_.one_in(3)) how.notify = ByteView();
    a.submitted = c_.world.now();
    a.is_disturbed |= closed_.contains(a.writer);
    if (c_.one_in(6)) how.deadline = c_.up_to({100, 300'000});
    if (how.deadline < 1s) expect_end(a, detail::later(a.submitted, how.deadline));
    Page::fill(a.local, a.version);
    if (!a.is_read && !a.is_taken_back) a.page->versions.insert(a.version);
    const auto offset =
        static_cast<std::uint64_t>(a.local.data() - c_.nodes[a.writer->from].pool.data());
    c_.tell("transfer {}: {} {} {} at {}, lease {}", a.version, a.writer->from,
            a.is_read ? "reads" : "writes", a.writer->to, a.page->offset, a.lease.has_value());
    const auto transfer = (a.writer->session.*(a.is_read ? &Session::read : &Session::write))(
        offset, a.page->offset, a.local.size(), how);
    if (!transfer) return on_end(a, transfer.error());
    a.transfer = *transfer;
    transfer->on_done([this, &a] { a.ended = c_.world.now(); });
    if (!c_.one_in(3)) return;
    on_node(a.writer->from, c_.up_to({10, 300'000}), [this, &a] {
      a.transfer->cancel();
      expect_end(a, c_.world.now());
    });
  }

  static void expect_end(Attempt& a, detail::TimePoint stopped) {
    a.is_disturbed = true;
    a.due = std::min(a.due, stopped + (a.is_read ? 50ms : 1020ms));
  }

  void on_end(Attempt& a, const std::optional<Error>& error) {
    c_.tell("transfer {}: {}", a.version, error ? to_string(*error) : "ok");
    ++verdict_.reached[fmt::format("result {}", error ? to_string(error->code) : "ok")];
    a.has_ended = true;
    expect(a.ended <= a.due || c_.nodes[a.writer->from].was_frozen,
           fmt::format("transfer {} ended late", a.version));
    if (!error && !a.is_read && !a.is_taken_back) a.page->versions = {a.version};
    if (!error) check(*a.page, a.is_read ? a.local : a.page->memory, "after a success");
    if (!a.lease || a.is_taken_back) a.page->is_busy = false;
    if (!error) return;
    expect(a.is_disturbed || a.submitted < losses_end_,
           fmt::format("transfer {} failed, though no fault reached it: {}", a.version,
                       to_string(*error)));
    expect(!a.is_read || error->code != ErrorCode::peer_lost || a.submitted < losses_end_,
           fmt::format("read {} waited for word from its peer", a.version));
    if (a.lease) on_node(a.writer->to, 2s, [&a] { a.lease->revoke_async(); });
    if (error->code == ErrorCode::peer_lost && !c_.one_in(3)) reconnect(*a.writer);
    if (attempts_.size() > 60) return;
    c_.after(c_.up_to({10, 1'000'000, 4'000'000}), [this, &a] { start(*a.writer, *a.page); });
  }

  void reconnect(Writer& writer) {
    if (writer.attaching || writer.pairing) return;
    ++verdict_.reached["reconnects"];
    if (c_.one_in(3)) {
      c_.tell("node {} closes its peer {}", writer.from, writer.to);
      writer.session.peer().close_async();
      closed_.insert(&writer);
    }
    attach(writer);
  }

  void attach(Writer& writer) {
    writer.attaching =
        c_.nodes[writer.from].engine.attach_async(c_.nodes[writer.to].region.descriptor());
  }

  void go_on_reconnecting(Writer& writer) {
    const Cluster::Node& node = c_.nodes[writer.from];
    if (writer.attaching && writer.attaching->done()) {
      const auto pool = std::exchange(writer.attaching, std::nullopt)->wait();
      if (pool) writer.pairing = node.engine.session_async(node.region, *pool);
      if (!pool) on_node(writer.from, 100ms, [this, &writer] { attach(writer); });
    }
    if (!writer.pairing || !writer.pairing->done()) return;
    const auto session = std::exchange(writer.pairing, std::nullopt)->wait();
    if (!session) return on_node(writer.from, 100ms, [this, &writer] { attach(writer); });
    writer.session = *session;
    closed_.erase(&writer);
  }

  /// The owner gives the page to another request, which a late write must not reach.
  void take_back(Attempt& a) {
    a.is_taken_back = true;
    if (!a.lease->error()) a.page->versions = {a.version};
    check(*a.page, a.page->memory, "at the end of a lease");
    Page::fill(a.page->memory, 1000 + a.version);
    a.page->versions = {1000 + a.version};
    if (a.has_ended) a.page->is_busy = false;
    if (a.lease->error() && attempts_.size() < 60) start(*a.writer, a.writer->pages[c_.below(3)]);
  }

  void observe() {
    for (std::size_t i = 0; i < attempts_.size(); ++i) {
      Attempt& a = attempts_[i];
      a.is_disturbed |= !a.has_ended && closed_.contains(a.writer);
      if (!a.has_ended && a.transfer && a.transfer->done()) on_end(a, a.transfer->error());
      if (a.lease && !a.is_taken_back && a.lease->done()) take_back(a);
    }
    for (Writer& writer : writers_) {
      if (!c_.nodes[writer.from].frozen) go_on_reconnecting(writer);
    }
    for (std::size_t node = 0; node < c_.nodes.size(); ++node) {
      for (const Event& event :
           c_.nodes[node].frozen ? std::vector<Event>() : c_.nodes[node].engine.poll()) {
        const auto* lost = std::get_if<PeerLost>(&event);
        if (lost == nullptr) continue;
        ++verdict_.reached["peer lost"];
        told_of_loss_.insert(node);
        expect(c_.world.now() < losses_end_ || c_.nodes[0].crashed,
               "a live peer was reported lost: " + lost->error.message);
      }
    }
  }

  void play(const std::function<bool()>& done, detail::Duration longest = 150s) {
    const detail::TimePoint end = c_.world.now() + longest;
    while (c_.world.now() < end && !done()) {
      while (!c_.plan.empty() && c_.plan.begin()->first <= c_.world.now())
        c_.plan.extract(c_.plan.begin()).mapped()();
      observe();
      c_.world.turn(c_.plan.empty() ? end : c_.plan.begin()->first);
    }
    expect(done(), c_.nodes[0].crashed ? "a death was not reported"
                                       : "not everything ended once the faults had stopped");
  }

  /// Node 0 writes to all the others.
  void check_death_is_reported() {
    told_of_loss_.clear();
    c_.nodes[0].crashed = c_.nodes[0].frozen = true;
    c_.world.crash(c_.nodes[0].engine);
    play([this] { return told_of_loss_.size() == c_.nodes.size() - 1; }, 10s);
  }

  Cluster c_;
  Verdict verdict_;
  std::deque<Writer> writers_;
  std::deque<Attempt> attempts_;
  /// Until then, an outage may rightly have cost a peer.
  detail::TimePoint losses_end_{};
  /// Writers that have closed their peers, and have no new session yet.
  std::set<const Writer*> closed_;
  /// Nodes that have been told of a lost peer.
  std::set<std::size_t> told_of_loss_;
};

}  // namespace

Verdict run_retry_scenario(std::uint64_t seed, bool narrate) {
  try {
    return RetryScenario(seed, narrate).run();
  } catch (const std::exception& error) {
    return {{error.what()}, {}, 0};
  }
}

}  // namespace railio::sim
