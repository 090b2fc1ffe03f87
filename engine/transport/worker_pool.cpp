#include "engine/transport/worker_pool.h"

#include <algorithm>

#include "engine/runtime/threads.h"

namespace railio::detail {

namespace {

/// From 100 Gbit/s, a port can take all that one core posts of small pages.
bool is_fast(const RailInfo& rail) { return rail.bytes_per_second >= 12.5e9; }

}  // namespace

unsigned WorkerPool::max_size(const Options& options) {
  constexpr std::size_t most_by_default = 8;
  // The application needs most of its CPUs for itself.
  constexpr std::size_t cpus_for_each = 4;
  const std::size_t wanted =
      options.workers.given()
          ? *options.workers
          : std::min(most_by_default, topology::allowed_cpus().size() / cpus_for_each);
  return std::max(1U, static_cast<unsigned>(wanted));
}

// Backends may share ports, so they do not add up.
unsigned WorkerPool::default_size(const Transports& transports, unsigned most) {
  std::ptrdiff_t ports = 1;
  for (const Transport& transport : transports)
    ports = std::max(ports, std::ranges::count_if(transport.rails.infos(), is_fast));
  return std::min(most, static_cast<unsigned>(ports));
}

template <class Steps>
void WorkerPool::drive(Worker& worker, Steps steps) noexcept {
  try {
    if (!runtime_.has_failed()) steps();
  } catch (...) {
    runtime_.mark_failed(current_exception_text());
  }
  if (!runtime_.has_failed() || failed_workers_ == workers_.size()) return;
  worker.drop_lanes();
  if (++failed_workers_ == workers_.size()) events_.stopped();
}

Status WorkerPool::start(const Transports& transports, ControlDispatcher& control) {
  for (unsigned index = 0; index < std::max<std::uint64_t>(1, *runtime_.options.workers); ++index) {
    RAILIO_TRY_GET(worker,
                   Worker::create(runtime_, index, transports, index == 0 ? &control : nullptr,
                                  std::bind_front(&WorkerPool::spread, this)));
    workers_.push_back(std::move(worker));
  }
  Worker& first = *workers_.front();
  Monitor::Driver driver{[this] { interrupt_all(); },
                         [this] {
                           if (!workers_.empty()) workers_.front()->interrupt();
                         }};
  if (*runtime_.options.workers == 0) {
    driver.run = [this, &first](const auto& stop, TimePoint deadline) {
      drive(first, [&] { first.run(stop, deadline); });
    };
    driver.step = [this, &first] {
      bool worked = false;
      drive(first, [&] { worked = first.step(runtime_.now()); });
      return worked;
    };
  }
  runtime_.set_driver(std::move(driver));

  threads_.reserve(workers_.size());
  if (spin_of(runtime_.options) > Duration::zero()) loans_.resize(*runtime_.options.workers);
  for (unsigned index = 0; index < *runtime_.options.workers; ++index) {
    auto thread = start_thread(
        "railio-worker", [this, index] { drive(*workers_[index], [&] { run_thread(index); }); });
    RAILIO_TRY(thread);
    threads_.push_back(std::move(*thread));
    runtime_.locked([this] { placement_.add_worker(threads_.back()); });
  }
  return {};
}

void WorkerPool::run_thread(unsigned index) {
  if (loans_.empty()) return workers_[index]->run(stopping_, never);
  WorkerLoan& loan = loans_[index];
  while (!stopping_ && !runtime_.has_failed()) {
    workers_[index]->run(loan.is_wanted, never);
    if (!stopping_ && !runtime_.has_failed()) loan.lend(*runtime_.clock);
  }
}

void WorkerPool::note_wait(unsigned worker, TimePoint now) {
  // Under the lock, since a closing engine destroys its workers.
  if (loans_[worker].note_wait(now)) runtime_.locked([this] { interrupt_all(); });
}

bool WorkerPool::run_lent(unsigned worker, TimePoint now, bool may_yield) {
  WorkerLoan& loan = loans_[worker];
  Worker::Round round;
  const bool has_run = loan.try_round(now, [&]() noexcept {
    try {
      round = workers_[worker]->spin_once(now);
    } catch (...) {
      runtime_.mark_failed(current_exception_text());
    }
  });
  if (stopping_ || runtime_.has_failed()) loan.end();
  if (may_yield && round.has_asked_kernel && !round.has_worked) runtime_.clock->pause();
  return has_run;
}

void WorkerPool::start_submitted(const Outcome& work) {
  if (!work.is_brief) {
    for (WorkerLoan& loan : loans_) loan.end();
    return;
  }
  const unsigned worker = work.worker.load(std::memory_order_relaxed);
  if (!loans_.empty() && loans_[worker].is_lent()) run_lent(worker, runtime_.now(), false);
}

void WorkerPool::interrupt_all() const {
  for (const auto& worker : workers_) worker->interrupt();
}

void WorkerPool::stop() {
  stopping_ = true;
  for (WorkerLoan& loan : loans_) loan.is_wanted = true;
  interrupt_all();
  for (std::jthread& thread : threads_) thread.join();
}

LaneSpec WorkerPool::place_lane(const Transport& transport, Route route, bool initiator) {
  const std::uint64_t id = ++*last_lane_;
  const RailInfo& rail = transport.rails[route.rail].info;
  // By default a fast port keeps to one worker, so a process that uses one port spins one thread.
  const std::uint64_t turn = is_fast(rail) && !runtime_.options.workers.given() ? route.rail : id;
  return {route, initiator, id, placement_.worker_for(rail, turn), nullptr};
}

void WorkerPool::spread(const Transport& transport, const BackendNews& news) {
  const auto fail_lanes = [this](const Worker::LaneFilter& which, const Error& error) {
    for (const auto& worker : workers_) worker->fail_lanes(which, error);
  };
  for (const BackendNews::FailedLane& failed : news.failed_lanes)
    fail_lanes([id = failed.lane](std::uint64_t lane, const Rail&) { return lane == id; },
               failed.error);
  for (const BackendNews::RailChange& change : news.rails) {
    if (!change.down) events_.rail_restored();
    if (change.rail >= transport.rails.size()) continue;
    Rail* const changed = &transport.rails[change.rail];
    if (!change.only_addresses) *changed->is_down = change.down.has_value();
    if (change.down)
      fail_lanes([changed](std::uint64_t, const Rail& rail) { return &rail == changed; },
                 *change.down);
  }
}

}  // namespace railio::detail
