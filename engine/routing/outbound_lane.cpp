#include "engine/routing/lane_table.h"

#include "engine/transport/data_path.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration overdue_after = 1s;
constexpr Duration first_backoff = 50ms;
/// For a lane that does not open, and for one that opens and then breaks again.
constexpr Duration longest_backoff = 5s;
constexpr Duration longest_flapping_backoff = 1s;
/// A lane that has lasted this long is tried again at once.
constexpr Duration steady_after = 2s;
constexpr Duration report_served_after = 100ms;
constexpr unsigned max_stall_factor = 16;
constexpr Duration stall_factor_halves_after = 1min;

std::string name_rails(const PeerContext& peer, const Transport& transport, Route route) {
  const std::string& ours = transport.rails[route.rail].info.name;
  const std::string& theirs =
      peer.introduction().backends[*peer.offer_of(transport)].rails[route.peer_rail];
  return ours == theirs ? ours : fmt::format("{} to {:.64}", ours, theirs);
}

}  // namespace

void LaneBackoff::became_ready(TimePoint now) {
  ready_since_ = now;
  if (std::exchange(follows_stall_, false))
    stall_factor_ = std::min(4 * stall_factor_, max_stall_factor);
}

void LaneBackoff::failed(TimePoint now, std::uint64_t random) {
  const Duration lasted = was_ready() ? now - ready_since_ : Duration::zero();
  if (lasted >= steady_after) delay_ = {};
  if (lasted >= stall_factor_halves_after) stall_factor_ = std::max(1U, stall_factor_ / 2);
  follows_stall_ = false;
  delay_ = was_ready() ? std::min(delay_, longest_flapping_backoff)
                       : std::clamp(delay_, first_backoff, longest_backoff);
  next_attempt_ = now + delay_ - delay_ / 1024 * static_cast<int>(random % 256);
  delay_ = std::max(2 * delay_, first_backoff);
}

void LaneBackoff::reset() {
  delay_ = {};
  next_attempt_ = {};
}

OutboundLane::OutboundLane(LaneTable& owner, std::uint32_t number, const Transport& transport,
                           Route route)
    : context_(owner.context),
      peer_(owner.peer.shared_from_this()),
      owner_(owner),
      transport_(transport),
      route_(route),
      rails_(name_rails(*peer_, transport, route)),
      label_(fmt::format("{}, rail {}", peer_->label(), rails_)),
      queue_(std::make_shared<LaneQueue>(
          rail(), label_, [this] { become_ready(); },
          std::bind_front(&OutboundLane::count_served, this))),
      name_{number, 0} {}

void OutboundLane::enter(LaneState state) {
  state_.enter(state);
  if (state == LaneState::opening || state == LaneState::probing) return;
  if (state != LaneState::ready) queue_->clear();
  if (state == LaneState::down || state == LaneState::fencing) end_.reset();
  runtime_.timers.cancel(timer_);
  runtime_.timers.cancel(overdue_timer_);
  overdue_ = false;
  report_served();
  owner_.lanes_changed();
}

void OutboundLane::count_served(const Chunk& chunk) {
  // The peer counts a stream's frames itself.
  if (chunk.range.size() == 0 || (chunk.path == Path::packed && !transport_.is_one_sided)) return;
  if (unreported_.bytes == 0) {
    report_timer_ = runtime_.timers.add(report_served_after,
                                        [self = shared_from_this()] { self->report_served(); });
  }
  unreported_.bytes += chunk.range.size();
  unreported_.transfers += chunk.has_last_byte() ? 1 : 0;
}

void OutboundLane::report_served() {
  if (unreported_.bytes == 0) return;
  runtime_.timers.cancel(report_timer_);
  peer_->try_send(unreported_);
  unreported_.bytes = unreported_.transfers = 0;
}

bool OutboundLane::is_replaced() const {
  const auto& theirs = peer_->introduction().backends[*peer_->offer_of(transport_)].rails;
  return transport_.rails.newest(rail().info.name) != route_.rail ||
         std::count(theirs.begin() + route_.peer_rail, theirs.end(), theirs[route_.peer_rail]) > 1;
}

void OutboundLane::record_failure() {
  backoff_.failed(runtime_.now(), runtime_.random());
  failed_ = true;
}

void OutboundLane::forget_old_failure() {
  if (is_down() && runtime_.now() >= next_attempt()) failed_ = false;
}

void OutboundLane::end_backoff() {
  if (failed_ && !is_ruled_out()) backoff_.reset();
}

void OutboundLane::open() {
  if (!is_down() || !peer_->needs_lanes() || runtime_.now() < next_attempt()) return;
  const auto self = shared_from_this();
  enter(LaneState::opening);
  backoff_.opening();
  ++name_.generation;
  broke_ = peers_end_closed_ = false;
  const Seconds timeout = *runtime_.options.connect_timeout;
  timer_ = runtime_.timers.add(timeout, [self, timeout] {
    const bool probes = self->state_ == LaneState::probing;
    self->give_up(make_error(ErrorCode::deadline, "{} in {} s",
                             probes ? "its probe got no answer" : "it did not open",
                             timeout.count()));
  });
  overdue_timer_ = runtime_.timers.add(overdue_after, [self] {
    self->overdue_ = true;
    self->owner_.lanes_changed();
  });
  end_ = std::make_shared<LaneEnd>(
      context_, transport_, route_, true, [this] { start_probing(); },
      [self, name = name_](const std::optional<Error>& failure) {
        if (self->end_ && self->name_ == name) self->our_end_closed(failure);
      });
  end_->dial(*peer_, [this](Bytes address) {
    return control::OpenLane{name_,
                             transport_.name,
                             route_.rail,
                             route_.peer_rail,
                             route_.index,
                             std::move(address),
                             static_cast<std::uint8_t>(route_.priority)};
  });
}

