#include "engine/peer/inbound_peer.h"

#include "engine/transfer/atomic.h"

namespace railio::detail {

class InboundPeer::Host final : public TargetHost {
 public:
  Host(std::shared_ptr<InboundPeer> peer, Rail& rail) : peer_(std::move(peer)), rail_(rail) {}

  Result<RegionPtr> find_region(std::uint64_t id) override {
    return peer_->engine_.regions.find(id);
  }
  ChunkResult<std::shared_ptr<LeaseEntry>> enter_lease(std::uint64_t lease) override {
    return peer_->runtime_.locked(
        [&] { return peer_->engine_.leases.enter(peer_->holder_, lease); });
  }
  Status deliver(std::uint64_t number, std::uint64_t lease, ByteView payload) override {
    const control::Notify notify{0, lease, number, {}, {payload.begin(), payload.end()}};
    return peer_->runtime_.locked([&] { return peer_->deliver(notify); });
  }
  bool is_own() const override { return peer_->is_own(); }
  // The owner of a file needs its path, and has no transfer of its own that would tell it.
  ChunkError report(ChunkError error) override {
    if (error.path.empty()) return error;
    const Error whole = about(error.path, error);
    if (is_own()) return whole;
    if (std::exchange(last_logged_, whole.message) != whole.message)
      peer_->runtime_.log(LogLevel::warning, "serving {}: {}", peer_->label(), whole.message);
    return error;
  }
  void count_served(std::uint64_t bytes, std::uint64_t transfers) override {
    peer_->count_served(rail_, bytes, transfers);
  }

