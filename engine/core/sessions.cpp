#include "engine/core/sessions.h"

#include <algorithm>

#include "engine/core/core.h"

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

/// Adds what one pair of regions needs of a backend, and its keys.
Status add_pair(const SessionState::Pair& pair, const BackendSlot& slot, std::size_t backend,
                Needs& needs, Bindings& bindings) {
  const auto& [local, remote] = pair;
  const auto& registration = local->registrations[backend];
  if (!registration) return fail(about(local->label(), registration.error()));
  const auto& remote_keys = remote->keys[needs.offer];
  if (!remote_keys) return fail(about("the peer's " + remote->label(), remote_keys.error()));
  PairCosts costs{local->costs[backend], remote->costs[needs.offer]};
  costs.remote.resize(needs.remote_keys.size());
  if (std::ranges::count(needs.costs, costs) == 0) needs.costs.push_back(std::move(costs));
  if (slot.path != Path::direct) return {};

  const std::vector<RailKeys>& local_keys = (*registration)->local;
  bindings.keys[backend][local_side].push_back(&local_keys);
  bindings.keys[backend][remote_side].push_back(&*remote_keys);
  const auto drop_keyless = [](std::vector<bool>& rails, const auto& keys, std::uint64_t size) {
    for (std::size_t rail = 0; rail < rails.size(); ++rail) {
      if (rail >= keys.size() || !covers(keys[rail], size)) rails[rail] = false;
    }
  };
  drop_keyless(needs.local_keys, local_keys, local->memory.size);
  drop_keyless(needs.remote_keys, *remote_keys, remote->size);
  return {};
}

Needs bind_to(SessionState& session, const BackendSlot& slot, std::size_t backend) {
  Needs needs = session.peer->bare_needs(slot);
  if (!needs.refusal.empty()) return needs;
  for (const SessionState::Pair& pair : session.pairs) {
    const Status added = add_pair(pair, slot, backend, needs, session.bindings);
    if (!added) return refusal_of(slot, added.error());
  }
  return needs;
}

/// Fills in the session's bindings, and says what it needs of each backend.
Routing::Key bind(SessionState& session, const Core& core) {
  Bindings& bindings = session.bindings;
  for (const auto& [local, remote] : session.pairs) {
    bindings.local.push_back(local.get());
    bindings.remote_id.push_back(remote->id);
    bindings.remote_gpu.push_back(remote->gpu);
  }
  bindings.keys.resize(core.backends.size());
  Routing::Key key;
  std::size_t most_rails = 1;
  for (std::size_t backend = 0; backend < core.backends.size(); ++backend) {
    key.needs.push_back(bind_to(session, core.backends[backend], backend));
    most_rails = std::max(most_rails, core.backends[backend].rails.size());
  }
  if (*core.options.nics_per_session != 0) key.turn = core.counters.sessions % most_rails;
  return key;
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
  session->routing = session->peer->routing(bind(*session, core_));
  ++core_.counters.sessions;
  core_.monitor.when(
      [session] {
        return session->ended || session->routing->is_set_up() || session->routing->dead_end();
      },
      [this, session] { conclude(session); });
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

void Sessions::conclude(const SessionPtr& session) {
  if (session->ended) return;
  const Routing& routing = *session->routing;
  if (const auto& error = routing.dead_end()) return end(session, *error);
  if (routing.falls_back()) session->peer->report_fallback(routing.explain());
  if (*core_.options.log_level == LogLevel::debug) {
    core_.log(LogLevel::debug, "{}: a session uses {}", session->peer->label(), routing.explain());
  }
  session->finish();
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
