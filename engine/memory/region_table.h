#pragma once

#include "engine/memory/placement.h"
#include "engine/memory/region.h"

namespace railio::detail {

/// The engine's own regions, from registration until nothing can touch them.
class RegionTable {
 public:
  RegionTable(Runtime& runtime, Placement& placement) : runtime_(runtime), placement_(placement) {}

  /// Whether a region of this name could be added.
  Status check_room(const std::string& name) const;
  /// The region comes with one hold.
  void add(const RegionPtr& region);

  /// As peers may see them. Lanes look up ids for each frame, so that needs no engine's lock.
  Result<RegionPtr> find(std::uint64_t id) const;
  Result<RegionPtr> find(std::string_view name) const;
  std::vector<RegionPtr> named() const;
  std::vector<RegionPtr> all() const;
  std::size_t size() const;
  std::uint64_t bytes() const { return *bytes_; }

  /// Drops a hold, and closes the region if that was the last.
  void release(const RegionPtr& region);
  /// Starts closing the region. Its outcome is set when that has finished.
  void close(const RegionPtr& region);
  void close_all();
  /// For an engine that has failed, and then for one whose threads have ended too.
  void seal_all() const;
  void drop_all();

 private:
  using ById = std::map<std::uint64_t, RegionPtr>;

  Runtime& runtime_;
  Placement& placement_;
  Guarded<std::map<std::string, RegionPtr, std::less<>>> by_name_;
  Guarded<std::uint64_t> bytes_{0U};
  mutable Mutex mutex_;
  ById open_ RAILIO_GUARDED_BY(mutex_);
  std::uint64_t last_id_ RAILIO_GUARDED_BY(mutex_) = 0;
};

}  // namespace railio::detail
