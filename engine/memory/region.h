#pragma once

#include "engine/base/available.h"
#include "engine/disk/file.h"
#include "engine/memory/locality.h"
#include "engine/memory/revocation.h"
#include "engine/memory/slot_pool.h"
#include "engine/runtime/outcome.h"

namespace railio::detail {

inline std::string region_label(std::string_view name, std::uint64_t id) {
  return name.empty() ? fmt::format("region {}", id) : fmt::format("region '{}'", name);
}

/// A region of this engine. Its outcome is its closing. All but `use` and `backends` is fixed while
/// it is open.
struct RegionState : Outcome {
  /// What one backend has of it.
  struct OnBackend {
    /// RegionOptions::backends allows the backend.
    bool is_wanted = true;
    Available<std::shared_ptr<RegisteredMemory>> registration{};
    /// The slots that it is packed through.
    Available<SlotPools*> slots = as_expected("a region has nic_atomics");
    /// What each of the backend's rails costs this memory.
    topology::Costs costs{};
    /// The rails that it and its slots have been tried on.
    RailSet asked_rails = 0;
    /// Why rails have refused it, until that is logged.
    std::vector<std::string> refusals{};
    /// Why none of its nearest rails serves it, or empty.
    std::string lost_nearest{};
  };

  struct Use {
    /// The caller closed it and has a Completion, so no destructor waits.
    bool closed_by_caller = false;
    /// The caller's handle, and each session that has a handle or a transfer.
    std::size_t holds = 0;
    /// Its keys or its costs have changed since it was made.
    bool was_extended = false;
    WeakList<RegionUser> users;
  };

  std::uint64_t id = 0;
  std::string name;
  Memory memory;
  MemoryKind kind;
  MemoryLocation location;
  Bytes info;
  bool leased = false;
  /// It is a mapped file, so the CPU touches it only through the checked copies.
  bool may_vanish = false;
  /// One NIC serves it, and executes peers' atomics.
  bool nic_atomics = false;
  std::string atomic_port;
  std::shared_ptr<void> owner;
  /// For a region from allocate(): its memory, and the file that peers map.
  std::shared_ptr<std::byte> allocation;
  std::shared_ptr<const UniqueFd> shared_file;
  bool is_shared = false;
  /// With this, `memory` has no address, and no backend is given it.
  std::shared_ptr<File> file;
  /// Once the region is open, the engine's lock guards these.
  std::vector<OnBackend> backends;
  /// For GPU memory that a stream can serve.
  StagePools* stages = nullptr;

  /// Sealed when the closing starts.
  Gate gate;
  /// A bit for the number of each GPU that is known to reach it.
  std::atomic<std::uint64_t> reached_by = 0;
  Guarded<Use> use;

  bool is_closing() const { return gate.is_sealed(); }
  /// Whether whoever drops a hold must wait for the closing, since they may free the memory next.
  bool is_unheld() const { return use->holds == 0 && !use->closed_by_caller && !done(); }

  std::uint64_t address() const {
    return file ? file->address : reinterpret_cast<std::uintptr_t>(memory.address);
  }
  std::string label() const { return region_label(name, id); }
  Error closed_error() const { return make_error(ErrorCode::closed, "{} is closed", label()); }
};

using RegionPtr = std::shared_ptr<RegionState>;

}  // namespace railio::detail
