#include "engine/channel/channel_pilot.h"

#include "engine/channel/channel_state.h"
#include "engine/core/core.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"
#include "engine/core/wire.h"

namespace railio::detail {
namespace {

constexpr Duration first_retry_delay = std::chrono::milliseconds(5);
constexpr Duration longest_retry_delay = std::chrono::seconds(1);
/// A refusal counts 1 if it may be a rail's passing fault, and otherwise 3.
constexpr unsigned most_refusals = 9;
/// When a backend that could not carry the channel is tried again.
constexpr Duration pardon_after = std::chrono::minutes(1);

}  // namespace

ChannelPilot::~ChannelPilot() {
  core_.timers.cancel(timer_);
  core_.timers.cancel(pardon_timer_);
}

void ChannelPilot::start(const std::vector<Bytes>& peer_costs) {
  for (const BackendSlot& slot : core_.backends) {
    Needs& needs = all_needs_.emplace_back(peer_.bare_needs(slot));
    if (!needs.refusal.empty()) continue;
    PairCosts costs{core_.placement.locality().costs({}, slot.rails), {}};
    if (needs.offer < peer_costs.size()) costs.remote = to_costs(peer_costs[needs.offer]);
    costs.remote.resize(needs.remote_keys.size());
    needs.costs = {std::move(costs)};
  }
  needs_ = all_needs_;
  route();
}

void ChannelPilot::route() {
  routing_ = peer_.routing({needs_, 0});
  is_routing_new_ = true;
  peer_.lanes_changed();
}

void ChannelPilot::pardon() {
  if (std::exchange(needs_, all_needs_) != all_needs_ && routing_) route();
}

std::string ChannelPilot::explain() const {
  if (!routing_) return "the peer has not answered";
  return routing_->explain() + (last_failure_.empty() ? "" : "; its own lane: " + last_failure_);
}

void ChannelPilot::steer() {
  if (!routing_) return;
  std::vector<OutboundLane*> guides = routing_->ready_lanes();
  std::erase_if(guides, [](const OutboundLane* lane) { return !lane->is_ready(); });
  if (ChannelLink* link = channel_.link()) {
    if (!guides.empty() && link->plan().backend != routing_->backend()) link->close(std::nullopt);
    return;
  }
  if (const auto& dead_end = routing_->dead_end()) {
    return channel_.is_open() ? pardon() : channel_.abort(*dead_end);
  }
  if (guides.empty() || !routing_->is_set_up() || peer_.lost()) return;
  core_.timers.cancel(timer_);
  if (core_.now() < next_attempt_) {
    timer_ = core_.timers.at(next_attempt_, [this] { channel_.steer(); });
    return;
  }
  // Rails alternate in the list, so channels spread over them, and a retry takes the next.
  open_link(*guides[(channel_.id() + generation_) % guides.size()]);
}

void ChannelPilot::open_link(const OutboundLane& guide) {
  const bool shared = core_.backends[guide.backend()].shares_memory && !channel_.is_open();
  ChannelLink& link = channel_.make_link({++generation_, guide.backend(), guide.route(), shared});
  // The first has the whole of the set-up's time, since pinning a large ring takes long.
  if (channel_.is_open()) {
    const Seconds timeout = *core_.options.connect_timeout;
    timer_ = core_.timers.at(later(core_.now(), timeout), [&link, timeout] {
      link.close(make_error(ErrorCode::deadline, "it did not open in {} s", timeout.count()));
    });
  }
  link.dial(peer_);
}

void ChannelPilot::link_started() {
  core_.timers.cancel(timer_);
  refusals_ = 0;
  if (std::exchange(is_routing_new_, false) && routing_->falls_back())
    peer_.report_fallback(routing_->explain());
  // It will never move, and so needs no other lanes kept up.
  if (channel_.link()->plan().shared) routing_.reset();
}

void ChannelPilot::link_closed(const ChannelLink& link) {
  core_.timers.cancel(timer_);
  if (link.report().moved_bytes) back_off_ = {};
  next_attempt_ = core_.now() + back_off_;
  back_off_ = std::clamp(2 * back_off_, first_retry_delay, longest_retry_delay);
  if (link.failure()) report(link);
  peer_.lanes_changed();
}

void ChannelPilot::report(const ChannelLink& link) {
  const Error& failure = *link.failure();
  const ChannelLink::Plan& plan = link.plan();
  BackendSlot& backend = core_.backends[plan.backend];
  last_failure_ = failure.message;
  // A socket also ends when the peer closes the channel, or dies.
  const bool is_rails_fault = link.has_run() && backend.path == Path::direct;
  core_.log(is_rails_fault ? LogLevel::warning : LogLevel::info, "{}, rail {}: {}",
            channel_.label(), backend.rails[plan.route.rail].name, failure.message);
  if (is_rails_fault) {
    count(backend.counters[plan.route.rail].errors);
    peer_.fail_idle_lanes(plan.backend, plan.route);
  }
  if (link.report().stalled) count(backend.counters[plan.route.rail].stalls);
  if (link.has_run()) return;
  refusals_ += failure.code == ErrorCode::device || failure.code == ErrorCode::deadline ? 1 : 3;
  if (refusals_ < most_refusals) return;
  refusals_ = 0;
  core_.timers.cancel(pardon_timer_);
  pardon_timer_ = core_.timers.at(core_.now() + pardon_after, [this] { pardon(); });
  needs_[plan.backend] = {"it cannot carry the channel: " + failure.message, failure.code};
  route();
}

}  // namespace railio::detail
