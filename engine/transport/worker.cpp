#include "engine/transport/worker.h"

#include <sys/eventfd.h>

#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

using Interest = control::Poller::Interest;

// Lanes' ids count up from 1; the other tokens count down from the top.
constexpr std::uint64_t wake_token = ~std::uint64_t{0};
constexpr std::uint64_t control_token = wake_token - 1;
constexpr std::uint64_t first_backend_token = wake_token - 2;

/// While all the work is on rings and completion queues, system calls would be most of a round.
constexpr Duration longest_without_kernel = std::chrono::microseconds(10);

}  // namespace

Duration spin_of(const Options& options) {
  if (*options.poll_mode == PollMode::event) return Duration::zero();
  return std::chrono::duration_cast<Duration>(*options.spin);
}

Result<std::unique_ptr<Worker>> Worker::create(Runtime& runtime, unsigned index,
                                               const Transports& transports,
                                               ControlDispatcher* control, NewsHandler on_news) {
  RAILIO_TRY_GET(poller, control::Poller::create().map_error(to_error));
  RAILIO_TRY_GET(wake_fd, control::make_eventfd().map_error(to_error));
  std::unique_ptr<Worker> worker(new Worker(runtime, index, std::move(poller), std::move(wake_fd)));
  worker->control_ = control;
  worker->on_news_ = std::move(on_news);
  const auto watch = [&](int fd, Interest interest, std::uint64_t token) {
    return worker->poller_.watch(fd, interest, token).map_error(to_error);
  };
  // Each write is an edge, so the eventfd never needs reading.
  RAILIO_TRY(watch(worker->wake_fd_.get(), Interest::read_edges, wake_token));
  if (control != nullptr) RAILIO_TRY(watch(control->fd(), Interest::readable, control_token));
  for (const Transport& transport : transports) {
    if (!transport.backend) continue;
    for (const int fd : transport.backend->event_fds(index)) {
      RAILIO_TRY(watch(fd, Interest::readable, first_backend_token - worker->event_fds_.size()));
      worker->event_fds_.emplace_back(&transport, fd);
    }
  }
  return worker;
}

void Worker::adopt(std::uint64_t lane, const Rail& rail, std::unique_ptr<LaneDriver> driver,
                   Closed closed) {
  inbox_->arriving.push_back({lane, &rail, std::move(driver), std::move(closed)});
  ++runtime_.counters->lanes;
  runtime_.background.add();
  interrupt();
}

void Worker::fail_lanes(LaneFilter which, Error error) {
  inbox_->failing.emplace_back(std::move(which), std::move(error));
  interrupt();
}

void Worker::interrupt() {
  interrupted_ = true;
  if (asleep_.exchange(false)) eventfd_write(wake_fd_.get(), 1);
}

TimePoint Worker::next_due() const {
  return std::min(control_ != nullptr ? control_->next_due() : never,
                  wakeups_.empty() ? never : wakeups_.top().first);
}

bool Worker::should_ask_kernel(TimePoint now) const {
  return active_.empty() || now - last_work_ >= spin_ || now - last_event_ < spin_ ||
         now - collected_ >= longest_without_kernel;
}

bool Worker::advance(TimePoint now, bool control_events) {
  const std::lock_guard only_thread(stepping_);
  activate_due_lanes(now);
  bool worked = false;
  if (control_ != nullptr &&
      (control_events || control_->needs_polling() || now >= control_->next_due()))
    worked = control_->step(now);
  if ((interrupted_ && interrupted_.exchange(false)) || needs_lock_)
    worked |= runtime_.locked([&] { return !runtime_.has_failed() && exchange(now); });
  if (runtime_.has_failed()) return false;
  if (!move_lanes(now)) return worked;
  // Timers and control messages are no reason to spin.
  last_work_ = now;
  return true;
}

bool Worker::collect_events(TimePoint now) {
  const std::lock_guard only_thread(stepping_);
  tokens_.clear();
  poller_.collect(tokens_);
  collected_ = now;
  if (!tokens_.empty()) last_event_ = now;
  bool control_events = false;
  for (const std::uint64_t token : tokens_) {
    if (token > first_backend_token) {
      control_events |= token == control_token;
    } else if (const std::uint64_t source = first_backend_token - token;
               source < event_fds_.size()) {
      take_news(*event_fds_[source].first, event_fds_[source].second, now);
    } else {
      activate(token, now);
    }
  }
  return control_events;
}

void Worker::take_news(const Transport& transport, int fd, TimePoint now) {
  news_.lanes.clear();
  transport.backend->take_events(index_, fd, news_);
  for (const std::uint64_t lane : news_.lanes) activate(lane, now);
  if (news_.descriptor_ended) poller_.forget(fd);
  if (!news_.descriptor_ended && news_.failed_lanes.empty() && news_.rails.empty()) return;
  runtime_.locked([&] { on_news_(transport, std::exchange(news_, {})); });
}

void Worker::activate_due_lanes(TimePoint now) {
  while (!wakeups_.empty() && wakeups_.top().first <= now) {
    const auto [when, id] = wakeups_.top();
    wakeups_.pop();
    const auto found = lanes_.find(id);
    if (found == lanes_.end() || found->second.wakeup != when) continue;
    Entry& entry = found->second;
    entry.wakeup = never;
    if (!entry.is_active) entry.driver->due() <= now ? activate(id, now) : schedule(entry);
  }
}

// A wakeup that turns out too early is simply scheduled again, so a busy lane seldom adds one.
void Worker::schedule(Entry& entry) {
  const TimePoint due = entry.driver->due();
  if (due < entry.wakeup) wakeups_.emplace(entry.wakeup = due, entry.id);
}

