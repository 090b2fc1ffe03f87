#include "integers.h"

#include <cstring>
#include <string>
#include <vector>

#include "arrays.h"

namespace railio::python {
namespace {

using Values = std::vector<std::uint64_t>;

/// The engine takes its own copy, so items that lie back to back are only viewed.
template <class T>
IntegerList items_of(const Array& array) {
  const std::int64_t stride = array.byte_strides.front();
  const auto count = static_cast<std::size_t>(array.shape.front());
  if (stride == sizeof(T) && reinterpret_cast<std::uintptr_t>(array.first) % alignof(T) == 0) {
    return std::span(reinterpret_cast<const T*>(array.first), count);
  }
  std::vector<T> items(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(&items[i], array.first + static_cast<std::int64_t>(i) * stride, sizeof(T));
  }
  return items;
}

template <class Signed>
IntegerList items_by_sign(const Array& array) {
  return array.items == Array::Items::signed_integers
             ? items_of<Signed>(array)
             : items_of<std::make_unsigned_t<Signed>>(array);
}

void check_length(std::int64_t length, const char* what) {
  if (std::cmp_less_equal(length, limits::list_length)) return;
  raise_invalid(std::string(what) + " has " + std::to_string(length) +
                " entries, which is more than " + std::to_string(limits::list_length));
}

IntegerList from_array(const Array& array, const char* what) {
  const std::string name = what;
  if (array.shape.size() > 1) {
    raise_invalid(name + " has " + std::to_string(array.shape.size()) + " dimensions; flatten it");
  }
  // numpy.array([]) holds floats.
  if (array.shape.front() == 0) return {};
  check_length(array.shape.front(), what);
  if (!array.on_host) raise_invalid(name + " is in GPU memory; copy it to the host");
  if (array.items != Array::Items::other) {
    if (array.item_bytes == 1) return items_by_sign<std::int8_t>(array);
    if (array.item_bytes == 2) return items_by_sign<std::int16_t>(array);
    if (array.item_bytes == 4) return items_by_sign<std::int32_t>(array);
    if (array.item_bytes == 8) return items_by_sign<std::int64_t>(array);
  }
  raise_invalid(name + " must hold integers, in this machine's byte order");
}

/// The usual case, a list of plain integers, needs no copy and no reference counting.
std::optional<Values> from_plain_list(nb::handle object) {
  if (!PyList_CheckExact(object.ptr())) return std::nullopt;
  Values values(static_cast<std::size_t>(NB_LIST_GET_SIZE(object.ptr())));
  for (std::size_t i = 0; i < values.size(); ++i) {
    PyObject* const item = NB_LIST_GET_ITEM(object.ptr(), static_cast<Py_ssize_t>(i));
    int overflow = 0;
    const long value = PyLong_CheckExact(item) ? PyLong_AsLongAndOverflow(item, &overflow) : -1;
    if (value < 0) return std::nullopt;
    values[i] = static_cast<std::uint64_t>(value);
  }
  return values;
}

Values from_sequence(nb::handle object, const char* what) {
  const Py_ssize_t length = PySequence_Size(object.ptr());
  if (length < 0) throw nb::python_error();
  check_length(length, what);
  if (auto values = from_plain_list(object)) return std::move(*values);
  // A copy, since an item's __index__ could change a list.
  const nb::tuple items(object);
  Values values;
  values.reserve(items.size());
  for (const nb::handle item : items) values.push_back(number_of(item, what));
  return values;
}

}  // namespace

std::uint64_t number_of(nb::handle object, const char* what, std::uint64_t most) {
  // A list of flags is a mask that was meant to be turned into indices.
  const nb::object integer = PyBool_Check(object.ptr())
                                 ? nb::object()
                                 : nb::steal(or_park([&] { return PyNumber_Index(object.ptr()); }));
  if (!integer) {
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_TypeError) == 0)
      throw nb::python_error();
    PyErr_Clear();
    raise_invalid(std::string(what) + " takes integers, not " + type_of(object));
  }
  const std::uint64_t value = PyLong_AsUnsignedLongLong(integer.ptr());
  if (value <= most && (value != ~std::uint64_t{0} || PyErr_Occurred() == nullptr)) return value;
  PyErr_Clear();
  raise_invalid(std::string(what) + ": " + nb::str(integer).c_str() + " is not between 0 and " +
                std::to_string(most));
}

std::optional<IntegerList> IntegersOf::values() {
  PyObject* const object = object_.ptr();
  if (PyLong_Check(object)) return std::nullopt;
  if (PyList_Check(object) || PyTuple_Check(object)) return from_sequence(object, what_);
  const nb::object on_host = nb::getattr(object_, "is_cuda", nb::none()).is(Py_True)
                                 ? call_python("railio._how", "on_host", nb::make_tuple(object_))
                                 : nb::borrow(object_);
  if (const auto array = array_of(on_host, what_)) {
    if (array->shape.empty()) return std::nullopt;
    hold_ = array->hold;
    return from_array(*array, what_);
  }
  if (PySequence_Check(object) != 0 && !PyUnicode_Check(object))
    return from_sequence(object, what_);
  return std::nullopt;
}

Integers IntegersOf::any() {
  if (auto found = values()) return std::move(*found);
  return number_of(object_, what_);
}

IntegerList IntegersOf::list() {
  if (auto found = values()) return std::move(*found);
  raise_invalid(std::string(what_) + " must be a list, an array or a tensor, not " +
                type_of(object_));
}

Selection IntegersOf::selection() {
  Selection selection;
  if (!object_.is_none()) selection.emplace(any());
  return selection;
}

}  // namespace railio::python
