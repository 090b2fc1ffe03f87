#include <nanobind/stl/list.h>

#include "work.h"

#include "bindings.h"
#include "pollable_queue.h"

namespace railio::python {
namespace {

/// Tells an event loop which work has ended. It holds at most one id for each await.
struct CompletionQueue {
  std::shared_ptr<PollableQueue<std::uint64_t>> ids =
      std::make_shared<PollableQueue<std::uint64_t>>();
};

bool await_final(const Work& work, Timeout timeout) {
  return wait_interruptibly(timeout,
                            [&](Seconds time) {
                              // Unless it is the only one, an attempt with no time is not worth its
                              // cost.
                              if (time.count() > 0 || timeout == 0 || work.end.done())
                                std::ignore = work.end.wait(time);
                              return timeout_unless(work.end.done(), "not final");
                            })
      .has_value();
}

nb::object wait_for_result(const Work& work, nb::handle timeout) {
  Timeout seconds;
  if (!nb::try_cast(timeout, seconds))
    throw nb::type_error(("timeout takes seconds or None, not " + type_of(timeout)).c_str());
  if (!await_final(work, seconds)) {
    raise({ErrorCode::timeout,
           "not final after " + std::string(nb::str(timeout).c_str()) + " s; the work goes on"});
  }
  if (const auto error = work.end.error()) raise(*error);
  return work.value ? work.value() : nb::none();
}

}  // namespace

void bind_work(nb::module_& module) {
  nb::class_<CompletionQueue>(module, "CompletionQueue")
      .def(nb::init<>())
      .def("fileno", [](const CompletionQueue& queue) { return queue.ids->fileno(); })
      .def("take", [](const CompletionQueue& queue) { return queue.ids->take(); });

  nb::class_<Work>(module, "Work")
      .def("done", [](const Work& work) { return work.end.done(); })
      .def("error", [](const Work& work) { return exception_for(work.end.error()); })
      .def("await_final", await_final, nb::arg("timeout").none())
      .def("wait", wait_for_result, nb::arg("timeout").none())
      .def("cancel",
           [](const Work& work) {
             if (work.transfer) work.transfer->cancel();
           })
      .def("times",
           [](const Work& work) -> nb::object {
             const auto times = work.transfer ? work.transfer->times() : std::nullopt;
             if (!times) return nb::none();
             return nb::make_tuple(times->queued.count(), times->moving.count());
           })
      .def("post_when_done", [](const Work& work, const CompletionQueue& queue, std::uint64_t id) {
        work.end.on_done(
            [ids = queue.ids, node = std::list{id}]() mutable { ids->put(std::move(node)); });
      });
}

}  // namespace railio::python
