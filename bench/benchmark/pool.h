#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmark/scratch_file.h"
#include "benchmark/workload.h"
#include "railio/engine.h"

namespace railio::bench {

/// One end's memory for a workload. The source holds a pattern that has no zero byte and depends on
/// the position; the destination starts each round as zeros.
class Pool {
 public:
  using Fault = std::optional<std::string>;

  Pool(const Workload& workload, End end);

  /// Named `prefix` and a number, or unnamed if `prefix` is empty. Each keeps the memory alive.
  /// It is called once, and allocated memory exists only from then on.
  std::vector<Region> register_with(const IOEngine& engine, const std::string& prefix);

  /// For the destination: checks every byte, those between the pages too, and zeroes it again.
  /// Describes a wrong one.
  Fault check_and_clear();

  std::uint64_t host_bytes() const {
    // A file is filled and checked through a copy of it.
    if (!files_.empty()) return region_bytes_;
    return gpu_ ? 0 : workload_.regions * region_bytes_;
  }

 private:
  void fill();
  std::byte* region(std::uint64_t number) const;
  /// Lets `edit` read and change each region in host memory, until it finds a fault.
  template <class Edit>
  Fault edit_regions(Edit edit);
  Fault check_region(std::uint64_t number, std::span<std::byte> bytes) const;

  Workload workload_;
  End end_;
  std::uint64_t region_bytes_;
  std::vector<std::uint32_t> source_pages_;
  std::vector<std::uint32_t> destination_pages_;
  std::shared_ptr<GpuRuntime> gpu_;
  int device_ = 0;
  std::shared_ptr<void> memory_;
  std::vector<std::shared_ptr<std::byte>> allocations_;
  /// One for each region, if the pool is in files.
  std::vector<ScratchFile> files_;
};

/// A peer's regions, as Pool::register_with() named them.
std::vector<RemoteRegion> find_pool(const Peer& peer, const std::string& prefix,
                                    std::uint64_t regions);

}  // namespace railio::bench
