#include "engine/core/session_binding.h"

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {
namespace {

/// At each end, those that can serve the session.
using RailSets = BothSides<std::vector<bool>>;

template <class Serves>
void keep_rails(std::vector<bool>& rails, Serves serves) {
  for (std::size_t rail = 0; rail < rails.size(); ++rail) rails[rail] = rails[rail] && serves(rail);
}

/// The error says which region the backend does not have.
Status check_registered(const SessionState& session, std::size_t backend, std::size_t offer) {
  for (const auto& [local, remote] : session.pairs) {
    const auto& registration = local->registrations[backend];
    if (!registration) return fail(about(local->label(), registration.error()));
    const auto& keys = remote->keys[offer];
    if (!keys) return fail(about("the peer's " + remote->label(), keys.error()));
  }
  return {};
}

void bind_keys(SessionState& session, std::size_t backend, std::size_t offer, RailSets& rails) {
  for (const auto& [local, remote] : session.pairs) {
    const auto add = [&](Side side, const std::vector<RailKeys>& keys, std::uint64_t size) {
      session.bindings.keys[backend][side].push_back(&keys);
      keep_rails(rails[side],
                 [&](std::size_t rail) { return rail < keys.size() && covers(keys[rail], size); });
    };
    add(local_side, (*local->registrations[backend])->local, local->memory.size);
    add(remote_side, *remote->keys[offer], remote->size);
  }
}

Status bind_slots(SessionState& session, std::size_t backend, std::size_t offer, RailSets& rails) {
  SlotBindings& slots = session.bindings.slots[backend];
  for (const auto& [local, remote] : session.pairs) {
    const Result<SlotPools*>& pools = local->slots[backend];
    RAILIO_TRY(pools);
    RAILIO_TRY(remote->slots[offer]);
    const SlotKeys& near = (*pools)->own->local_keys();
    const SlotKeys& far = *remote->slots[offer];
    slots.local.push_back(*pools);
    slots.remote.push_back(&far);
    keep_rails(rails[local_side], [&](std::size_t rail) { return near.serves(rail); });
    keep_rails(rails[remote_side], [&](std::size_t rail) { return far.serves(rail); });
  }
  return {};
}

/// Settles which of the two paths the session has on a NIC, and on which rails.
Status bind_direct(SessionState& session, const Options& options, std::size_t backend,
                   Needs& needs) {
  SlotBindings& slots = session.bindings.slots[backend];
  RailSets rails = {needs.local_keys, needs.remote_keys};
  const Status registered = check_registered(session, backend, needs.offer);
  // A NIC's atomics need their region's keys.
  const bool needs_keys = std::ranges::any_of(session.pairs, [](const auto& pair) {
    return pair.first->nic_atomics || pair.second->nic_atomics;
  });
  const bool is_forced = *options.packing == true && !needs_keys;
  if (registered && !is_forced) {
    bind_keys(session, backend, needs.offer, rails);
    RailSets with_slots = rails;
    Status bound = bind_slots(session, backend, needs.offer, with_slots);
    if (bound && with_slots != rails) {
      bound = fail(ErrorCode::unsupported, "not all of its rails reach the slots");
    }
    if (!bound) slots.never = bound.error().message;
    slots.falls_back = !bound && bound.error().code != ErrorCode::not_found;
    if (slots.falls_back && !*options.fallback) {
      return fail(ErrorCode::unsupported, "{}; set packing to false to do without", slots.never);
    }
  } else {
    slots.falls_back = !is_forced;
    slots.always = is_forced ? "packing is on" : registered.error().message;
    const Status bound = bind_slots(session, backend, needs.offer, rails);
    if (!is_forced && (!bound || needs_keys || !*options.fallback)) return copy_of(registered);
    if (!bound) return fail(ErrorCode::unsupported, "{}", bound.error().message);
  }
  needs.local_keys = std::move(rails[local_side]);
  needs.remote_keys = std::move(rails[remote_side]);
  return {};
}

Needs bind_to(SessionState& session, const Core& core, std::size_t backend) {
  const BackendSlot& slot = core.backends[backend];
  Needs needs = session.peer->bare_needs(slot);
  if (!needs.refusal.empty()) return needs;
  const Status bound = slot.path == Path::direct
                           ? bind_direct(session, core.options, backend, needs)
                           : check_registered(session, backend, needs.offer);
  if (!bound) return refusal_of(slot, bound.error());
  for (const auto& [local, remote] : session.pairs) {
    PairCosts costs{local->costs[backend], remote->costs[needs.offer]};
    costs.remote.resize(needs.remote_keys.size());
    if (std::ranges::count(needs.costs, costs) == 0) needs.costs.push_back(std::move(costs));
  }
  return needs;
}

}  // namespace

Routing::Key bind_session(SessionState& session, const Core& core) {
  Bindings& bindings = session.bindings;
  for (const auto& [local, remote] : session.pairs) {
    bindings.local.push_back(local.get());
    bindings.remote_id.push_back(remote->id);
    bindings.remote_gpu.push_back(remote->gpu);
  }
  bindings.keys.resize(core.backends.size());
  bindings.slots.resize(core.backends.size());
  Routing::Key key;
  std::size_t most_rails = 1;
  for (std::size_t backend = 0; backend < core.backends.size(); ++backend) {
    key.needs.push_back(bind_to(session, core, backend));
    most_rails = std::max(most_rails, core.backends[backend].rails.size());
  }
  if (*core.options.nics_per_session != 0) key.turn = core.counters.sessions % most_rails;
  return key;
}

}  // namespace railio::detail
