// The parts of railio._native. The classes of the package wrap them, and railio/_native.pyi has
// their types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace railio::python {

void bind_deferred(nanobind::module_& module);
void bind_work(nanobind::module_& module);
void bind_memory(nanobind::module_& module);
void bind_channels(nanobind::module_& module);
void bind_peers(nanobind::module_& module);
void bind_sessions(nanobind::module_& module);
void bind_engine(nanobind::module_& module);

}  // namespace railio::python
