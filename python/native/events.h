#pragma once

#include "calls.h"

namespace railio::python {

/// Once, as the extension is imported.
void load_event_classes();

/// As one of the classes in railio._events.
nb::object to_object(const Event& event);

}  // namespace railio::python