void OutboundLane::on(const control::LaneOpened& answer) {
  if (end_) end_->answered(error_of(answer.status), answer.address);
}

void OutboundLane::start_probing() {
  enter(LaneState::probing);
  AnyLane& lane = end_->lane();
  reads_ = lane.direct ? lane.direct->limits().reads : 0;
  end_->run(transport_.lane_path->make_initiator(
      std::move(lane), {*peer_, transport_, route_, name_.generation, end_->buffers()},
      transport_.rate_limits(runtime_.options, backoff_.stall_factor(),
                             owner_.has_other_links(transport_, route_)),
      queue_));
}

void OutboundLane::become_ready() {
  if (state_ != LaneState::probing) return;
  if (std::exchange(failed_, false)) runtime_.log(LogLevel::info, "{} works again", label_);
  worked_ = true;
  backoff_.became_ready(runtime_.now());
  enter(LaneState::ready);
}

void OutboundLane::give_up(const Error& error) {
  if (state_ != LaneState::opening && state_ != LaneState::probing) return;
  error_ = from_backend(error);
  const bool rules_out = error_.is_expected && !worked_;
  // Whether the peer is lost is for the control link to say.
  if (error_.code == ErrorCode::peer_lost) error_.code = ErrorCode::device;
  if (!rules_out) error_ = about(label_ + ": cannot open a lane", error_);
  if (peer_->lost()) error_ = *peer_->lost();
  // Only the first lane of a pair of rails warns, and only at its first failure.
  const bool warns = !failed_ && route_.index % first_file_lane == 0 &&
                     route_.priority == Priority::normal && !peer_->ended() && !rules_out;
  runtime_.log(warns ? LogLevel::warning : LogLevel::debug, "{}", error_.message);
  record_failure();
  if (rules_out) backoff_.rule_out();
  end_->close();
  if (state_ == LaneState::probing) return enter(LaneState::closing);
  if (end_->has_requested()) peer_->send(control::CloseLane{name_});
  enter(LaneState::down);
}

// A lane that has just stopped takes nothing: its peer is about to redistribute all that waits.
void OutboundLane::enqueue_small(std::shared_ptr<LaneWork> work) {
  if (is_ready() && queue_->push_small(std::move(work))) end_->wake();
}

void OutboundLane::enqueue_large(std::shared_ptr<LaneWork> work, std::uint64_t bytes,
                                 std::size_t lanes, double rate_of_all) {
  if (is_ready() && queue_->push_large(std::move(work), bytes, lanes, rate_of_all)) end_->wake();
}

void OutboundLane::clear_queue() {
  queue_->clear();
  if (is_ready()) end_->wake();
}

void OutboundLane::close(const Error& why) {
  if (state_ == LaneState::fencing && peer_->lost()) return fenced();
  if (!is_ready()) return give_up(why);
  error_ = about(label_, why);
  end_->close();
  enter(LaneState::closing);
}

void OutboundLane::on(const control::LaneClosed& closed) {
  peers_end_closed_ = true;
  const auto reason = error_of(closed.status);
  // All that we see of a stream is that it has ended. The peer knows why.
  if (reason && broke_ && !transport_.is_one_sided)
    error_.message += "; the peer says: " + reason->message;
  if (state_ == LaneState::fencing) return fenced();
  if (is_ready()) {
    broke_ = true;
    record_failure();
  }
  const Error why =
      about("the peer", reason.value_or(Error{ErrorCode::closed, "it closed the lane"}));
  // The peer may only have noticed that our own end is failing, which is then the error to report.
  state_ == LaneState::opening ? end_->give_up(why) : close(why);
}

void OutboundLane::our_end_closed(const std::optional<Error>& failure) {
  if (!backoff_.was_ready()) {
    if (failure) give_up(*failure);
    if (is_down()) return;
    // No work was ever posted, so there is no fence to wait for.
    peer_->send(control::CloseLane{name_});
    return enter(LaneState::down);
  }
  // What our own NIC reports is nearer the root cause than the flush that the peer saw.
  if (failure && (is_ready() || (broke_ && transport_.is_one_sided))) {
    error_ = about(label_, *failure);
    broke_ = true;
  }
  if (is_ready()) record_failure();
  enter(LaneState::fencing);
  if (queue_->has_stalled()) {
    backoff_.stalled();
    count(rail().counters.stalls);
    if (!transport_.shares_memory) owner_.fail_idle_lanes(transport_, route_);
  }
  queue_->cut_off_chunks();
  if (peers_end_closed_ || peer_->lost()) return fenced();
  // No time is set for the answer. Heartbeats bound the wait, and so does each transfer's deadline.
  peer_->send(control::CloseLane{name_});
  peer_->check_link();
}

void OutboundLane::fail_if_idle() {
  if (!is_ready() || queue_->chunks_in_flight() > 0) return;
  record_failure();
  close({ErrorCode::device, "another lane between the same ports has failed"});
}

void OutboundLane::fenced() {
  enter(LaneState::down);
  if (const std::optional<Error>& loss = peer_->lost()) return queue_->abandon_chunks(*loss);
  if (broke_) {
    count(rail().counters.errors);
    if (queue_->chunks_in_flight() > 0) ++runtime_.counters->failovers;
    runtime_.log(LogLevel::warning, "{}", error_.message);
  }
  queue_->give_back_chunks({error_.code, error_.message});
}

}  // namespace railio::detail