bool Worker::exchange(TimePoint now) {
  auto& [arriving, woken, leaving, failing] = *inbox_;
  const bool changed = !arriving.empty() || !leaving.empty();
  for (Entry& entry : std::exchange(arriving, {})) admit(std::move(entry), now);
  for (const std::uint64_t lane : std::exchange(leaving, {})) {
    if (const auto found = lanes_.find(lane); found != lanes_.end()) found->second.retiring = true;
    activate(lane, now);
  }
  for (const auto& [which, error] : std::exchange(failing, {})) {
    for (auto& [id, entry] : lanes_) {
      if (!which(id, *entry.rail) || entry.retiring || entry.finished) continue;
      entry.retiring = true;
      entry.failure = error;
      activate(id, now);
    }
  }
  for (Entry* entry : active_) entry->driver->settle();
  // After settling, which may have queued a notification.
  for (const std::uint64_t lane : woken) activate(lane, now);
  woken.clear();
  std::erase_if(
      active_, [this](Entry* entry) { return entry->may_be_destroyed && (dispose(*entry), true); });
  for (Entry* entry : active_) {
    if (!entry->retiring && !entry->finished) entry->driver->refill();
  }
  return changed;
}

void Worker::admit(Entry entry, TimePoint now) {
  const std::uint64_t id = entry.id;
  if (const int fd = entry.driver->lane().fd(); fd >= 0) {
    if (auto watched = poller_.watch(fd, Interest::read_and_write_edges, id); !watched) {
      entry.failure = to_error(watched.error());
      entry.finished = true;
    }
  }
  lanes_.emplace(id, std::move(entry));
  activate(id, now);
}

bool Worker::move_lanes(TimePoint now) {
  bool worked = needs_lock_ = false;
  for (Entry* entry : active_) {
    if (entry->finished) {
      entry->may_be_destroyed = entry->driver->stop_disk_work();
      needs_lock_ |= entry->may_be_destroyed;
      worked |= entry->may_be_destroyed;
      continue;
    }
    const auto activity = catching([&] { return entry->driver->progress(now); });
    if (!activity && !entry->failure) entry->failure = activity.error();
    entry->finished = !activity || entry->retiring;
    entry->may_be_destroyed = entry->finished && entry->driver->stop_disk_work();
    if (entry->finished || *activity == Activity::worked) {
      worked = true;
      needs_lock_ |= entry->finished || entry->driver->needs_lock();
      entry->last_work = now;
      entry->armed = false;
    } else if (*activity == Activity::waiting) {
      entry->armed = false;
    } else {
      deactivate_if_quiet(*entry, now);
    }
  }
  std::erase_if(active_, [](const Entry* entry) { return !entry->is_active; });
  return worked;
}

void Worker::deactivate_if_quiet(Entry& entry, TimePoint now) {
  Lane& lane = entry.driver->lane();
  if (entry.armed || (lane.fd() >= 0 && !lane.is_cheap_to_poll())) {
    entry.is_active = false;
    schedule(entry);
  } else if (now - entry.last_work >= spin_) {
    // Arming covers only later events, so the lane gets one more round before it is left alone.
    entry.armed = lane.arm();
  }
}

void Worker::activate(std::uint64_t lane, TimePoint now) {
  const auto found = lanes_.find(lane);
  if (found == lanes_.end()) return;
  Entry& entry = found->second;
  entry.armed = false;
  if (std::exchange(entry.is_active, true)) return;
  entry.last_work = now;
  active_.push_back(&entry);
}

void Worker::dispose(Entry& entry) {
  if (const int fd = entry.driver->lane().fd(); fd >= 0) poller_.forget(fd);
  auto last = std::make_shared<Entry>(std::move(lanes_.extract(entry.id).mapped()));
  runtime_.offload([last] { last->driver.reset(); },
                   [last, &runtime = runtime_] {
                     --runtime.counters->lanes;
                     runtime.background.done();
                     last->closed(std::move(last->failure));
                   },
                   Executor::Kind::fencing);
}

void Worker::drop_lanes() {
  const auto arrived = runtime_.locked([this] { return std::exchange(inbox_->arriving, {}); });
  active_.clear();
  lanes_.clear();
}

Worker::Round Worker::spin_once(TimePoint now) {
  const bool asks_kernel = should_ask_kernel(now);
  bool worked = false;
  // What has just been submitted should not wait behind a system call.
  if (asks_kernel && interrupted_) {
    worked = advance(now, false);
    now = runtime_.now();
  }
  worked |= advance(now, asks_kernel && collect_events(now));
  return {worked, asks_kernel};
}

void Worker::run(const std::atomic<bool>& stop, TimePoint deadline) {
  while (!stop && !runtime_.has_failed()) {
    const TimePoint now = runtime_.now();
    const auto [has_worked, has_asked_kernel] = spin_once(now);
    if (now >= deadline) return;
    if (!has_worked && !stop && !runtime_.has_failed()) idle(now, deadline, has_asked_kernel);
  }
}

void Worker::idle(TimePoint now, TimePoint deadline, bool may_yield) {
  TimePoint until = std::min(deadline, next_due());
  if (control_ != nullptr && control_->needs_polling())
    until = std::min(until, now + poll_interval(now - last_work_));
  bool spinning = now - last_work_ < spin_;
  for (const Entry* entry : active_) {
    if (entry->armed) return;
    spinning |= now - entry->last_work < spin_;
    until = std::min(until, now + poll_interval(now - entry->last_work));
  }
  if (spinning) {
    if (may_yield) runtime_.clock->pause();
    return;
  }
  asleep_ = true;
  if (!interrupted_) runtime_.clock->sleep(poller_.fd(), until);
  asleep_ = false;
}

}  // namespace railio::detail
