#include "engine/routing/routing.h"

#include "engine/base/text.h"

namespace railio::detail {
namespace {

/// How long other pairs of rails get to come up before the next transport takes over.
constexpr Duration fall_back_after = std::chrono::milliseconds(250);
/// The least that set-up waits for a further lane once it has one.
constexpr Duration straggler_wait = std::chrono::milliseconds(20);

/// Only a preferred lane counts as failed for being overdue. If the peer is merely busy, ever more
/// lanes would otherwise be opened to it.
PairHealth health_of(const LaneTable& lanes, const Transport& transport, const RailPair& pair,
                     std::uint32_t first_index, const std::vector<LanePtr>& preferred) {
  PairHealth health = PairHealth::failed;
  for (std::uint32_t index = 0; index < pair.lanes; ++index) {
    const OutboundLane* lane =
        lanes.find(transport, {pair.rail, pair.peer_rail, first_index + index});
    if (lane != nullptr && lane->is_ready()) return PairHealth::working;
    const bool given_up =
        lane != nullptr &&
        (lane->has_failed() ||
         (lane->is_overdue() && std::ranges::count(preferred, lane, &LanePtr::get) > 0));
    if (!given_up) health = PairHealth::untried;
  }
  return health;
}

bool is_on_first_try(const LanePtr& lane) { return lane->is_changing() && !lane->has_failed(); }

}  // namespace

RouteConstraints RouteConstraints::unconstrained(const PeerContext& peer,
                                                 const Transport& transport) {
  if (const Unavailable* why = transport.unavailable()) return refusing(transport, *why);
  const Available<std::size_t> offer = peer.offer_of(transport);
  if (!offer) return refusing(transport, offer.error());
  return {.offer = *offer,
          .rails = {first_rails(transport.rails.size()),
                    first_rails(peer.introduction().backends[*offer].rails.size())}};
}

// Most peers are on other hosts, so doing without shared memory is no fallback.
RouteConstraints RouteConstraints::refusing(const Transport& transport, const Unavailable& why) {
  return {why.message, why.code, why.is_expected || transport.shares_memory};
}

void RouteConstraints::add_costs(PairCosts pair) {
  rails[local_side] &= first_rails(pair.local.size());
  rails[remote_side] &= first_rails(pair.remote.size());
  // Memory does without a rail that is newer than its costs, until those have been brought up to
  // date.
  for (topology::Costs* side : {&pair.local, &pair.remote}) side->resize(limits::rails, forbidden);
  if (std::ranges::count(costs, pair) == 0) costs.push_back(std::move(pair));
}

Routing::Routing(std::shared_ptr<LaneTable> lanes, Key key)
    : lanes_(std::move(lanes)), key_(std::move(key)), choices_(transports_.size()) {
  find_candidates();
}

void Routing::forget_lanes() {
  ready_.clear();
  by_priority_ = {};
  on_settled_.clear();
  for (Choice& choice : choices_) choice = {};
}

// Deferred, so that an update() which is queued already comes first.
void Routing::when_settled(Task task) {
  on_settled_.push_back(std::move(task));
  runtime_.defer([self = shared_from_this()] { self->run_if_settled(); });
}

void Routing::run_if_settled() {
  if (!is_set_up() && !dead_end_) return;
  for (const Task& task : std::exchange(on_settled_, {})) task();
}

void Routing::find_candidates() {
  for (const Transport& transport : transports_) {
    Choice& choice = choices_[transport.index];
    choice.candidates = candidates_for(transport);
    if (!choice.candidates) continue;
    choice.preferred = lanes_of(transport, choose_pairs(query_for(transport)));
    if (!choice.preferred.empty()) continue;
    choice.candidates = unsupported("no pair of its rails may serve all these regions");
  }
}

Available<std::vector<RailPair>> Routing::candidates_for(const Transport& transport) const {
  const RouteConstraints& wanted = key_.constraints[transport.index];
  if (!wanted.refusal.empty())
    return tl::unexpected(Unavailable({wanted.code, wanted.refusal}, wanted.is_expected));
  auto pairs = transport.pairs(peer_.rails_at(wanted.offer)).map_error(from_backend);
  RAILIO_TRY(pairs);
  std::erase_if(*pairs, [&](const RailPair& pair) {
    return !has_rail(wanted.rails[local_side], pair.rail) ||
           !has_rail(wanted.rails[remote_side], pair.peer_rail);
  });
  return pairs;
}

PairingQuery Routing::query_for(const Transport& transport) const {
  return {.candidates = *choices_[transport.index].candidates,
          .costs = key_.constraints[transport.index].costs,
          .count = *runtime_.options.nics_per_session,
          .turn = key_.turn,
          .last_resorts = transport.rails.followers_of_control()};
}

std::vector<LanePtr> Routing::lanes_of(const Transport& transport,
                                       const std::vector<RailPair>& pairs) {
  std::vector<LanePtr> lanes;
  std::vector<LanePtr>& known = choices_[transport.index].known;
  std::uint32_t most = 0;
  for (const RailPair& pair : pairs) most = std::max(most, pair.lanes);
  const auto add = [&](Route route) {
    const LanePtr lane = lanes_->find_or_add(transport, route);
    if (!lane) return;
    lanes.push_back(lane);
    if (std::ranges::count(known, lane) == 0) known.push_back(lane);
  };
  for (const Priority priority : {Priority::normal, Priority::high, Priority::low}) {
    if (priority != Priority::normal && !transport.has_lanes_for(priority, runtime_.options))
      continue;
    // Rails alternate in the list, so transfers that rotate through it do too.
    for (std::uint32_t index = 0; index < most; ++index) {
      for (const RailPair& pair : pairs) {
        if (index < pair.lanes) add({pair.rail, pair.peer_rail, first_index() + index, priority});
      }
    }
  }
  return lanes;
}

void Routing::refresh() {
  if (!ready_.empty()) return;
  for (const Choice& choice : choices_) {
    for (const LanePtr& lane : choice.known) lane->forget_old_failure();
  }
  lanes_->lanes_changed();
  dead_end_.reset();
  outage_ = false;
}

bool Routing::update() {
  const TimePoint now = runtime_.now();
  runtime_.timers.cancel(timer_);
  due_ = never;
  const std::vector<OutboundLane*> before = std::exchange(ready_, {});
  by_priority_ = {};
  if (!peer_.needs_lanes()) return false;
  passed_over_.clear();
  ErrorCode code = ErrorCode::unsupported;
  bool falls_back = false;
  bool has_prospects = false;
  for (const Transport& transport : transports_) {
    if (falls_back && !*runtime_.options.fallback) {
      passed_over_.emplace_back("fallback is off");
      break;
    }
    const auto lanes = choose(transport, now);
    has_prospects |= lanes || std::ranges::any_of(choices_[transport.index].known, is_on_first_try);
    if (lanes) {
      use(transport, *lanes, falls_back, now);
      break;
    }
    passed_over_.push_back(fmt::format("not {}: {}", transport.name, lanes.error().message));
    if (lanes.error().is_expected) continue;
    falls_back = true;
    code = lanes.error().code;
  }
  if (!set_up_ && !ready_.empty()) {
    // Lanes that work come up at about the same speed, so one that lags has to catch up later.
    if (ready_.size() > before.size())
      set_up_deadline_ = now + std::max(straggler_wait, now - made_);
    set_up_ = now >= set_up_deadline_;
    if (!set_up_) update_again_at(set_up_deadline_);
  }
  outage_ = !has_prospects && std::ranges::any_of(choices_, [](const Choice& choice) {
    return std::ranges::any_of(choice.known, &OutboundLane::has_worked);
  });
  dead_end_.reset();
  if (!has_prospects && !outage_)
    dead_end_ = make_error(code, "no backend reaches {}: {}", peer_.label(), explain());
  timer_ = runtime_.timers.add(due_, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->lanes_->lanes_changed();
  });
  if (!on_settled_.empty()) runtime_.defer([self = shared_from_this()] { self->run_if_settled(); });
  return ready_ != before;
}

