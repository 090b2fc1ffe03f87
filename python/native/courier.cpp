#include "courier.h"

#include <atomic>
#include <string>

#include "bindings.h"
#include "mailbox.h"

namespace railio::python {
namespace {

constexpr std::size_t most_waiting_lines = 4096;

struct Mail {
  Mailbox<std::pair<LogLevel, std::string>> lines;
  std::atomic<std::size_t> lost_lines = 0;
  /// One at most for each region that has been registered.
  Mailbox<PyObject*> objects;
};

// Never destroyed: an engine that was left open may use it until the process ends.
Mail* mail = nullptr;

nb::list take_lines() {
  nb::list lines;
  for (const auto& [level, line] : mail->lines.take())
    lines.append(nb::make_tuple(static_cast<int>(level), to_text(line)));
  if (const std::size_t lost = mail->lost_lines.exchange(0)) {
    lines.append(nb::make_tuple(static_cast<int>(LogLevel::warning),
                                to_text(std::to_string(lost) + " log lines were dropped")));
  }
  return lines;
}

}  // namespace

std::shared_ptr<void> keep_alive(nb::object object) {
  std::list letter{object.ptr()};
  return {object.release().ptr(), [letter = std::move(letter)](PyObject* /*kept*/) mutable {
            mail->objects.put(std::move(letter));
          }};
}

void release_kept_objects() {
  for (PyObject* object : mail->objects.take()) or_park([&] { Py_DECREF(object); });
}

void bind_courier(nb::module_& module) {
  mail = new Mail;
  set_log_sink([](LogLevel level, std::string_view line) {
    if (!mail->lines.put({{level, std::string(line)}}, most_waiting_lines)) ++mail->lost_lines;
  });
  module.def("mail_descriptors",
             [] { return nb::make_tuple(mail->lines.fileno(), mail->objects.fileno()); });
  module.def("take_lines", take_lines);
  module.def("release_kept_objects", release_kept_objects);
  // For a forked child, in which the parent's may be locked for ever.
  module.def("renew_mail", [] { mail = new Mail; });
}

}  // namespace railio::python
