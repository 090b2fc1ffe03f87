#pragma once

#include "engine/memory/gpus.h"
#include "engine/memory/host_copy.h"
#include "engine/memory/region.h"
#include "engine/memory/region_table.h"
#include "engine/transport/transport.h"

namespace railio::detail {

/// How the engines of one process hand each other regions, since a process cannot open its own IPC
/// handles. A handoff goes by a random number that only the sender is told, so an engine elsewhere
/// simply finds none. Safe from any thread.
class InProcessRegistry {
 public:
  void open(std::uint64_t handoff) {
    const MutexLock lock(mutex_);
    handoffs_[handoff] = nullptr;
  }

  /// False if this process has no such handoff.
  bool deliver(std::uint64_t handoff, RegionPtr region) {
    const MutexLock lock(mutex_);
    const auto found = handoffs_.find(handoff);
    if (found != handoffs_.end()) found->second = std::move(region);
    return found != handoffs_.end();
  }

  /// Gives what was delivered, or null.
  RegionPtr close(std::uint64_t handoff) {
    const MutexLock lock(mutex_);
    const auto node = handoffs_.extract(handoff);
    return node.empty() ? nullptr : node.mapped();
  }

 private:
  Mutex mutex_;
  std::map<std::uint64_t, RegionPtr> handoffs_ RAILIO_GUARDED_BY(mutex_);
};

struct MappingContext {
  Runtime& runtime;
  const Transports& transports;
  RegionTable& regions;
  Gpus& gpus;
  /// Without it, each engine is taken to be alone in its process.
  std::shared_ptr<InProcessRegistry> in_process;
  std::shared_ptr<CopyThreads> copy_threads = std::make_shared<CopyThreads>(runtime);
};

/// In Shares::runtime, for host memory.
inline constexpr std::string_view host_runtime = "host";

}  // namespace railio::detail
