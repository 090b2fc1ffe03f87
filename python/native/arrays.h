#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "calls.h"

namespace railio::python {

/// An export under the buffer protocol. Its object cannot be resized or closed while this lives.
class Export {
 public:
  /// Sets a Python error if the export fails.
  Export(nb::handle object, int flags)
      : held_(PyObject_GetBuffer(object.ptr(), &view_, flags) == 0) {}
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() {
    if (held_) PyBuffer_Release(&view_);
  }

  explicit operator bool() const { return held_; }
  const Py_buffer* operator->() const { return &view_; }
  std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
  bool held_;
};

/// Contiguous bytes, for the length of a call.
class BytesOf : public Export {
 public:
  BytesOf(nb::handle object, const char* what, int flags = PyBUF_SIMPLE);
};

/// The memory of a Python object, and what keeps it in place.
struct Array {
  std::byte* first = nullptr;
  std::size_t item_bytes = 1;
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> byte_strides{};
  bool writable = true;
  bool on_host = true;
  enum class Items : std::uint8_t { other, signed_integers, unsigned_integers };
  Items items = Items::other;
  /// Dropping it needs the GIL.
  std::shared_ptr<void> hold{};
};

/// By the buffer protocol or DLPack, or nothing if the object has neither.
std::optional<Array> array_of(nb::handle object, const char* what);

}  // namespace railio::python
