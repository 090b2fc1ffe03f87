#include "engine/core/worker.h"

#include <sys/eventfd.h>

#include "engine/core/core.h"

#include "engine/core/wire.h"

namespace railio::detail {
namespace {

using Interest = control::Poller::Interest;

// Lanes' ids count up from 1; the other tokens count down from the top.
constexpr std::uint64_t bell_token = ~std::uint64_t{0};
constexpr std::uint64_t control_token = bell_token - 1;
constexpr std::uint64_t first_source_token = bell_token - 2;

/// While all the work is on rings and completion queues, system calls would be most of a round.
constexpr Duration longest_without_kernel = std::chrono::microseconds(10);

}  // namespace

Duration spin_of(const Options& options) {
  if (*options.poll_mode == PollMode::event) return Duration::zero();
  return std::chrono::duration_cast<Duration>(*options.spin);
}

Result<std::unique_ptr<Worker>> Worker::create(Core& core, unsigned index) {
  auto poller = control::Poller::create().map_error(to_error);
  RAILIO_TRY(poller);
  auto bell = control::make_eventfd().map_error(to_error);
  RAILIO_TRY(bell);
  std::unique_ptr<Worker> worker(new Worker(core, index, std::move(*poller), std::move(*bell)));
  const auto watch = [&](int fd, Interest interest, std::uint64_t token) {
    return worker->poller_.watch(fd, interest, token).map_error(to_error);
  };
  // Each write is an edge, so the bell never needs reading.
  RAILIO_TRY(watch(worker->bell_.get(), Interest::read_edges, bell_token));
  if (index == 0) RAILIO_TRY(watch(core.switchboard.fd(), Interest::readable, control_token));
  for (std::size_t backend = 0; backend < core.backends.size(); ++backend) {
    const BackendSlot& slot = core.backends[backend];
    if (!slot.backend) continue;
    for (const int fd : slot.backend->event_fds(index)) {
      RAILIO_TRY(watch(fd, Interest::readable, first_source_token - worker->sources_.size()));
      worker->sources_.push_back({backend, fd});
    }
  }
  return worker;
}

Worker::Worker(Core& core, unsigned index, control::Poller poller, control::UniqueFd bell)
    : core_(core),
      index_(index),
      spin_(spin_of(core.options)),
      poller_(std::move(poller)),
      bell_(std::move(bell)) {}

void Worker::adopt(LaneTag lane, std::unique_ptr<LaneDriver> driver, Closed closed) {
  arriving_.push_back({.tag = lane, .driver = std::move(driver), .closed = std::move(closed)});
  ++core_.counters.lanes;
  kick();
}

void Worker::wake(std::uint64_t lane) {
  woken_.push_back(lane);
  kick();
}

void Worker::retire(std::uint64_t lane) {
  leaving_.push_back(lane);
  kick();
}

void Worker::fail_lanes(std::function<bool(const LaneTag&)> which, Error error) {
  failing_.emplace_back(std::move(which), std::move(error));
  kick();
}

void Worker::kick() {
  kicked_ = true;
  if (asleep_.exchange(false)) eventfd_write(bell_.get(), 1);
}

bool Worker::is_kernels_turn(TimePoint now) const {
  return hot_.empty() || now - last_work_ >= spin_ || now - last_event_ < spin_ ||
         now - collected_ >= longest_without_kernel;
}

bool Worker::advance(TimePoint now, bool control_events) {
  const bool control_news = control_events || control_polled_ || now >= control_due_;
  if (now >= lanes_due_) heat_due_lanes(now);
  bool worked = false;
  if (kicked_.exchange(false) || lanes_worked_ || control_news) {
    const auto lock = core_.lock();
    if (core_.monitor.has_failed()) return false;
    if (index_ == 0) {
      // Answers first: after a pause of our own, they and their timeouts are due together.
      if (control_news || now >= std::min(core_.timers.next_due(), core_.switchboard.next_due())) {
        worked = core_.switchboard.step(now);
      }
      worked |= core_.timers.run(now);
    }
    worked |= exchange(now);
    if (index_ == 0) {
      control_due_ = std::min(core_.timers.next_due(), core_.switchboard.next_due());
      control_polled_ = core_.switchboard.needs_polling();
    }
  }
  lanes_worked_ = move_lanes(now);
  // Timers and control messages are no reason to spin.
  if (lanes_worked_) last_work_ = now;
  return worked || lanes_worked_;
}

bool Worker::collect_events(TimePoint now) {
  tokens_.clear();
  poller_.collect(tokens_);
  collected_ = now;
  if (!tokens_.empty()) last_event_ = now;
  bool control_news = false;
  for (const std::uint64_t token : tokens_) {
    if (token > first_source_token) {
      control_news |= token == control_token;
    } else if (const std::uint64_t source = first_source_token - token; source < sources_.size()) {
      take_news(sources_[source], now);
    } else {
      heat(token, now);
    }
  }
  return control_news;
}

void Worker::take_news(const EventSource& source, TimePoint now) {
  news_.lanes.clear();
  core_.backends[source.backend].backend->take_events(index_, source.fd, news_);
  for (const std::uint64_t lane : news_.lanes) heat(lane, now);
  if (news_.descriptor_ended) poller_.forget(source.fd);
  if (!news_.descriptor_ended && news_.failed_lanes.empty() && news_.rails.empty()) return;
  const auto lock = core_.lock();
  spread(source.backend, std::exchange(news_, {}));
}

void Worker::spread(std::size_t backend, const BackendNews& news) {
  const BackendSlot* slot = &core_.backends[backend];
  for (const auto& worker : core_.workers) {
    for (const BackendNews::FailedLane& failed : news.failed_lanes) {
      worker->fail_lanes([id = failed.lane](const LaneTag& tag) { return tag.id == id; },
                         failed.error);
    }
    for (const BackendNews::RailChange& change : news.rails) {
      if (!change.down) continue;
      worker->fail_lanes(
          [slot, rail = change.rail](const LaneTag& tag) {
            return tag.backend == slot && tag.rail == rail;
          },
          *change.down);
    }
  }
  for (const BackendNews::RailChange& change : news.rails) {
    std::vector<bool>& is_down = core_.backends[backend].is_down;
    if (change.rail < is_down.size() && !change.only_addresses)
      is_down[change.rail] = change.down.has_value();
    if (!change.down) core_.rail_is_back();
  }
}

void Worker::heat_due_lanes(TimePoint now) {
  lanes_due_ = never;
  for (const auto& [id, entry] : lanes_) {
    if (entry.hot) continue;
    const TimePoint due = entry.driver->due();
    if (due <= now) {
      heat(id, now);
    } else {
      lanes_due_ = std::min(lanes_due_, due);
    }
  }
}

bool Worker::exchange(TimePoint now) {
  const bool changed = !arriving_.empty() || !leaving_.empty();
  for (Entry& entry : std::exchange(arriving_, {})) admit(std::move(entry), now);
  for (const std::uint64_t lane : std::exchange(leaving_, {})) {
    if (const auto found = lanes_.find(lane); found != lanes_.end()) found->second.retiring = true;
    heat(lane, now);
  }
  for (const auto& [which, error] : std::exchange(failing_, {})) {
    for (auto& [id, entry] : lanes_) {
      if (!which(entry.tag) || entry.retiring || entry.finished) continue;
      entry.retiring = true;
      entry.failure = error;
      heat(id, now);
    }
  }
  for (Entry* entry : hot_) entry->driver->settle();
  // After settling, which may have queued a notification.
  for (const std::uint64_t lane : woken_) heat(lane, now);
  woken_.clear();
  std::erase_if(hot_, [this](Entry* entry) {
    if (!entry->finished) return false;
    dispose(*entry);
    return true;
  });
  for (Entry* entry : hot_) {
    if (!entry->retiring) entry->driver->refill();
  }
  return changed;
}

void Worker::admit(Entry entry, TimePoint now) {
  const std::uint64_t id = entry.tag.id;
  if (const int fd = entry.driver->lane().fd(); fd >= 0) {
    if (auto watched = poller_.watch(fd, Interest::read_and_write_edges, id); !watched) {
      entry.failure = to_error(watched.error());
      entry.finished = true;
    }
  }
  lanes_.emplace(id, std::move(entry));
  heat(id, now);
}

bool Worker::move_lanes(TimePoint now) {
  bool worked = false;
  for (Entry* entry : hot_) {
    const auto activity = catching([&] { return entry->driver->progress(now); });
    if (!activity && !entry->failure) entry->failure = activity.error();
    entry->finished = !activity || entry->retiring;
    if (entry->finished || *activity == Activity::worked) {
      worked = true;
      entry->last_work = now;
      entry->armed = false;
    } else if (*activity == Activity::waiting) {
      entry->armed = false;
    } else {
      cool(*entry, now);
    }
  }
  std::erase_if(hot_, [](const Entry* entry) { return !entry->hot; });
  return worked;
}

void Worker::cool(Entry& entry, TimePoint now) {
  Lane& lane = entry.driver->lane();
  if (entry.armed || (lane.fd() >= 0 && !lane.is_cheap_to_poll())) {
    entry.hot = false;
    lanes_due_ = std::min(lanes_due_, entry.driver->due());
  } else if (now - entry.last_work >= spin_) {
    // Arming covers only later news, so the lane gets one more round before it is left alone.
    entry.armed = lane.arm();
  }
}

void Worker::heat(std::uint64_t lane, TimePoint now) {
  const auto found = lanes_.find(lane);
  if (found == lanes_.end()) return;
  Entry& entry = found->second;
  entry.armed = false;
  if (std::exchange(entry.hot, true)) return;
  entry.last_work = now;
  hot_.push_back(&entry);
}

void Worker::dispose(Entry& entry) {
  if (const int fd = entry.driver->lane().fd(); fd >= 0) poller_.forget(fd);
  auto last = std::make_shared<Entry>(std::move(lanes_.extract(entry.tag.id).mapped()));
  core_.offload([last] { last->driver.reset(); },
                [last, &core = core_] {
                  --core.counters.lanes;
                  last->closed(std::move(last->failure));
                },
                Executor::Kind::fencing);
}

void Worker::drop_lanes() {
  std::vector<Entry> arrived;
  {
    const auto lock = core_.lock();
    arrived.swap(arriving_);
  }
  hot_.clear();
  lanes_.clear();
}

void Worker::run(const std::atomic<bool>& stop, TimePoint deadline) {
  while (!stop && !core_.monitor.has_failed()) {
    TimePoint now = core_.now();
    const bool kernels_turn = is_kernels_turn(now);
    bool worked = false;
    // What has just been submitted should not wait behind a system call.
    if (kernels_turn && kicked_) {
      worked = advance(now, false);
      now = core_.now();
    }
    worked |= advance(now, kernels_turn && collect_events(now));
    if (now >= deadline) return;
    if (!worked && !stop && !core_.monitor.has_failed()) rest(now, deadline, kernels_turn);
  }
}

void Worker::rest(TimePoint now, TimePoint deadline, bool may_yield) {
  Clock& clock = *core_.platform.clock;
  TimePoint until = std::min(deadline, next_due());
  if (control_polled_) until = std::min(until, now + poll_interval(now - last_work_));
  bool spinning = now - last_work_ < spin_;
  for (const Entry* entry : hot_) {
    if (entry->armed) return;
    spinning |= now - entry->last_work < spin_;
    until = std::min(until, now + poll_interval(now - entry->last_work));
  }
  if (spinning) {
    if (may_yield) clock.pause();
    return;
  }
  asleep_ = true;
  if (!kicked_) clock.sleep(poller_.fd(), until);
  asleep_ = false;
}

}  // namespace railio::detail