Available<std::vector<LanePtr>> Routing::choose(const Transport& transport, TimePoint now) {
  Choice& choice = choices_[transport.index];
  RAILIO_TRY(choice.candidates);
  PairingQuery query = query_for(transport);
  query.health = [&](const RailPair& pair) {
    return health_of(*lanes_, transport, pair, first_index(), choice.preferred);
  };
  const std::vector<LanePtr> lanes = lanes_of(transport, choose_pairs(query));
  for (const LanePtr& lane : lanes) lane->open();
  const bool any_ready = std::ranges::any_of(lanes, &OutboundLane::is_ready);
  retry_failed(choice, any_ready);

  const bool all_failed = std::ranges::all_of(choice.preferred, &OutboundLane::has_failed);
  if (any_ready) {
    choice.failing_since = never;
    return lanes;
  }
  choice.failing_since = all_failed ? std::min(choice.failing_since, now) : never;
  if (!all_failed) return lanes;
  const TimePoint give_up = choice.failing_since + fall_back_after;
  if (now < give_up && std::ranges::any_of(choice.known, &OutboundLane::is_changing)) {
    update_again_at(give_up);
    return lanes;
  }
  // A retry that starts later must not take the session off the next transport before it works.
  choice.failing_since = std::min(choice.failing_since, now - fall_back_after);
  return tl::unexpected(choice.preferred.front()->error());
}

