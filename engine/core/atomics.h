#pragma once

#include "control/messages.h"
#include "railio/error.h"
#include "railio/region.h"

namespace railio::detail {

class Client;
class Core;

/// What both ends know of a region, and decides whether it takes an atomic.
struct AtomicTarget {
  std::string label;
  std::uint64_t size = 0;
  std::uint64_t address = 0;
  Access access = Access::local;
  bool on_gpu = false;
  bool leased = false;

  Status check(std::uint64_t offset, bool under_lease) const;
};

/// Executes a peer's atomic with the CPU, and gives the old value. It needs the engine's lock,
/// which keeps the region open and the lease standing.
Result<std::uint64_t> run_atomic(Core& core, const Client& client,
                                 const control::RunAtomic& request);

}  // namespace railio::detail
