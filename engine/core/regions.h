#pragma once

#include <map>
#include <memory>
#include <string>

#include "engine/core/region_state.h"

namespace railio::detail {

struct BackendSlot;
class Core;
using RegionPtr = std::shared_ptr<RegionState>;

/// The engine's own regions, from registration until nothing can touch them.
class Regions {
 public:
  explicit Regions(Core& core) : core_(core) {}

  /// Without the engine's lock; it blocks. The region comes with one hold.
  Result<RegionPtr> open(std::byte* address, std::size_t size, bool may_write,
                         const RegionOptions& options);

  /// As peers may see them.
  Result<RegionPtr> find(std::uint64_t id) const;
  Result<RegionPtr> find(std::string_view name) const;
  std::vector<RegionPtr> named() const;

  /// Drops a hold, and closes the region if that was the last.
  void release(const RegionPtr& region);
  /// Starts closing them. Each one's outcome tells when that is through.
  void close(std::vector<RegionPtr> regions);
  void close_all();
  /// For an engine that has failed, and then for one whose threads have ended too.
  void seal_all() const;
  void drop_all();

  std::size_t size() const { return open_.size(); }
  bool empty() const { return open_.empty() && closing_ == 0; }

 private:
  Status check_name(const std::string& name) const;
  Status choose_backends(RegionState& region, const std::vector<std::string>& names) const;
  Status prepare(RegionState& region, bool may_write);
  bool register_for_nic_atomics(RegionState& region);
  Status register_with_backends(RegionState& region);
  Status prepare_gpu(RegionState& region, const BackendSlot& slot);
  void report_lost_rails(const RegionState& region);
  void finish_closing(const RegionPtr& region);

  Core& core_;
  std::map<std::uint64_t, RegionPtr> open_;
  std::map<std::string, RegionPtr, std::less<>> by_name_;
  std::size_t closing_ = 0;
  std::uint64_t last_id_ = 0;
  bool logged_lost_rail_ = false;
  bool logged_lost_nearest_ = false;
};

}  // namespace railio::detail
