#include "engine/core/sessions.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/core/core.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"
#include "engine/core/regions.h"
#include "engine/core/transfers.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {
namespace {

constexpr std::size_t most_cached = 4096;

std::vector<std::uint64_t> cache_key(const std::vector<SessionState::Pair>& pairs) {
  std::vector<std::uint64_t> key;
  key.reserve(2 * pairs.size());
  for (const auto& [local, remote] : pairs) key.insert(key.end(), {local->id, remote->id});
  return key;
}

/// The backend's position in the peer's list.
Result<std::size_t> peers_backend(const PeerState& peer, const std::string& name) {
  const auto& offers = peer.introduction().backends;
  const auto offer = std::ranges::find(offers, name, &control::BackendOffer::name);
  if (offer == offers.end()) return fail(ErrorCode::unsupported, "the peer does not use it");
  if (!offer->unavailable.empty()) {
    return fail(ErrorCode::unsupported, "the peer cannot use it ({})", offer->unavailable);
  }
  return static_cast<std::size_t>(offer - offers.begin());
}

Result<Bindings> bind(const SessionState& session, std::size_t ours, std::size_t theirs) {
  Bindings bindings;
  for (const auto& [local, remote] : session.pairs) {
    const auto& registration = local->registrations[ours];
    if (!registration) return fail(about(local->label(), registration.error()));
    const auto& keys = remote->keys[theirs];
    if (!keys) return fail(about("the peer's " + remote->label(), keys.error()));
    bindings.local.push_back(local.get());
    bindings.remote_id.push_back(remote->id);
    bindings.remote_gpu.push_back(remote->gpu);
    bindings.keys[local_side].push_back(&(*registration)->local);
    bindings.keys[remote_side].push_back(&*keys);
  }
  return bindings;
}

bool has_keys(const SessionState& session, const Route& route) {
  const auto& [local, remote] = session.bindings.keys;
  for (std::size_t pair = 0; pair < local.size(); ++pair) {
    if (route.rail >= local[pair]->size() || route.peer_rail >= remote[pair]->size() ||
        !covers((*local[pair])[route.rail], session.bounds[pair].size[local_side]) ||
        (*remote[pair])[route.peer_rail].keys.empty()) {
      return false;
    }
  }
  return true;
}

std::string describe_lanes(const SessionState& session) {
  std::vector<std::string> rails;
  std::vector<std::string> missing;
  std::size_t ready = 0;
  for (const auto& lane : session.lanes) {
    if (!lane->is_ready()) {
      missing.push_back("; " + lane->error().message);
      continue;
    }
    ++ready;
    if (std::ranges::count(rails, lane->rail()) == 0) rails.push_back(lane->rail());
  }
  return fmt::format("{} on the {} path, with {} lane{} over {}{}", session.backend_name,
                     to_string(session.path), ready, ready == 1 ? "" : "s", joined(rails),
                     joined(missing, ""));
}

}  // namespace

Result<SessionPtr> Sessions::open(std::vector<SessionState::Pair> pairs) {
  RAILIO_TRY(core_.check_open());
  auto session = std::make_shared<SessionState>();
  session->peer = pairs.front().second->peer;
  if (const auto& ended = session->peer->ended()) return fail(*ended);
  for (const auto& [local, remote] : pairs) {
    if (local->closing) return fail(local->closed_error());
    if (remote->closed) return fail(*remote->closed);
    const auto memory_class =
        static_cast<std::uint32_t>((local->gpu() + 1) * 256 + remote->gpu + 1);
    session->bounds.push_back(
        {{local->memory.size, remote->size}, {local->name, remote->name}, memory_class});
  }
  session->pairs = std::move(pairs);
  for (const auto& [local, remote] : session->pairs) {
    local->sessions.add(session);
    remote->sessions.add(session);
  }
  ++core_.counters.sessions;
  choose(session, {});
  return session;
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

void Sessions::choose(const SessionPtr& session, Choice choice) {
  while (choice.backend < core_.backends.size() &&
         (!choice.falls_back || *core_.options.fallback)) {
    if (const Status opening = open_lanes(*session, choice.backend); !opening) {
      pass_over(choice, opening.error());
      continue;
    }
    core_.monitor.when(
        [session] {
          return session->ended || std::ranges::all_of(session->lanes, [](const auto& lane) {
                   return lane->is_ready() || lane->is_down();
                 });
        },
        [this, session, choice] { conclude(session, choice); });
    return;
  }
  if (choice.backend < core_.backends.size()) choice.passed_over.emplace_back("fallback is off");
  end(session, make_error(choice.last_code, "no backend reaches {}: {}", session->peer->label(),
                          joined(choice.passed_over, "; ")));
}

Status Sessions::open_lanes(SessionState& session, std::size_t backend) {
  const BackendSlot& slot = core_.backends[backend];
  if (slot.unavailable) return fail(*slot.unavailable);
  const auto theirs = peers_backend(*session.peer, slot.name);
  RAILIO_TRY(theirs);
  auto bindings = bind(session, backend, *theirs);
  RAILIO_TRY(bindings);
  session.bindings = std::move(*bindings);
  const auto routes = slot.backend->routes(
      {session.peer->introduction().backends[*theirs].description, core_.counters.sessions - 1});
  RAILIO_TRY(routes);
  session.lanes.clear();
  for (const Route& route : *routes) {
    if (route.rail >= slot.rails.size()) continue;
    if (slot.path == Path::direct && !has_keys(session, route)) continue;
    if (auto lane = session.peer->lane(backend, route)) session.lanes.push_back(std::move(lane));
  }
  if (session.lanes.empty())
    return fail(ErrorCode::unsupported, "none of its routes reaches all these regions");
  for (const auto& lane : session.lanes) lane->open();
  return {};
}

void Sessions::conclude(const SessionPtr& session, Choice choice) {
  if (session->ended) return;
  if (std::ranges::none_of(session->lanes, &OutboundLane::is_ready)) {
    pass_over(choice, session->lanes.front()->error());
    return choose(session, std::move(choice));
  }
  const BackendSlot& slot = core_.backends[choice.backend];
  session->backend = choice.backend;
  session->backend_name = slot.name;
  session->path = slot.path;
  choice.passed_over.insert(choice.passed_over.begin(), describe_lanes(*session));
  session->explanation = joined(choice.passed_over, "; ");
  PeerState& peer = *session->peer;
  if (choice.falls_back) ++core_.counters.fallbacks;
  if (choice.falls_back && !std::exchange(peer.fallback_logged, true)) {
    core_.log(LogLevel::warning, "{}: falling back to {}", peer.label(), session->explanation);
  } else {
    core_.log(LogLevel::debug, "{}: a session uses {}", peer.label(), session->explanation);
  }
  session->finish();
}

void Sessions::pass_over(Choice& choice, const Error& why) const {
  const BackendSlot& slot = core_.backends[choice.backend++];
  const bool absent = slot.unavailable && why.code == ErrorCode::not_found;
  choice.passed_over.push_back(fmt::format("not {}: {}", slot.name, why.message));
  choice.falls_back |= !absent;
  if (!absent) choice.last_code = why.code;
}

void Sessions::hold(SessionState& session) {
  if (session.holds++ > 0) return;
  for (const auto& pair : session.pairs) ++pair.first->holds;
}

void Sessions::release(SessionState& session) {
  if (--session.holds > 0) return;
  for (const auto& pair : session.pairs) core_.regions->release(pair.first);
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
