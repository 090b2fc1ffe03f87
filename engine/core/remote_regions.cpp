#include "engine/core/remote_regions.h"

#include <set>

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/sessions.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {
namespace {

constexpr std::size_t most_lookups = 2 * limits::regions;

}  // namespace

RemotePtr RemoteRegions::cached(const control::FindRegions& request) const {
  if (const auto found = by_id_.find(request.id); found != by_id_.end()) return found->second;
  const auto found = by_name_.find(request.name);
  return found == by_name_.end() ? nullptr : found->second;
}

void RemoteRegions::find(control::FindRegions request, Found found) {
  if (const auto& ended = peer_.ended()) return found(fail(*ended));
  if (RemotePtr region = cached(request)) return found(std::vector{std::move(region)});
  const std::uint64_t number = request.request = ++last_request_;
  if (lookups_.size() >= most_lookups || !peer_.try_send(request)) {
    return found(fail(ErrorCode::exhausted, "too many requests to {} are waiting", peer_.label()));
  }
  const Seconds timeout = *core_.options.connect_timeout;
  const auto give_up = [this, number, timeout] {
    answer(number,
           fail(ErrorCode::deadline, "it did not list its regions in {} s", timeout.count()));
  };
  lookups_[number] = {std::move(found), request.id != 0 || !request.name.empty(),
                      core_.timers.at(later(core_.now(), timeout), give_up)};
}

void RemoteRegions::on(const control::RegionList& list) {
  if (const auto error = error_of(list.verdict)) return answer(list.request, fail(*error));
  std::vector<RemotePtr> regions;
  for (const control::RegionInfo& info : list.regions) {
    auto region = learn(info);
    if (!region) return peer_.lose(region.error());
    regions.push_back(std::move(*region));
  }
  const auto lookup = lookups_.find(list.request);
  if (lookup != lookups_.end() && lookup->second.wants_one && regions.size() != 1) {
    return peer_.lose(protocol_error("its list of regions does not fit the request").value());
  }
  answer(list.request, std::move(regions));
}

Result<RemotePtr> RemoteRegions::learn(const control::RegionInfo& info) {
  if (const auto known = by_id_.find(info.id); known != by_id_.end()) return known->second;
  bool sound = info.id != 0 && info.access <= static_cast<std::uint8_t>(Access::write) &&
               info.gpu >= -1 && info.gpu < static_cast<int>(limits::gpus) &&
               info.backends.size() == peer_.introduction().backends.size() &&
               !(Checked(info.address) + info.size).overflowed() && by_id_.size() < limits::regions;
  auto region = std::make_shared<RemoteRegionState>();
  region->peer = peer_.shared_from_this();
  region->id = info.id;
  region->name = info.name;
  region->size = info.size;
  region->access = static_cast<Access>(info.access);
  region->gpu = info.gpu;
  region->leased = info.leased;
  region->address = info.address;
  region->nic_atomics = info.nic_atomics;
  region->info = info.info;
  for (const control::RegionKeys& backend : info.backends) {
    region->costs.push_back(to_costs(backend.costs));
    region->slots.push_back(to_keys(backend.slots));
    auto& keys = region->keys.emplace_back();
    for (const control::KeyTable& rail : backend.rails) {
      keys->push_back(to_keys(rail));
      sound &= rail.keys.empty() || covers(keys->back(), info.size);
    }
    const std::optional<Error> absent = error_of(backend.unavailable);
    if (!absent) continue;
    // That its owner has left the backend out is no fall-back.
    const bool left_out = absent->code == ErrorCode::not_found;
    keys = fail(left_out ? ErrorCode::not_found : ErrorCode::unsupported, "{}", to_string(*absent));
  }
  if (!sound) return protocol_error("it described a region that cannot be");
  add(region);
  return region;
}

void RemoteRegions::add(const RemotePtr& region) {
  by_id_[region->id] = region;
  if (!region->name.empty()) by_name_[region->name] = region;
}

void RemoteRegions::answer(std::uint64_t request, Result<std::vector<RemotePtr>> result) {
  auto node = lookups_.extract(request);
  if (node.empty()) return;
  core_.timers.cancel(node.mapped().timer);
  node.mapped().found(
      std::move(result).map_error([&](const Error& error) { return about(peer_.label(), error); }));
}

void RemoteRegions::on(const control::RegionClosed& closed) {
  auto node = by_id_.extract(closed.region);
  if (node.empty()) return peer_.send(control::RegionReleased{closed.region});
  const RemotePtr region = std::move(node.mapped());
  by_name_.erase(region->name);
  region->closed =
      make_error(ErrorCode::closed, "{} has closed its {}", peer_.label(), region->label());
  core_.monitor.when(
      [region, all_final = core_.sessions->end_all(region->sessions, *region->closed)] {
        return all_final() && !region->peer->abandoned.has_any();
      },
      [region] {
        region->keys.clear();
        region->peer->send(control::RegionReleased{region->id});
      });
}

void RemoteRegions::interrupt(const Error& error) {
  for (auto& [request, lookup] : std::exchange(lookups_, {})) {
    core_.timers.cancel(lookup.timer);
    lookup.found(fail(error));
  }
  for (const SessionPtr& session : sessions()) {
    if (!session->done()) core_.sessions->end(session, error);
  }
}

void RemoteRegions::set_aside() {
  by_name_.clear();
  for (const auto& [id, region] : std::exchange(by_id_, {})) aside_.push_back(region);
}

void RemoteRegions::restore(const std::vector<std::uint64_t>& closed) {
  for (const RemotePtr& region : all()) add(region);
  aside_.clear();
  for (const std::uint64_t id : closed) on(control::RegionClosed{id});
}

std::vector<RemotePtr> RemoteRegions::all() const {
  std::vector<RemotePtr> regions;
  regions.reserve(by_id_.size() + aside_.size());
  for (const auto& [id, region] : by_id_) regions.push_back(region);
  for (const auto& weak : aside_) {
    if (RemotePtr region = weak.lock()) regions.push_back(std::move(region));
  }
  return regions;
}

std::vector<SessionPtr> RemoteRegions::sessions() const {
  std::vector<SessionPtr> found;
  std::set<const SessionState*> seen;
  for (const RemotePtr& region : all()) {
    for (SessionPtr& session : region->sessions.alive()) {
      if (seen.insert(session.get()).second) found.push_back(std::move(session));
    }
  }
  return found;
}

}  // namespace railio::detail
