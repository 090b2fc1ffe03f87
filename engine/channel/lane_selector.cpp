#include "engine/channel/lane_selector.h"

#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

constexpr Duration first_retry_delay = std::chrono::milliseconds(5);
constexpr Duration longest_retry_delay = std::chrono::seconds(1);
/// A link that fails to open counts 1 if the cause may be transient, and otherwise 3.
constexpr unsigned max_refusals = 9;
/// For a backend that could not carry the channel.
constexpr Duration exclusion_time = std::chrono::minutes(1);

}  // namespace

LaneSelector::~LaneSelector() {
  runtime_.timers.cancel(timer_);
  runtime_.timers.cancel(exclusion_timer_);
}

void LaneSelector::start() {
  const PeerContext& peer = router_.lanes.peer;
  std::vector<RouteConstraints> fresh;
  for (const Transport& transport : router_.lanes.context.transports) {
    auto& added = fresh.emplace_back(RouteConstraints::unconstrained(peer, transport));
    if (added.refusal.empty())
      added.add_costs({transport.default_costs, peer.introduction().backends[added.offer].costs});
  }
  if (fresh == all_constraints_) return;
  constraints_ = all_constraints_ = std::move(fresh);
  route();
}

void LaneSelector::route() {
  routing_ = router_.routing({constraints_, 0});
  is_routing_new_ = true;
  router_.lanes.lanes_changed();
}

void LaneSelector::retry_excluded_backends() {
  if (std::exchange(constraints_, all_constraints_) != all_constraints_ && routing_) route();
}

std::string LaneSelector::explain() const {
  if (!routing_) return "the peer has not answered";
  return routing_->explain() + (last_failure_.empty() ? "" : "; its own lane: " + last_failure_);
}

void LaneSelector::select_lane() {
  if (!routing_) return;
  std::vector<OutboundLane*> working = routing_->ready_lanes();
  std::erase_if(working, [](const OutboundLane* lane) { return !lane->is_ready(); });
  if (ChannelLink* link = channel_.link()) {
    if (!working.empty() && link->spec().transport != &routing_->transport())
      link->close(std::nullopt);
    return;
  }
  if (const auto& dead_end = routing_->dead_end())
    return channel_.is_open() ? retry_excluded_backends() : channel_.abort(*dead_end);
  if (working.empty() || !routing_->is_set_up() || router_.lanes.peer.lost()) return;
  if (runtime_.now() < next_attempt_)
    return runtime_.timers.set(timer_, next_attempt_, [this] { channel_.select_lane(); });
  // Rails alternate in the list, so channels spread over them, and a retry takes the next.
  open_link(*working[(channel_.id() + generation_) % working.size()]);
}

void LaneSelector::open_link(const OutboundLane& beside) {
  const bool shared = beside.transport().shares_memory && !channel_.is_open();
  ChannelLink& link =
      channel_.make_link({++generation_, &beside.transport(), beside.route(), shared});
  // The first link has the whole of the set-up's time, since pinning a large ring takes long.
  const Seconds timeout = channel_.is_open() ? *runtime_.options.connect_timeout : forever;
  runtime_.timers.set(timer_, timeout, [&link, timeout] {
    link.close(make_error(ErrorCode::deadline, "it did not open in {} s", timeout.count()));
  });
  link.dial(router_.lanes.peer);
}

void LaneSelector::link_started() {
  runtime_.timers.cancel(timer_);
  refusals_ = 0;
  if (std::exchange(is_routing_new_, false) && routing_->falls_back())
    router_.lanes.report_fallback(routing_->explain());
  // A channel in shared memory never moves, and so needs no other lanes kept up.
  if (channel_.link()->spec().shared) routing_.reset();
}

void LaneSelector::link_closed(const ChannelLink& link) {
  runtime_.timers.cancel(timer_);
  if (link.report().moved_bytes) backoff_ = {};
  next_attempt_ = runtime_.now() + backoff_;
  backoff_ = std::clamp(2 * backoff_, first_retry_delay, longest_retry_delay);
  if (link.failure()) report(link);
  router_.lanes.lanes_changed();
}

void LaneSelector::report(const ChannelLink& link) {
  const Error& failure = *link.failure();
  const Transport& transport = *link.spec().transport;
  last_failure_ = failure.message;
  // A socket also ends when the peer closes the channel, or dies.
  const bool is_rails_fault = link.has_run() && transport.is_one_sided;
  runtime_.log(is_rails_fault ? LogLevel::warning : LogLevel::info, "{}, rail {}: {}",
               channel_.label(), link.rail().info.name, failure.message);
  if (is_rails_fault) {
    count(link.rail().counters.errors);
    router_.lanes.fail_idle_lanes(transport, link.spec().route);
  }
  if (link.report().stalled) count(link.rail().counters.stalls);
  if (link.has_run()) return;
  refusals_ += failure.code == ErrorCode::device || failure.code == ErrorCode::deadline ? 1 : 3;
  if (refusals_ < max_refusals) return;
  refusals_ = 0;
  runtime_.timers.set(exclusion_timer_, exclusion_time, [this] { retry_excluded_backends(); });
  constraints_[transport.index] = {"it cannot carry the channel: " + failure.message, failure.code,
                                   from_backend(failure).is_expected};
  route();
}

}  // namespace railio::detail