 private:
  const std::shared_ptr<InboundPeer> peer_;
  Rail& rail_;
  std::string last_logged_;
};

InboundPeer::InboundPeer(const Collaborators& engine, ConnectionId connection,
                         const control::Introduction& introduction, std::uint64_t conversation,
                         Task ended)
    : ControlLink(engine.lanes, introduction, fmt::format("peer '{}'", introduction.name)),
      engine_(engine),
      first_connection_(connection),
      conversation_(conversation),
      on_ended_(std::move(ended)),
      lanes_(engine.lanes, *this,
             [this](Rail& rail) { return std::make_unique<Host>(share(this), rail); }),
      channels_(engine.lanes, engine.channels, *this),
      recalls_(runtime_, [this](Recalls::Kind kind, Task fenced) {
        lanes_.fence(kind == Recalls::Kind::lease ? "a lease ended" : "the owner closed a region",
                     std::move(fenced));
      }) {}

std::vector<std::uint64_t> InboundPeer::begin(const std::vector<std::uint64_t>& regions) {
  open_link(first_connection_, true);
  std::vector<std::uint64_t> closed;
  for (const std::uint64_t id : regions) {
    const Result<RegionPtr> region = engine_.regions.find(id);
    region ? give_keys(*region) : closed.push_back(id);
  }
  return closed;
}

void InboundPeer::join(ConnectionId connection, const control::Message& message) {
  if (const auto* request = std::get_if<control::OpenLane>(&message))
    return lanes_.on(*request, connection);
  if (const auto* request = std::get_if<control::OpenLink>(&message))
    return channels_.on(*request, connection);
  // A Resume may come late, from an attempt that the peer has given up for a newer one.
  if (!std::holds_alternative<control::Resume>(message) || connection < newest_connection_)
    return context_.control.close(connection);
  newest_connection_ = connection;
  runtime_.timers.cancel(grace_timer_);
  context_.control.hand_over(connection, observer());
  move_link_to(connection);
  ++runtime_.counters->reconnections;
  received(connection, message);
}

// A peer that has closed its end knows of the break, and is soon back if it lives. After a reset by
// something on the way, it may learn of it only from its next heartbeat.
void InboundPeer::failed(ConnectionId /*id*/, control::Fault fault) {
  if (fault.reason == control::Reason::malformed) return lose(to_error(fault));
  move_link_to(0);
  Seconds grace = *runtime_.options.fence_timeout;
  if (fault.reason != control::Reason::ended) grace += *runtime_.options.peer_timeout / 2;
  runtime_.timers.set(grace_timer_, grace, [this, cause = to_error(fault)] { lose(cause); });
}

bool InboundPeer::dispatch(const control::Message& message) {
  return control::dispatch(message,
                           [this](const auto& body) -> decltype(this->on(body)) { on(body); });
}

void InboundPeer::give_keys(const RegionPtr& region) {
  if (given_keys_.insert(region->id).second) region->use->users.add(share<RegionUser>(this));
}

void InboundPeer::on(const control::FindRegions& request) {
  const RegionTable& regions = engine_.regions;
  Result<std::vector<RegionPtr>> found =
      request.id == 0 && request.name.empty()
          ? regions.named()
          : (request.id != 0 ? regions.find(request.id) : regions.find(request.name))
                .map([](const RegionPtr& region) { return std::vector{region}; });
  if (found) {
    control::RegionList list{request.request, {}, {}};
    for (const RegionPtr& region : *found) list.regions.push_back(describe(*region));
    if (try_send(list)) {
      for (const RegionPtr& region : *found) give_keys(region);
      return;
    }
    found = fail(ErrorCode::exhausted,
                 "its {} regions do not fit in one answer; ask for them by name", found->size());
  }
  send(control::RegionList{request.request, to_wire(found.error()), {}});
}

void InboundPeer::on(const control::AskKeys& request) {
  const auto transport = find_transport(context_.transports, request.backend);
  if (!transport) return lose(protocol_error(transport.error().message).value());
  // It has been told of a region that has closed.
  if (const Result<RegionPtr> region = engine_.regions.find(request.region))
    engine_.registrar.extend(*region, **transport, request.rails);
}

void InboundPeer::keys_changed(std::uint64_t region) {
  if (const Result<RegionPtr> found = engine_.regions.find(region))
    send(control::KeysChanged{region, describe_keys(**found)});
}

void InboundPeer::catch_up() {
  for (const std::uint64_t id : given_keys_) {
    if (const Result<RegionPtr> region = engine_.regions.find(id);
        region && (*region)->use->was_extended)
      keys_changed(id);
  }
}

void InboundPeer::release_region(std::uint64_t region, const Error& /*why*/, Task released) {
  given_keys_.erase(region);
  if (state() == PeerState::disconnected) return released();
  send(control::RegionClosed{region});
  recalls_.start({Recalls::Kind::region, region}, {std::move(released)});
}

void InboundPeer::answer(std::uint64_t transfer, const Status& outcome) {
  send(control::Notified{transfer, to_wire(error_of(outcome))});
}

void InboundPeer::on(const control::Inquire& inquiry) {
  if (const auto outcome = notifications_.outcome_of(inquiry.number))
    return answer(inquiry.transfer, *outcome);
  send(control::Notified{.transfer = inquiry.transfer, .status = {}, .is_missing = true});
}

Status InboundPeer::deliver(const control::Notify& notify) {
  return notifications_.once(notify.number, [&]() -> Status {
    if (notify.payload.size() > limits::notification_bytes)
      return fail(ErrorCode::exhausted, "the notification is too long: {} bytes",
                  notify.payload.size());
    Notification notification{introduction().name, notify.payload, error_of(notify.status), id()};
    if (notify.lease == 0) return engine_.events.deliver(std::move(notification));
    return engine_.leases.notify(holder_, notify.lease, notify.expect, std::move(notification));
  });
}

void InboundPeer::on(const control::FailLease& failure) {
  engine_.leases.fail_for(holder_, failure.lease,
                          error_of(failure.status).value_or(unknown_lease()));
}

void InboundPeer::on(const control::RenewLeases& renewal) {
  const Seconds ttl(static_cast<double>(renewal.microseconds) / 1e6);
  const auto ended = std::ranges::count_if(
      renewal.leases, [&](std::uint64_t lease) { return !engine_.leases.renew(lease, ttl); });
  answer(renewal.transfer,
         ended == 0 ? Status()
                    : fail(ErrorCode::revoked, "{} of the {} leases are unknown or have ended",
                           ended, renewal.leases.size()));
}

void InboundPeer::on(const control::RunAtomic& request) {
  const Result<std::uint64_t> old = run_atomic(engine_.regions, engine_.leases, holder_, request);
  send(control::Notified{request.transfer, to_wire(error_of(old)), old.value_or(0)});
}

void InboundPeer::on(const control::Served& report) {
  const auto transport = find_transport(context_.transports, report.backend);
  if (!transport || report.rail >= (*transport)->rails.size())
    return lose(protocol_error("it reports on rail {} of '{:.64}', which this engine lacks",
                               report.rail, report.backend)
                    .value());
  count_served((*transport)->rails[report.rail], report.bytes, report.transfers);
}

void InboundPeer::count_served(Rail& rail, std::uint64_t bytes, std::uint64_t transfers) {
  served_.add(bytes, transfers);
  rail.served.add(bytes, transfers);
}

void InboundPeer::close_channels_and_paths(const Error& why) {
  channels_.close_all(why);
  close_paths(why);
}

void InboundPeer::supersede() {
  is_superseded_ = true;
  lose({ErrorCode::peer_lost, "it gave up its connection, and has made a new one"});
}

void InboundPeer::disconnect(const std::optional<Error>& cause) {
  if (lost()) return;
  const auto gone = [this](std::string_view how) {
    return loss_.value_or(make_error(ErrorCode::peer_lost, "{} {}", label(), how));
  };
  if (cause) loss_ = gone("is lost: " + cause->message);
  // A peer that was only slow must learn that it was dropped, and that we have not closed.
  try_send(loss_ ? control::Message(control::Refusal{0, loss_->message}) : control::Goodbye{});
  const Error why = ended_->emplace(gone("has disconnected"));
  close_link(why);
  runtime_.timers.cancel(grace_timer_);
  lanes_.close_all();
  channels_.abort_all(why);
  engine_.leases.holder_left(holder_, gone("disconnected while it held the lease"));
}

void InboundPeer::advance() {
  drop_idle_paths();
  if (state() != PeerState::disconnecting || lanes_.size() > 0 || !channels_.empty()) return;
  state_.enter(PeerState::disconnected);
  recalls_.complete_all();
  engine_.leases.holder_fenced(holder_);
  on_ended_();
  if (!loss_) return;
  runtime_.log(is_superseded_ ? LogLevel::info : LogLevel::warning, "{}", loss_->message);
  if (!is_superseded_ && !is_loss_reported())
    engine_.report_loss({introduction().name, id(), *loss_});
}

}  // namespace railio::detail
