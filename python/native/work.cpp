#include <nanobind/stl/list.h>

#include "work.h"

#include "bindings.h"
#include "mailbox.h"

namespace railio::python {
namespace {

/// Tells an event loop which work has ended. It holds one ticket at most for each await.
struct Bell {
  std::shared_ptr<Mailbox<std::uint64_t>> tickets = std::make_shared<Mailbox<std::uint64_t>>();
};

bool await_final(const Work& work, Timeout timeout) {
  return patiently(timeout,
                   [&](Seconds time) {
                     std::ignore = work.end.wait(time);
                     return in_time(work.end.done(), "not final");
                   })
      .has_value();
}

}  // namespace

void bind_work(nb::module_& module) {
  nb::class_<Bell>(module, "Bell")
      .def(nb::init<>())
      .def("fileno", [](const Bell& bell) { return bell.tickets->fileno(); })
      .def("take", [](const Bell& bell) { return bell.tickets->take(); });

  nb::class_<Work>(module, "Work")
      .def("done", [](const Work& work) { return work.end.done(); })
      .def("error", [](const Work& work) { return exception_for(work.end.error()); })
      .def("await_final", await_final, nb::arg("timeout").none())
      .def("result",
           [](const Work& work) {
             if (const auto error = work.end.error()) raise(*error);
             return work.value ? work.value() : nb::none();
           })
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
      .def("ring", [](const Work& work, const Bell& bell, std::uint64_t ticket) {
        work.end.on_done([tickets = bell.tickets, letter = std::list{ticket}]() mutable {
          tickets->put(std::move(letter));
        });
      });
}

}  // namespace railio::python
