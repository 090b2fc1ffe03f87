#include "deferred.h"

#include <atomic>
#include <string>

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
};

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
  for (PyObject* object : queues->objects.take()) or_park([&] { Py_DECREF(object); });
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
