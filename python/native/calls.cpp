#include "calls.h"

#include <nanobind/stl/string_view.h>

namespace railio::python {

nb::object exception_for(const std::optional<Error>& error) {
  if (!error) return nb::none();
  const nb::str message = to_text(error->message);
  if (error->code == ErrorCode::timeout) return nb::handle(PyExc_TimeoutError)(message);
  return call_python("railio._errors", "Error", nb::make_tuple(to_string(error->code), message));
}

void raise(const Error& error) {
  const nb::object exception = exception_for(error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void raise_invalid(std::string why) { raise({ErrorCode::invalid_argument, std::move(why)}); }

std::string type_of(nb::handle object) { return nb::inst_name(object).c_str(); }

nb::bytes to_bytes(ByteView bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object call_python(const char* module, const char* name, const nb::tuple& arguments) {
  // Importing a module anew would take longer than the rest of making an event.
  nb::object found = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), module));
  if (!found) found = nb::steal(or_park([&] { return PyImport_ImportModule(module); }));
  if (!found) throw nb::python_error();
  const nb::object callable = found.attr(name);
  PyObject* result = or_park([&] { return PyObject_CallObject(callable.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace railio::python
