// How an engine ends when an exception has left its bookkeeping half changed. None of that can be
// trusted to wind down by itself, so the lanes and connections are destroyed, and only then does
// all work count as final. Nothing here needs to allocate.
#include "engine/channel/channels.h"
#include "engine/core/core.h"
#include "engine/core/notification_manager.h"
#include "engine/core/regions.h"

namespace railio::detail {

void Core::nap() const noexcept {
  platform.clock->sleep(-1, now() + std::chrono::microseconds(100));
}

void Core::stop_after_failure(Worker& worker) noexcept {
  worker.drop_lanes();
  if (++workers_stopped_ < workers.size()) return;
  // A helper's task may hold a lane.
  while (task_token_.use_count() > 1) nap();
  const auto guard = lock();
  regions->seal_all();
  switchboard.shut_down();
  stopped_ = true;
  monitor.end_waits();
  notifications->close();
  for (const auto& weak : watched_) {
    if (const auto outcome = weak.lock()) outcome->wake_watchers();
  }
  try {
    const Error why = stop_error();
    channels->fail_all(why);
    log.write(LogLevel::error, why.message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): each later call gives the error
  }
}

bool Core::await_stop() noexcept {
  while (!stopped_ && !stopping_) {
    if (!step()) nap();
  }
  return true;
}

Core::CallLock::CallLock(Core& core) {
  if (core.is_inherited()) return;
  lock_.emplace(core.monitor);
  if (!core.monitor.has_failed()) return;
  lock_.reset();
  core.await_stop();
}

Error Core::stop_error() const {
  if (is_inherited()) {
    return make_error(ErrorCode::closed,
                      "engine '{}' belongs to the process that this one was forked from", name);
  }
  // As with any loss, nothing is known of what its writes have done to its peers' memory.
  return make_error(ErrorCode::peer_lost,
                    "engine '{}' has failed, and has dropped all its peers; make a new one. The "
                    "cause: {}",
                    name, *monitor.cause() != 0 ? monitor.cause() : "an exception in a call");
}

Status Core::check_not_defunct() {
  if (!is_defunct()) return {};
  return fail(Error{ErrorCode::closed, stop_error().message});
}

void Core::remember_watched(const std::shared_ptr<Outcome>& outcome) {
  if (watched_.size() == watched_.capacity()) {
    std::erase_if(watched_, [](const auto& weak) {
      const auto earlier = weak.lock();
      return !earlier || earlier->done();
    });
    watched_.reserve(2 * watched_.size());
  }
  watched_.push_back(outcome);
}

}  // namespace railio::detail
