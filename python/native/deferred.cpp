#include "deferred.h"

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

#include "bindings.h"
#include "pollable_queue.h"

namespace railio::python {
namespace {

constexpr std::size_t max_queued_lines = 4096;

struct Queues {
  PollableQueue<std::pair<LogLevel, std::string>> lines;
  std::atomic<std::size_t> dropped_lines = 0;
  /// One at most for each region that has been registered.
  PollableQueue<PyObject*> objects;
  /// Calls that are releasing objects. A finalizer may give up the GIL, so there can be several.
  std::atomic<int> releases = 0;
};

thread_local int own_releases = 0;

// Never destroyed: an engine that was left open may use the queues until the process ends.
Queues* queues = nullptr;

nb::list take_log_lines() {
  nb::list lines;
  for (const auto& [level, line] : queues->lines.take())
    lines.append(nb::make_tuple(static_cast<int>(level), to_text(line)));
  if (const std::size_t lost = queues->dropped_lines.exchange(0)) {
    lines.append(nb::make_tuple(static_cast<int>(LogLevel::warning),
                                to_text(std::to_string(lost) + " log lines were dropped")));
  }
  return lines;
}

}  // namespace

std::shared_ptr<void> keep_alive(nb::object object) {
  std::list node{object.ptr()};
  return {object.release().ptr(), [node = std::move(node)](PyObject* /*kept*/) mutable {
            queues->objects.put(std::move(node));
          }};
}

void release_kept_objects() {
  // A finalizer that forks replaces `queues`.
  Queues& current = *queues;
  const auto objects = current.objects.take();
  if (objects.empty()) return;
  ++current.releases, ++own_releases;
  for (PyObject* object : objects) or_park([&] { Py_DECREF(object); });
  --current.releases, --own_releases;
}

void finish_releasing_kept_objects() {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  release_kept_objects();
  // Two finalizers that close regions must not wait for each other.
  if (own_releases > 0 || queues->releases == 0) return;
  without_gil([] {
    // The wait is bounded, because a finalizer may need a lock that the caller holds.
    const auto deadline = Clock::now() + 5s;
    while (queues->releases > 0 && Clock::now() < deadline) std::this_thread::sleep_for(50us);
  });
}

void bind_deferred(nb::module_& module) {
  queues = new Queues;
  set_log_sink([](LogLevel level, std::string_view line) {
    if (!queues->lines.put({{level, std::string(line)}}, max_queued_lines)) ++queues->dropped_lines;
  });
  module.def("queue_descriptors",
             [] { return nb::make_tuple(queues->lines.fileno(), queues->objects.fileno()); });
  module.def("take_log_lines", take_log_lines);
  module.def("release_kept_objects", release_kept_objects);
  // A forked child needs new queues, since the parent's may have been locked at the fork.
  module.def("reset_queues", [] { queues = new Queues; });
}

}  // namespace railio::python
