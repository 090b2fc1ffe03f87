#include "engine/memory/region_table.h"

namespace railio::detail {
namespace {

void deregister(RegionState& region) {
  region.backends.clear();
  region.owner.reset();
  region.allocation.reset();
  region.shared_file.reset();
  if (region.file) region.file->close();
}

}  // namespace

Status RegionTable::check_room(const std::string& name) const {
  RAILIO_TRY(runtime_.check_open());
  if (by_name_->contains(name)) return fail(ErrorCode::invalid_argument, "the name is taken");
  if (size() < limits::regions) return {};
  return fail(ErrorCode::exhausted, "an engine holds at most {} regions", limits::regions);
}

void RegionTable::add(const RegionPtr& region) {
  region->use->holds = 1;
  *bytes_ += region->file ? 0 : region->memory.size;
  runtime_.resources.add();
  placement_.region_opened(region->location);
  if (!region->name.empty()) (*by_name_)[region->name] = region;
  const MutexLock lock(mutex_);
  region->id = ++last_id_;
  open_[region->id] = region;
}

std::size_t RegionTable::size() const {
  const MutexLock lock(mutex_);
  return open_.size();
}

Result<RegionPtr> RegionTable::find(std::uint64_t id) const {
  const MutexLock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) {
    return id <= last_id_ ? fail(ErrorCode::closed, "region {} is closed", id)
                          : fail(ErrorCode::not_found, "there is no region {}", id);
  }
  if (found->second->memory.access != Access::local) return found->second;
  return fail(ErrorCode::denied, "{} is for its owner's own use, as a session's local side",
              found->second->label());
}

Result<RegionPtr> RegionTable::find(std::string_view name) const {
  const auto found = by_name_->find(name);
  if (found != by_name_->end()) return find(found->second->id);
  return fail(ErrorCode::not_found,
              "there is no open region '{}'; check the name, and that its owner still holds it",
              name.substr(0, limits::name_bytes));
}

std::vector<RegionPtr> RegionTable::named() const {
  std::vector<RegionPtr> regions;
  for (const auto& [name, region] : *by_name_) {
    if (region->memory.access != Access::local) regions.push_back(region);
  }
  return regions;
}

void RegionTable::release(const RegionPtr& region) {
  if (--region->use->holds == 0) close(region);
}

void RegionTable::close(const RegionPtr& region) {
  if (region->is_closing()) return;
  {
    const MutexLock lock(mutex_);
    open_.erase(region->id);
    region->gate.seal();
  }
  by_name_->erase(region->name);
  *bytes_ -= region->file ? 0 : region->memory.size;
  placement_.region_closed(region->location);
  const Task closed = [this, region] {
    region->finish();
    runtime_.resources.done();
  };
  release_from_users(runtime_, region->use->users, region->id, region->closed_error(), [=, this] {
    when_drained(runtime_.timers, {&region->gate},
                 [=, this] { runtime_.offload([region] { deregister(*region); }, closed); });
  });
}

std::vector<RegionPtr> RegionTable::all() const {
  const MutexLock lock(mutex_);
  std::vector<RegionPtr> regions;
  regions.reserve(open_.size());
  for (const auto& [id, region] : open_) regions.push_back(region);
  return regions;
}

void RegionTable::close_all() {
  for (const RegionPtr& region : all()) close(region);
}

void RegionTable::seal_all() const {
  const MutexLock lock(mutex_);
  for (const auto& [id, region] : open_) region->gate.seal();
}

void RegionTable::drop_all() {
  const MutexLock lock(mutex_);
  for (const auto& [id, region] : open_) deregister(*region);
}

}  // namespace railio::detail
