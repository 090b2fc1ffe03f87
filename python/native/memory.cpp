#include <array>

#include "arrays.h"
#include "bindings.h"
#include "work.h"

namespace railio::python {
namespace {

/// A region's own memory, which each view of it holds.
struct Allocation {
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
};

int export_allocation(PyObject* self, Py_buffer* view, int flags) {
  const auto& [bytes, size] = *nb::inst_ptr<Allocation>(self);
  return PyBuffer_FillInfo(view, self, bytes.get(), static_cast<Py_ssize_t>(size), 0, flags);
}

Allocation allocation_of(const Held<Region>& region) {
  if (!region->buffer()) raise_invalid("only a region from allocate() has a buffer");
  return {region->buffer(), region->size()};
}

}  // namespace

void bind_memory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_allocation)}, {0, nullptr}}};
  const nb::class_<Allocation> allocation(module, "Allocation", nb::type_slots(slots.data()));
  nb::class_<Array>(module, "Array")
      .def_prop_ro("address",
                   [](const Array& array) { return reinterpret_cast<std::uintptr_t>(array.first); })
      .def_ro("item_bytes", &Array::item_bytes)
      .def_ro("shape", &Array::shape)
      .def_ro("byte_strides", &Array::byte_strides)
      .def_ro("writable", &Array::writable);
  module.def(
      "array_of", [](nb::handle object) { return array_of(object, "the buffer"); },
      nb::arg("object").none());

  using Self = const Held<Region>&;
  nb::class_<Held<Region>>(module, "Region")
      .def("name", [](Self self) { return self->name(); })
      .def("address", [](Self self) { return reinterpret_cast<std::uintptr_t>(self->data()); })
      .def("size", [](Self self) { return self->size(); })
      .def("allocation", allocation_of)
      .def("on_gpu", [](Self self) { return self->on_gpu(); })
      .def("is_file", [](Self self) { return self->is_file(); })
      .def("nic_atomics", [](Self self) { return self->nic_atomics(); })
      .def("descriptor", [](Self self) { return to_bytes(self->descriptor()); })
      .def("closer",
           [](Self self) {
             return nb::cpp_function([close = self->closer()] { without_gil(close); });
           })
      .def("close", [](Self self) {
        return Work{self->close_async(), [] {
                      finish_releasing_kept_objects();
                      return nb::none();
                    }};
      });
}

}  // namespace railio::python
