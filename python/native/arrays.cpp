#include "arrays.h"

#include <nanobind/ndarray.h>

#include <string_view>

namespace railio::python {
namespace {

/// Takes the pending Python error, and gives it as the cause.
[[noreturn]] void raise_invalid_with_cause(const std::string& why) {
  const nb::python_error cause;
  if (!cause.matches(PyExc_Exception)) throw nb::python_error(cause);
  raise_invalid(why + ": " + nb::str(cause.value()).c_str());
}

/// From a format of the struct module.
Array::Items items_in(std::string_view format) {
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<'))
    format.remove_prefix(1);
  if (format.size() != 1) return Array::Items::other;
  if (format.find_first_of("bhilqn") == 0) return Array::Items::signed_integers;
  if (format.find_first_of("BHILQN") == 0) return Array::Items::unsigned_integers;
  return Array::Items::other;
}

Array from_export(const std::shared_ptr<Export>& exported, Array::Items items) {
  const Export& view = *exported;
  Array array{.first = view.bytes().data(),
              .item_bytes = static_cast<std::size_t>(view->itemsize),
              .shape = {view->shape, view->shape + view->ndim},
              .writable = view->readonly == 0,
              .items = items,
              .hold = exported};
  // ctypes gives no strides.
  if (view->strides != nullptr) {
    array.byte_strides.assign(view->strides, view->strides + view->ndim);
    return array;
  }
  array.byte_strides.resize(array.shape.size());
  std::int64_t stride = view->itemsize;
  for (std::size_t axis = array.shape.size(); axis-- > 0; stride *= array.shape[axis])
    array.byte_strides[axis] = stride;
  return array;
}

bool holds_objects(std::string_view format) {
  bool in_name = false;
  return std::ranges::any_of(format, [&](char code) {
    in_name ^= code == ':';
    return !in_name && code == 'O';
  });
}

std::optional<Array> from_buffer(nb::handle object, const char* what) {
  const auto refuse_objects = [&] {
    raise_invalid(std::string(what) + " holds Python objects, whose bytes are pointers");
  };
  if (const auto typed = std::make_shared<Export>(object, PyBUF_RECORDS_RO); *typed) {
    const std::string_view format = (*typed)->format != nullptr ? (*typed)->format : "B";
    if (holds_objects(format)) refuse_objects();
    return from_export(typed, items_in(format));
  }
  // NumPy has no format for bfloat16, fp8 or dates, but gives their bytes.
  PyErr_Clear();
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  if (nb::getattr(dtype, "hasobject", nb::none()).is(Py_True)) refuse_objects();
  const bool has_another_way = nb::hasattr(object, "__dlpack__");
  if (const auto untyped = std::make_shared<Export>(object, PyBUF_STRIDED_RO); *untyped)
    return from_export(untyped, Array::Items::other);
  if (!has_another_way) raise_invalid_with_cause(std::string(what) + " does not give its memory");
  PyErr_Clear();
  return std::nullopt;
}

template <class Tensor>
std::optional<Array> from_dlpack(nb::handle object, const char* what) {
  const auto tensor = std::make_shared<Tensor>();
  if (!nb::try_cast(object, *tensor, false)) return std::nullopt;
  const nb::dlpack::dtype type = tensor->dtype();
  if (type.bits * type.lanes % 8 != 0)
    raise_invalid(std::string(what) + " has items that are not whole bytes; view it as uint8");

  // DLDeviceType: CPU, pinned by CUDA, pinned by ROCm; and CUDA, ROCm, managed by CUDA.
  const int device = tensor->device_type();
  const bool on_host = device == 1 || device == 3 || device == 11;
  if (!on_host && device != 2 && device != 10 && device != 13) {
    raise_invalid(std::string(what) + " is on DLPack's device type " + std::to_string(device) +
                  ", which is neither the host nor a HIP or CUDA GPU");
  }
  Array array{
      .first = static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(tensor->data()))),
      .item_bytes = std::size_t{type.bits} * type.lanes / 8,
      .writable = !Tensor::ReadOnly,
      .on_host = on_host,
      .hold = tensor};
  using Code = nb::dlpack::dtype_code;
  if (type.lanes == 1 && static_cast<Code>(type.code) == Code::Int)
    array.items = Array::Items::signed_integers;
  if (type.lanes == 1 && static_cast<Code>(type.code) == Code::UInt)
    array.items = Array::Items::unsigned_integers;
  for (std::size_t axis = 0; axis < tensor->ndim(); ++axis) {
    array.shape.push_back(static_cast<std::int64_t>(tensor->shape(axis)));
    array.byte_strides.push_back(tensor->stride(axis) *
                                 static_cast<std::int64_t>(array.item_bytes));
  }
  return array;
}

/// Null if the object does not support DLPack.
nb::object capsule_of(nb::handle object, const char* what) {
  if (PyCapsule_CheckExact(object.ptr())) return nb::borrow(object);
  const nb::object give = nb::getattr(object, "__dlpack__", nb::none());
  if (give.is_none()) return {};
  // Only DLPack 1 can say that memory is read-only. Older exporters know no such keywords.
  nb::dict keywords;
  keywords["max_version"] = nb::make_tuple(1, 0);
  keywords["copy"] = false;
  const nb::tuple none;
  PyObject* capsule =
      or_park([&] { return PyObject_Call(give.ptr(), none.ptr(), keywords.ptr()); });
  if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();
    capsule = or_park([&] { return PyObject_CallNoArgs(give.ptr()); });
  }
  if (capsule == nullptr)
    raise_invalid_with_cause(std::string(what) + " does not give a DLPack tensor");
  return nb::steal(capsule);
}

}  // namespace

BytesOf::BytesOf(nb::handle object, const char* what, int flags) : Export(object, flags) {
  if (!*this) raise_invalid_with_cause(std::string(what) + " must be contiguous bytes");
}

std::optional<Array> array_of(nb::handle object, const char* what) {
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    if (auto array = from_buffer(object, what)) return array;
  }
  const nb::object capsule = capsule_of(object, what);
  if (!capsule) return std::nullopt;
  if (auto array = from_dlpack<nb::ndarray<>>(capsule, what)) return array;
  if (auto array = from_dlpack<nb::ndarray<nb::ro>>(capsule, what)) return array;
  raise_invalid(std::string(what) + " gives no DLPack tensor, or one that has been used already");
}

}  // namespace railio::python
