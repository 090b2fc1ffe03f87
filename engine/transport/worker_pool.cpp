#include "engine/transport/worker_pool.h"

#include "engine/runtime/threads.h"

namespace railio::detail {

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
  for (unsigned index = 0; index < size_for(runtime_.options); ++index) {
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
  for (unsigned index = 0; index < *runtime_.options.workers; ++index) {
    auto thread = start_thread("railio-worker", [this, &own = *workers_[index]] {
      drive(own, [&] { own.run(stopping_, never); });
    });
    RAILIO_TRY(thread);
    threads_.push_back(std::move(*thread));
    runtime_.locked([this] { placement_.add_worker(threads_.back()); });
  }
  return {};
}

void WorkerPool::interrupt_all() const {
  for (const auto& worker : workers_) worker->interrupt();
}

void WorkerPool::stop() {
  stopping_ = true;
  interrupt_all();
  for (std::jthread& thread : threads_) thread.join();
}

LaneSpec WorkerPool::place_lane(const Transport& transport, Route route, bool initiator) {
  const std::uint64_t id = ++*last_lane_;
  return {route, initiator, id, placement_.worker_for(transport.rails[route.rail].info, id),
          nullptr};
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
