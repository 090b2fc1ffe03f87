#pragma once

#include "engine/base/shared_memory.h"
#include "engine/disk/files.h"
#include "engine/memory/gpus.h"
#include "engine/memory/region_table.h"
#include "engine/transport/transport.h"

namespace railio::detail {

/// Makes regions: finds what holds the memory, and has each backend and path prepare for it.
class Registrar {
 public:
  Registrar(Runtime& runtime, const Transports& transports, Gpus& gpus, const Placement& placement,
            RegionTable& regions)
      : runtime_(runtime),
        transports_(transports),
        gpus_(gpus),
        placement_(placement),
        regions_(regions) {}

  /// Without the engine's lock; it blocks. The region comes with one hold.
  Result<RegionPtr> open(std::byte* address, std::size_t size, bool may_write,
                         const RegionOptions& options, const SharedMemory& shared = {});
  /// Likewise, for a file.
  Result<RegionPtr> open(Files& files, const std::filesystem::path& path,
                         const FileOptions& options);
  /// Likewise, for a copy of an open region's entry: ranks the transport's rails anew, and tries
  /// the nearest and `rails`.
  void extend(RegionState& region, const Transport& transport, RegionState::OnBackend& entry,
              RailSet rails);
  /// Under the lock.
  void report_refusals(RegionState::OnBackend& entry);

 private:
  /// `fill` says what the region holds. Errors are about `subject`.
  Result<RegionPtr> open(std::string_view subject, const RegionOptions& options,
                         const std::function<Status(RegionState&)>& fill);
  Status choose_backends(RegionState& region, const std::vector<std::string>& names) const;
  Status inspect(RegionState& region, bool may_write);
  Status prepare(RegionState& region);
  topology::Costs costs(const MemoryLocation& location, const Transport& transport) const {
    return transport.costs(placement_.locality(), location);
  }
  bool register_for_nic_atomics(RegionState& region);
  Status register_with_backends(RegionState& region);
  void place_pages(const RegionState& region) const;
  static void register_nearest(const RegionState& region, const Transport& transport,
                               RegionState::OnBackend& entry);

  Runtime& runtime_;
  const Transports& transports_;
  Gpus& gpus_;
  const Placement& placement_;
  RegionTable& regions_;
  Guarded<bool> logged_lost_rail_{false};
  Guarded<bool> logged_lost_nearest_{false};
};

}  // namespace railio::detail
