#pragma once

#include <map>
#include <mutex>

#include "engine/slots/slot_pool.h"

namespace railio::detail {

class Core;

/// The engine's slots: for each backend of the direct path, pools for host memory and for each GPU.
/// Safe from any thread, and used without the engine's lock.
class SlotStore {
 public:
  explicit SlotStore(Core& core) : core_(core) {}

  /// Makes them at the first call for that kind of memory, and may then block. They last until
  /// release(); after a failure, the next call tries again. For GPU memory that is not `registered`
  /// with the backend, pinned host memory will do.
  Result<SlotPools*> prepare(std::size_t backend, const Memory& memory, bool registered);
  /// `gpu` is a GPU's number, or -1. Null if there are none.
  SlotPools* find(std::size_t backend, int gpu);
  std::size_t in_use() const;

  /// Before the backends go.
  void release();

 private:
  Result<SlotPools> make(Backend& backend, const Memory& memory, bool registered) const;

  Core& core_;
  /// Held while pools are made, which the other must never be.
  std::mutex making_;
  mutable std::mutex mutex_;
  std::map<std::pair<std::size_t, int>, SlotPools> pools_;
};

}  // namespace railio::detail
