#include "engine/core/sessions.h"

#include <algorithm>

#include "engine/core/core.h"
#include "engine/core/paths.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/regions.h"
#include "engine/core/session_binding.h"
#include "engine/core/session_mapping.h"
#include "engine/core/transfers.h"

namespace railio::detail {
namespace {

using MappingStep = SessionState::Mapped::Step;

constexpr std::size_t most_cached = 4096;

std::vector<std::uint64_t> cache_key(const std::vector<SessionState::Pair>& pairs) {
  std::vector<std::uint64_t> key;
  key.reserve(2 * pairs.size());
  for (const auto& [local, remote] : pairs) key.insert(key.end(), {local->id, remote->id});
  return key;
}

}  // namespace

Result<SessionPtr> Sessions::open(std::vector<SessionState::Pair> pairs) {
  const auto session = std::make_shared<SessionState>();
  for (const auto& pair : pairs) session->own_regions.push_back(pair.first);
  return set_up(session, std::move(pairs)).map([&] { return session; });
}

SessionPtr Sessions::open_own(std::vector<RegionPtr> local, const std::vector<RegionPtr>& other) {
  const auto session = std::make_shared<SessionState>();
  session->own_regions = local;
  session->own_regions.insert(session->own_regions.end(), other.begin(), other.end());
  hold(*session);
  // The engine is its own peer. Its advertised address may be one that only other hosts reach.
  control::Endpoint endpoint = core_.self;
  endpoint.address = core_.listening_at;
  const auto pairs = std::make_shared<std::vector<SessionState::Pair>>(local.size());
  const auto missing = std::make_shared<std::size_t>(local.size());
  const auto look_up = [=, this, local = std::move(local)](const Result<PeerPtr>& peer) {
    if (!peer) return session->finish(peer.error());
    for (std::size_t i = 0; i < other.size(); ++i) {
      (*peer)->regions.find({0, other[i]->id, {}}, [=, this, first = local[i]](const auto& found) {
        if (!found) return session->finish(found.error());
        (*pairs)[i] = {first, found->front()};
        if (--*missing > 0) return;
        if (const Status begun = set_up(session, *pairs); !begun) session->finish(begun.error());
      });
    }
  };
  core_.peers->connect(std::move(endpoint), *core_.options.connect_timeout, look_up);
  return session;
}

Status Sessions::set_up(const SessionPtr& session, std::vector<SessionState::Pair> pairs) {
  RAILIO_TRY(core_.check_open());
  session->peer = pairs.front().second->peer;
  if (const auto& ended = session->peer->ended()) return fail(*ended);
  for (const auto& [local, remote] : pairs) {
    if (local->closing) return fail(local->closed_error());
    if (remote->closed) return fail(*remote->closed);
    session->may_write_all &= remote->access == Access::write;
    session->may_read_all &= local->memory.writable;
    session->any_needs_lease |= remote->leased;
    const auto memory_class =
        static_cast<std::uint32_t>((local->gpu() + 1) * 256 + remote->gpu + 1);
    session->bounds.push_back({{local->memory.size, remote->size},
                               {local->name, remote->name},
                               memory_class,
                               {local->address(), remote->address}});
  }
  session->pairs = std::move(pairs);
  for (const auto& [local, remote] : session->pairs) {
    local->sessions.add(session);
    remote->sessions.add(session);
  }
  for (const RegionPtr& region : session->own_regions)
    session->local_gpus |= gpu_bit(region->gpu());
  session->routing = session->peer->routing(bind_session(*session, core_));
  plan_mapping(*session);
  ++core_.counters.sessions;
  core_.monitor.when(
      [session] {
        return session->ended || session->routing->is_set_up() || session->routing->dead_end();
      },
      [this, session] { conclude(session); });
  return {};
}

Result<SessionPtr> Sessions::cached(std::vector<SessionState::Pair> pairs) {
  auto& cache = pairs.front().second->peer->cached_sessions;
  std::vector<std::uint64_t> key = cache_key(pairs);
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  auto session = open(std::move(pairs));
  RAILIO_TRY(session);
  if (const auto& ended = (*session)->ended) return fail(*ended);
  // A session is cheap to make again, since the lanes and keys stay with the peer.
  if (cache.size() == most_cached) cache.clear();
  cache.emplace(std::move(key), *session);
  return session;
}

void Sessions::conclude(const SessionPtr& session) {
  if (session->ended) return;
  const Routing& routing = *session->routing;
  if (const auto& error = routing.dead_end()) return end(session, *error);
  map_if_due(session);
  core_.monitor.when(
      [session] { return session->ended || session->mapping.step != MappingStep::under_way; },
      [this, session] { start(session); });
}

void Sessions::start(const SessionPtr& session) {
  if (session->ended) return;
  const Routing& routing = *session->routing;
  if (routing.falls_back() || session->bindings.slots[routing.backend()].falls_back) {
    session->peer->report_fallback(explain(*session, core_));
  }
  if (*core_.options.log_level == LogLevel::debug) {
    core_.log(LogLevel::debug, "{}: a session uses {}", session->peer->label(),
              explain(*session, core_));
  }
  session->finish();
}

void Sessions::plan_mapping(SessionState& session) const {
  session.mapping = {};
  session.bindings.sources.clear();
  if (may_be_mapped(session, core_)) session.mapping.step = MappingStep::due;
}

void Sessions::map_if_due(const SessionPtr& session) {
  const Routing& routing = *session->routing;
  if (session->mapping.step != MappingStep::due || routing.ready_lanes().empty() ||
      !core_.backends[routing.backend()].shares_memory) {
    return;
  }
  session->mapping.step = MappingStep::under_way;
  // Not at once: the caller may be in the middle of a transfer.
  map_session(core_, session,
              [this, session] { core_.monitor.soon([this, session] { mapped(session); }); });
}

void Sessions::mapped(const SessionPtr& session) {
  SessionState::Mapped& mapping = session->mapping;
  mapping.step = MappingStep::over;
  if (session->ended || session->peer->ended()) return;
  if (mapping.falls_back && !*core_.options.fallback) {
    return end(session, make_error(ErrorCode::unsupported,
                                   "GPU memory cannot be mapped between this engine and {}: {}; "
                                   "fallback is off",
                                   session->peer->label(), mapping.obstacle));
  }
  if (mapping.falls_back) session->peer->report_fallback(explain(*session, core_));
  for (const auto& [id, transfer] : std::map(session->transfers)) {
    core_.transfers->proceed(*transfer);
  }
}

void Sessions::hold(SessionState& session) {
  if (session.holds++ > 0) return;
  for (const RegionPtr& region : session.own_regions) ++region->holds;
}

void Sessions::release(SessionState& session) {
  if (--session.holds > 0) return;
  for (const RegionPtr& region : session.own_regions) core_.regions->release(region);
}

void Sessions::end(const SessionPtr& session, const Error& why) {
  if (session->ended) return;
  session->ended = why;
  session->finish(why);
  auto& cache = session->peer->cached_sessions;
  const auto entry = cache.find(cache_key(session->pairs));
  if (entry != cache.end() && entry->second == session) cache.erase(entry);
  for (const auto& [id, transfer] : std::map(session->transfers)) {
    core_.transfers->stop(*transfer, why);
  }
}

Condition Sessions::end_all(const SessionList& sessions, const Error& why) {
  std::vector<SessionPtr> ending = sessions.alive();
  for (const SessionPtr& session : ending) end(session, why);
  return [ending = std::move(ending)] {
    return std::ranges::all_of(ending, [](const SessionPtr& s) { return s->transfers.empty(); });
  };
}

}  // namespace railio::detail
