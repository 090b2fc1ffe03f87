#include "engine/core/routing.h"

#include <algorithm>
#include <set>

#include "engine/base/text.h"
#include "engine/core/core.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"

namespace railio::detail {
namespace {

/// How long other pairs of rails get to come up before the next backend takes over.
constexpr Duration fall_back_after = std::chrono::milliseconds(250);
/// The least that set-up waits for a further lane once it has one.
constexpr Duration straggler_wait = std::chrono::milliseconds(20);

/// Only a preferred lane counts as failed for being overdue. If the peer is merely busy, ever more
/// lanes would otherwise be opened to it.
Standing standing_of(const PeerState& peer, std::size_t backend, const RailPair& pair,
                     const std::vector<LanePtr>& preferred) {
  Standing standing = Standing::failed;
  for (std::uint32_t index = 0; index < pair.lanes; ++index) {
    const OutboundLane* lane = peer.find_lane(backend, {pair.rail, pair.peer_rail, index});
    if (lane != nullptr && lane->is_ready()) return Standing::working;
    const bool given_up =
        lane != nullptr &&
        (lane->has_failed() ||
         (lane->is_overdue() && std::ranges::count(preferred, lane, &LanePtr::get) > 0));
    if (!given_up) standing = Standing::untried;
  }
  return standing;
}

bool is_on_first_try(const LanePtr& lane) { return lane->is_in_flux() && !lane->has_failed(); }

}  // namespace

Needs refusal_of(const BackendSlot& slot, const Error& why) {
  return {why.message, slot.shares_memory ? ErrorCode::not_found : why.code};
}

Routing::Routing(Core& core, std::shared_ptr<PeerState> peer, Key key)
    : core_(core),
      peer_(std::move(peer)),
      key_(std::move(key)),
      made_(core.now()),
      ways_(key_.needs.size()) {
  survey();
}

void Routing::forget_lanes() {
  ready_.clear();
  for (Way& way : ways_) way = {};
}

void Routing::survey() {
  for (std::size_t backend = 0; backend < ways_.size(); ++backend) {
    Way& way = ways_[backend];
    way.candidates = candidates_for(backend);
    if (!way.candidates) continue;
    way.preferred = lanes_of(backend, choose_pairs(query_for(backend)));
    if (!way.preferred.empty()) continue;
    way.candidates =
        fail(ErrorCode::unsupported, "no pair of its rails may serve all these regions");
  }
}

Result<std::vector<RailPair>> Routing::candidates_for(std::size_t backend) const {
  const Needs& needs = key_.needs[backend];
  if (!needs.refusal.empty()) return fail(Error{needs.code, needs.refusal});
  auto pairs = core_.backends[backend].pairs(peer_->introduction().backends[needs.offer]);
  RAILIO_TRY(pairs);
  std::erase_if(*pairs, [&](const RailPair& pair) {
    return !needs.local_keys[pair.rail] || !needs.remote_keys[pair.peer_rail];
  });
  return pairs;
}

PairingQuery Routing::query_for(std::size_t backend) const {
  return {.candidates = *ways_[backend].candidates,
          .costs = key_.needs[backend].costs,
          .count = *core_.options.nics_per_session,
          .turn = key_.turn};
}

std::vector<LanePtr> Routing::lanes_of(std::size_t backend, const std::vector<RailPair>& pairs) {
  std::vector<LanePtr> lanes;
  std::vector<LanePtr>& known = ways_[backend].known;
  std::uint32_t most = 0;
  for (const RailPair& pair : pairs) most = std::max(most, pair.lanes);
  // Rails alternate in the list, so transfers that rotate through it do too.
  for (std::uint32_t index = 0; index < most; ++index) {
    for (const RailPair& pair : pairs) {
      if (index >= pair.lanes) continue;
      const LanePtr lane = peer_->lane(backend, {pair.rail, pair.peer_rail, index});
      if (!lane) continue;
      lanes.push_back(lane);
      if (std::ranges::count(known, lane) == 0) known.push_back(lane);
    }
  }
  return lanes;
}

void Routing::refresh() {
  if (!ready_.empty()) return;
  for (const Way& way : ways_) {
    for (const LanePtr& lane : way.known) lane->forgive();
  }
  peer_->lanes_changed();
  dead_end_.reset();
  outage_ = false;
}

bool Routing::update() {
  const TimePoint now = core_.now();
  core_.timers.cancel(timer_);
  due_ = never;
  const std::vector<OutboundLane*> before = std::exchange(ready_, {});
  if (!peer_->needs_lanes()) return false;
  passed_over_.clear();
  ErrorCode code = ErrorCode::unsupported;
  bool falls_back = false;
  bool hopeful = false;
  for (std::size_t backend = 0; backend < ways_.size(); ++backend) {
    if (falls_back && !*core_.options.fallback) {
      passed_over_.emplace_back("fallback is off");
      break;
    }
    const auto lanes = choose(backend, now);
    hopeful |= lanes || std::ranges::any_of(ways_[backend].known, is_on_first_try);
    if (lanes) {
      use(backend, *lanes, falls_back, now);
      break;
    }
    const BackendSlot& slot = core_.backends[backend];
    passed_over_.push_back(fmt::format("not {}: {}", slot.name, lanes.error().message));
    if (lanes.error().code == ErrorCode::not_found) continue;
    falls_back = true;
    code = lanes.error().code;
  }
  if (!set_up_ && !ready_.empty()) {
    // Lanes that work come up at about the same pace, so one that lags has to catch up later.
    if (ready_.size() > before.size()) patience_ends_ = now + std::max(straggler_wait, now - made_);
    set_up_ = now >= patience_ends_;
    if (!set_up_) look_again_at(patience_ends_);
  }
  outage_ = !hopeful && std::ranges::any_of(ways_, [](const Way& way) {
    return std::ranges::any_of(way.known, &OutboundLane::has_worked);
  });
  dead_end_.reset();
  if (!hopeful && !outage_)
    dead_end_ = make_error(code, "no backend reaches {}: {}", peer_->label(), explain());
  timer_ = core_.timers.at(due_, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->peer_->lanes_changed();
  });
  return ready_ != before;
}

