// Work that engine threads defer to Python: logging, and releasing the objects of closed regions.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "calls.h"

namespace railio::python {

/// For RegionOptions::owner. Any thread may drop it, with or without the GIL.
std::shared_ptr<void> keep_alive(nb::object object);
/// Releases the objects whose owners have been dropped. The caller holds the GIL.
void release_kept_objects();
/// Also waits for the objects that other threads are releasing, as a `close` must.
void finish_releasing_kept_objects();

/// Destroys a handle without the GIL, since that may block or close a region.
template <class Handle>
class Held {
 public:
  explicit Held(Handle handle) : handle_(std::make_unique<Handle>(std::move(handle))) {}
  Held(Held&&) noexcept = default;
  Held& operator=(Held&&) = delete;
  ~Held() {
    if (!handle_) return;
    without_gil([this] { handle_.reset(); });
    release_kept_objects();
  }

  const Handle& operator*() const { return *handle_; }
  const Handle* operator->() const { return handle_.get(); }

 private:
  std::unique_ptr<Handle> handle_;
};

}  // namespace railio::python
