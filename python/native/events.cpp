#include "events.h"

#include <variant>

namespace railio::python {
namespace {

/// A frozen dataclass with slots. Its own __init__ takes as long as a tenth of a small write.
class EventClass {
 public:
  /// The references are never released, since the interpreter may have gone by then.
  explicit EventClass(const char* name)
      : type_(nb::object(nb::module_::import_("railio._events").attr(name)).release()),
        slots_(nb::object(type_.attr("__slots__")).release()) {}

  nb::object make(std::initializer_list<nb::object> fields) const {
    nb::object event =
        nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type_.ptr()), 0));
    if (!event) throw nb::python_error();
    Py_ssize_t slot = 0;
    for (const nb::object& field : fields) {
      PyObject* const name = PyTuple_GetItem(slots_.ptr(), slot++);
      if (name == nullptr || PyObject_GenericSetAttr(event.ptr(), name, field.ptr()) != 0) {
        throw nb::python_error();
      }
    }
    return event;
  }

 private:
  nb::handle type_;
  nb::handle slots_;
};

struct EventMaker {
  EventClass notification{"Notification"};
  EventClass peer_lost{"PeerLost"};
  EventClass finished{"Finished"};

  nb::object operator()(const Notification& note) const {
    return notification.make({to_text(note.sender), to_bytes(note.payload),
                              exception_for(note.error), nb::int_(note.sender_id)});
  }
  nb::object operator()(const PeerLost& lost) const {
    return peer_lost.make({to_text(lost.name), nb::int_(lost.id), exception_for(lost.error)});
  }
  nb::object operator()(const Finished& end) const {
    return finished.make({nb::int_(end.tag), exception_for(end.error)});
  }
};

std::optional<EventMaker> event_maker;

}  // namespace

void load_event_classes() { event_maker.emplace(); }

nb::object to_object(const Event& event) { return std::visit(*event_maker, event); }

}  // namespace railio::python