Result<std::vector<LanePtr>> Routing::choose(std::size_t backend, TimePoint now) {
  Way& way = ways_[backend];
  RAILIO_TRY(way.candidates);
  PairingQuery query = query_for(backend);
  query.standing = [&](const RailPair& pair) {
    return standing_of(*peer_, backend, pair, way.preferred);
  };
  const std::vector<LanePtr> lanes = lanes_of(backend, choose_pairs(query));
  for (const LanePtr& lane : lanes) lane->open();
  const bool any_ready = std::ranges::any_of(lanes, &OutboundLane::is_ready);
  retry_failed(way, any_ready);

  const bool troubled = std::ranges::all_of(way.preferred, &OutboundLane::has_failed);
  if (any_ready) {
    way.troubled_since = never;
    return lanes;
  }
  way.troubled_since = troubled ? std::min(way.troubled_since, now) : never;
  if (!troubled) return lanes;
  const TimePoint give_up = way.troubled_since + fall_back_after;
  if (now < give_up && std::ranges::any_of(way.known, &OutboundLane::is_in_flux)) {
    look_again_at(give_up);
    return lanes;
  }
  // A retry that starts later must not take the session off the next backend before it works.
  way.troubled_since = std::min(way.troubled_since, now - fall_back_after);
  return fail(way.preferred.front()->error());
}

// A spare that has never worked is most likely on another network. Those are tried only when
// nothing works, and one at a time, or an outage would have every pair of rails tried over and
// over.
void Routing::retry_failed(const Way& way, bool any_ready) {
  const auto retry = [this](OutboundLane& lane) {
    lane.open();
    if (lane.is_down()) look_again_at(lane.next_attempt());
  };
  OutboundLane* next_spare = nullptr;
  bool spare_in_flux = false;
  for (const LanePtr& lane : way.known) {
    if (!lane->has_failed()) continue;
    if (lane->has_worked() || std::ranges::count(way.preferred, lane) > 0) {
      retry(*lane);
    } else if (lane->is_in_flux()) {
      spare_in_flux = true;
    } else if (next_spare == nullptr || lane->next_attempt() < next_spare->next_attempt()) {
      next_spare = lane.get();
    }
  }
  if (!any_ready && !spare_in_flux && next_spare != nullptr) retry(*next_spare);
}

void Routing::use(std::size_t backend, const std::vector<LanePtr>& lanes, bool falls_back,
                  TimePoint now) {
  for (const LanePtr& lane : lanes) {
    if (lane->is_ready()) ready_.push_back(lane.get());
  }
  if (ready_.empty()) return;
  speed_ = {};
  std::set<std::uint32_t> counted;
  for (const OutboundLane* lane : ready_) {
    speed_.reads += lane->reads();
    if (!counted.insert(lane->route().rail).second) continue;
    const RailInfo& rail = core_.backends[backend].rails[lane->route().rail];
    speed_.bytes_per_second += rail.bytes_per_second;
    speed_.requests_per_second += rail.requests_per_second;
  }
  const bool was_set_up = set_up_;
  const bool moves = std::exchange(backend_, backend) != backend;
  falls_back_ = falls_back;
  if (std::ranges::none_of(lanes, is_on_first_try)) {
    set_up_ = true;
    patience_ends_ = now;
  }
  if (!was_set_up || !moves) return;
  if (falls_back) {
    peer_->report_fallback(explain());
  } else {
    core_.log(LogLevel::info, "{}: back on {}", peer_->label(), explain());
  }
}

std::string Routing::explain(std::optional<Path> path, std::string_view remark) const {
  std::vector<std::string> parts;
  std::vector<std::string> pairs;
  for (const OutboundLane* lane : ready_) {
    if (std::ranges::count(pairs, lane->rails()) == 0) pairs.push_back(lane->rails());
  }
  if (!ready_.empty()) {
    const BackendSlot& slot = core_.backends[backend_];
    parts.push_back(fmt::format("{} on the {} path{}, with {} lane{} over {}", slot.name,
                                to_string(path.value_or(slot.path)),
                                remark.empty() ? "" : fmt::format(" ({})", remark), ready_.size(),
                                ready_.size() == 1 ? "" : "s", joined(pairs)));
  }
  std::set<std::string> mentioned;
  for (const LanePtr& lane : ready_.empty() ? std::vector<LanePtr>() : ways_[backend_].known) {
    if (!(lane->has_failed() || lane->is_in_flux()) || !mentioned.insert(lane->rails()).second)
      continue;
    const char* which = std::ranges::count(pairs, lane->rails()) > 0 ? "a further lane over " : "";
    parts.push_back(lane->has_failed()
                        ? lane->error().message
                        : fmt::format("{}{} has not answered yet", which, lane->rails()));
  }
  parts.insert(parts.end(), passed_over_.begin(), passed_over_.end());
  return parts.empty() ? "no lane is open" : joined(parts, "; ");
}

}  // namespace railio::detail
