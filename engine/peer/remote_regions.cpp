#include "engine/peer/remote_regions.h"

namespace railio::detail {
namespace {

constexpr std::size_t max_lookups = 2 * limits::regions;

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
  if (lookups_.size() >= max_lookups || !peer_.try_send(request))
    return found(fail(ErrorCode::exhausted, "too many requests to {} are waiting", peer_.label()));
  const Seconds timeout = *runtime_.options.connect_timeout;
  const auto give_up = [this, number, timeout] {
    answer(number,
           fail(ErrorCode::deadline, "it did not list its regions in {} s", timeout.count()));
  };
  // The last answer has to come before the look-up's own timeout.
  const TimePoint retry_until = request.name.empty()
                                    ? TimePoint()
                                    : std::min(retry_until_, later(runtime_.now(), 0.9 * timeout));
  lookups_[number] = {std::move(found), request.id != 0 || !request.name.empty(),
                      runtime_.timers.add(timeout, give_up), std::move(request), retry_until};
}

bool RemoteRegions::ask_again(std::uint64_t request) {
  constexpr Duration pause = std::chrono::milliseconds(20);
  const auto lookup = lookups_.find(request);
  if (lookup == lookups_.end() || runtime_.now() + pause >= lookup->second.retry_until)
    return false;
  runtime_.timers.add(pause, [self = peer_.share(this), request] {
    const auto waiting = self->lookups_.find(request);
    if (waiting != self->lookups_.end()) self->peer_.send(waiting->second.request);
  });
  return true;
}

void RemoteRegions::on(const control::RegionList& list) {
  if (auto error = error_of(list.status)) {
    // A draining peer closes its regions next.
    if (peer_.draining() && error->code != ErrorCode::denied) error->code = ErrorCode::stale;
    if (error->code == ErrorCode::not_found && ask_again(list.request)) return;
    return answer(list.request, fail(*error));
  }
  std::vector<RemotePtr> regions;
  for (const control::RegionInfo& info : list.regions) {
    auto region = learn(info);
    if (!region) return peer_.lose(region.error());
    regions.push_back(std::move(*region));
  }
  const auto lookup = lookups_.find(list.request);
  if (lookup != lookups_.end() && lookup->second.wants_one && regions.size() != 1) {
    return peer_.lose(
        protocol_error("it answered a request for one region with {}", regions.size()).value());
  }
  answer(list.request, std::move(regions));
}

Result<RemotePtr> RemoteRegions::learn(const control::RegionInfo& info) {
  if (const auto known = by_id_.find(info.id); known != by_id_.end()) return known->second;
  if (by_id_.size() >= limits::regions)
    return protocol_error("it described over {} regions", limits::regions);
  auto region = read_description(info, peer_.shared_from_this());
  if (region) add(*region);
  return region;
}

void RemoteRegions::add(const RemotePtr& region) {
  by_id_[region->id] = region;
  if (!region->name.empty()) by_name_[region->name] = region;
}

void RemoteRegions::answer(std::uint64_t request, Result<std::vector<RemotePtr>> result) {
  auto node = lookups_.extract(request);
  if (node.empty()) return;
  runtime_.timers.cancel(node.mapped().timer);
  node.mapped().found(
      std::move(result).map_error([&](const Error& error) { return about(peer_.label(), error); }));
}

void RemoteRegions::on(const control::KeysChanged& change) {
  const auto found = by_id_.find(change.region);
  if (found == by_id_.end()) return;
  const RemotePtr region = found->second;
  if (const Status read = read_keys(change.backends, *region); !read)
    return peer_.lose(read.error());
  for (const auto& user : region->use->users.alive()) user->keys_changed(region->id);
}

void RemoteRegions::on(const control::RegionClosed& closed) {
  auto node = by_id_.extract(closed.region);
  if (node.empty()) return peer_.send(control::RegionReleased{closed.region});
  const RemotePtr region = std::move(node.mapped());
  by_name_.erase(region->name);
  const Error why = region->use->closed.emplace(
      make_error(peer_.draining() ? ErrorCode::stale : ErrorCode::closed, "{} has closed its {}",
                 peer_.label(), region->label()));
  const Task release = [region] {
    region->backends.clear();
    region->peer->send(control::RegionReleased{region->id});
  };
  // An abandoned transfer has left its session, and its lane may still be using the keys.
  release_from_users(runtime_, region->use->users, region->id, why, [this, release] {
    transfers_.abandoned.size() == 0 ? release() : transfers_.on_fenced.push_back(release);
  });
}

void RemoteRegions::fail_lookups(const Error& error) {
  for (auto& [request, lookup] : std::exchange(lookups_, {})) {
    runtime_.timers.cancel(lookup.timer);
    lookup.found(fail(error));
  }
}

void RemoteRegions::set_aside() {
  by_name_.clear();
  for (const auto& [id, region] : std::exchange(by_id_, {})) aside_.add(region);
}

void RemoteRegions::restore(const std::vector<std::uint64_t>& closed) {
  for (const RemotePtr& region : std::exchange(aside_, {}).alive()) {
    for (RemoteRegionState::OnBackend& entry : region->backends) entry.asked_rails = 0;
    add(region);
  }
  for (const std::uint64_t id : closed) on(control::RegionClosed{id});
}

}  // namespace railio::detail
