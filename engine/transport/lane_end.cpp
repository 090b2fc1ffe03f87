#include "engine/transport/lane_end.h"

#include "engine/transport/wire.h"

namespace railio::detail {

LaneEnd::LaneEnd(const LaneContext& context, const Transport& transport, Route route,
                 bool initiator, Task connected, Worker::Closed closed)
    : context_(context),
      transport_(transport),
      spec_(context.workers.place_lane(transport, route, initiator)),
      connected_(std::move(connected)),
      closed_(std::move(closed)) {}

void LaneEnd::dial(PeerContext& peer, Request request) {
  peer_ = peer.shared_from_this();
  request_ = std::move(request);
  const PeerRails rails = peer.rails_at(*peer.offer_of(transport_));
  spec_.peer_description = rails.description;
  if (!transport_.needs_connection)
    return on_helper([this] { return make_lane(); }, &LaneEnd::send_request);
  const auto ends =
      catching([&] { return transport_.backend->connection_for(spec_.route, rails); });
  if (!ends) return give_up(ends.error());
  connection_ = peer.dial_again(shared_from_this(), *ends);
}

void LaneEnd::accept(Bytes address, std::unique_ptr<StreamLane> connection) {
  spec_.connection = std::move(connection);
  on_helper(
      [this, address = std::move(address)]() -> Status {
        RAILIO_TRY(make_lane());
        return transport_.needs_connection ? Status() : lane_.connect(address);
      },
      &LaneEnd::become_connected);
}

Status LaneEnd::make_lane() {
  return transport_.open_lane(std::move(spec_)).map([this](AnyLane made) {
    lane_ = std::move(made);
  });
}

void LaneEnd::on_helper(std::function<Status()> work, void (LaneEnd::*then)()) {
  state_.enter(LaneEndState::on_helper);
  context_.workers.ends->add(shared_from_this());
  const auto status = std::make_shared<Status>();
  context_.runtime.offload(
      [this, status, work = std::move(work)] {
        if (!is_cancelled_) *status = work();
      },
      [this, self = shared_from_this(), status, then] {
        if (*status && state_ != LaneEndState::closing) return (this->*then)();
        // This end's own failure is the cause of whatever the peer has reported meanwhile.
        if (!*status) close_with(status->error());
        destroy();
      },
      Executor::Kind::connecting);
}

void LaneEnd::opened(ConnectionId /*id*/, control::PeerIdentity /*party*/) { send_request(); }

void LaneEnd::send_request() {
  state_.enter(LaneEndState::requested);
  has_requested_ = true;
  if (connection_ != 0) return context_.control.send(connection_, request_({}));
  peer_->send(request_(lane_.get()->address()));
}

void LaneEnd::answered(const std::optional<Error>& refusal, const Bytes& address) {
  if (state_ != LaneEndState::requested || connection_ != 0) return;
  if (refusal) return give_up(about("the peer", *refusal));
  on_helper([this, address] { return lane_.connect(address); }, &LaneEnd::become_connected);
}

void LaneEnd::received(ConnectionId /*id*/, control::Message message) {
  if (const auto* answer = std::get_if<control::LaneOpened>(&message)) {
    if (const auto refusal = error_of(answer->status)) return give_up(about("the peer", *refusal));
  } else if (!std::holds_alternative<control::LinkOpened>(message)) {
    return give_up({ErrorCode::device, "the peer refused the connection"});
  }
  spec_.connection = context_.control.detach(std::exchange(connection_, 0));
  if (!spec_.connection)
    return give_up({ErrorCode::device, "the peer sent bytes after its answer"});
  on_helper([this] { return make_lane(); }, &LaneEnd::become_connected);
}

void LaneEnd::failed(ConnectionId /*id*/, control::Fault fault) {
  has_connection_failed_ = true;
  give_up(to_error(fault));
}

void LaneEnd::become_connected() {
  state_.enter(LaneEndState::connected);
  std::exchange(connected_, nullptr)();
}

void LaneEnd::run(std::unique_ptr<LaneDriver> driver) {
  state_.enter(LaneEndState::running);
  has_run_ = true;
  worker_.adopt(id_, transport_.rails[rail_], std::move(driver),
                std::bind_front(&LaneEnd::report_closed, shared_from_this()));
}

void LaneEnd::wake() {
  if (state_ == LaneEndState::running) worker_.wake(id_);
}

void LaneEnd::give_up(Error failure) {
  if (state_ != LaneEndState::closing) close_with(std::move(failure));
}

void LaneEnd::close_with(Error failure) {
  // Whether the peer is lost is for the control link to say.
  if (failure.code == ErrorCode::peer_lost) failure.code = ErrorCode::device;
  failure_ = std::move(failure);
  close();
}

void LaneEnd::close() {
  const LaneEndState before = state_;
  if (before == LaneEndState::closing) return;
  state_.enter(LaneEndState::closing);
  is_cancelled_ = true;
  // A helper that has the lane destroys it afterwards.
  if (before != LaneEndState::on_helper) has_run_ ? worker_.retire(id_) : destroy();
  context_.control.close(std::exchange(connection_, 0));
}

void LaneEnd::destroy() {
  context_.runtime.offload([this] { drop_lane(); },
                           [self = shared_from_this()] { self->report_closed(self->failure_); },
                           Executor::Kind::fencing);
}

// Drops every reference to the owner, which breaks the cycle.
void LaneEnd::report_closed(std::optional<Error> failure) {
  if (state_ != LaneEndState::closing) state_.enter(LaneEndState::closing);
  connected_ = nullptr;
  request_ = nullptr;
  peer_.reset();
  std::exchange(closed_, nullptr)(std::move(failure));
}

}  // namespace railio::detail