// A spare that has never worked is most likely on another network. Those are tried only when
// nothing works, and one at a time, or an outage would have every pair of rails tried over and
// over.
void Routing::retry_failed(const Choice& choice, bool any_ready) {
  const auto retry = [this](OutboundLane& lane) {
    lane.open();
    if (lane.is_down()) update_again_at(lane.next_attempt());
  };
  OutboundLane* next_spare = nullptr;
  bool spare_changing = false;
  for (const LanePtr& lane : choice.known) {
    if (!lane->has_failed()) continue;
    if (lane->has_worked() || std::ranges::count(choice.preferred, lane) > 0) {
      retry(*lane);
    } else if (lane->is_changing()) {
      spare_changing = true;
    } else if (next_spare == nullptr || lane->next_attempt() < next_spare->next_attempt()) {
      next_spare = lane.get();
    }
  }
  if (!any_ready && !spare_changing && next_spare != nullptr) retry(*next_spare);
}

void Routing::use(const Transport& transport, const std::vector<LanePtr>& lanes, bool falls_back,
                  TimePoint now) {
  for (const LanePtr& lane : lanes) {
    if (lane->is_ready()) ready_.push_back(lane.get());
  }
  if (ready_.empty()) return;
  for (OutboundLane* lane : ready_) by_priority_[lane->route().priority].push_back(lane);
  for (const Priority priority : {Priority::normal, Priority::high, Priority::low}) {
    if (by_priority_[priority].empty())
      by_priority_[priority] =
          priority == Priority::normal ? ready_ : by_priority_[Priority::normal];
  }
  speed_ = {};
  used_rails_ = {};
  for (const OutboundLane* lane : ready_) {
    used_rails_[remote_side] |= only_rail(lane->route().peer_rail);
    if (lane->route().priority == Priority::normal) speed_.reads += lane->reads();
    if (has_rail(used_rails_[local_side], lane->route().rail)) continue;
    used_rails_[local_side] |= only_rail(lane->route().rail);
    const RailInfo& rail = lane->rail().info;
    speed_.bytes_per_second += rail.bytes_per_second;
    speed_.requests_per_second += rail.requests_per_second;
  }
  const bool was_set_up = set_up_;
  if (!std::exchange(has_had_lanes_, true))
    runtime_.log(LogLevel::info, "{}: using {}", peer_.label(), transport.name);
  const bool moves = std::exchange(transport_, &transport) != &transport;
  falls_back_ = falls_back;
  if (std::ranges::none_of(lanes, is_on_first_try)) {
    set_up_ = true;
    set_up_deadline_ = now;
  }
  if (!was_set_up || !moves) return;
  if (falls_back) {
    lanes_->report_fallback(explain());
  } else {
    runtime_.log(LogLevel::info, "{}: back on {}", peer_.label(), explain());
  }
}

std::string Routing::explain(std::optional<Path> path, std::string_view remark) const {
  std::vector<std::string> parts;
  std::vector<std::string> pairs;
  for (const OutboundLane* lane : ready_) {
    if (std::ranges::count(pairs, lane->rails()) == 0) pairs.push_back(lane->rails());
  }
  if (!ready_.empty()) {
    parts.push_back(fmt::format("{} on the {} path{}, with {} lane{} over {}", transport_->name,
                                to_string(path.value_or(transport_->lane_path->id())),
                                remark.empty() ? "" : fmt::format(" ({})", remark), ready_.size(),
                                ready_.size() == 1 ? "" : "s", joined(pairs)));
  }
  std::set<std::string> mentioned;
  for (const LanePtr& lane :
       ready_.empty() ? std::vector<LanePtr>() : choices_[transport_->index].known) {
    if (!(lane->has_failed() || lane->is_changing()) || !mentioned.insert(lane->rails()).second)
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
