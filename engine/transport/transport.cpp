#include "engine/transport/transport.h"

#include <iterator>

#include "engine/base/network_class.h"
#include "engine/base/text.h"

namespace railio {

std::string_view to_string(Path path) {
  switch (path) {
    case Path::direct:
      return "direct";
    case Path::packed:
      return "packed";
    case Path::mapped:
      return "mapped";
  }
  return "unknown";
}

namespace detail {
namespace {

/// The Backend contract gives every lane as a Lane. Null if it is not of that kind.
template <class Kind>
std::unique_ptr<Kind> take_as(std::unique_ptr<Lane>& lane) {
  if (dynamic_cast<Kind*>(lane.get()) == nullptr) return nullptr;
  return std::unique_ptr<Kind>(static_cast<Kind*>(lane.release()));
}

Status start(Transport& transport, const BackendFactory& factory, const BackendContext& context) {
  auto backend = catching([&] { return factory.create(context); });
  RAILIO_TRY(backend);
  const std::vector<RailInfo> rails = *backend ? (*backend)->rails() : std::vector<RailInfo>();
  const std::optional<Error> absence =
      *backend && rails.empty() ? (*backend)->why_no_rails() : std::nullopt;
  if ((rails.empty() && !absence) || rails.size() > limits::rails) {
    return fail(ErrorCode::unsupported, "it has {} rails, and may have 1 to {}", rails.size(),
                limits::rails);
  }
  for (const RailInfo& rail : rails) RAILIO_TRY(transport.rails.add(rail));
  transport.backend = std::move(*backend);
  transport.is_one_sided = transport.backend->path() == Path::direct;
  transport.needs_connection = transport.backend->needs_connection();
  transport.shares_memory =
      transport.backend->shares_memory() && !transport.is_one_sided && !transport.needs_connection;
  return to_status(absence);
}

}  // namespace

Status AnyLane::connect(ByteView peer_address) const {
  RAILIO_TRY(catching([&] { return get()->connect(peer_address); }));
  if (!direct) return {};
  const DirectLimits l = direct->limits();
  if (std::min({l.send_slots, l.messages, l.write_entries, l.read_entries, l.request_bytes}) > 0)
    return {};
  return fail(ErrorCode::unsupported,
              "a lane states a limit of 0: send_slots {}, messages {}, write_entries {}, "
              "read_entries {}, request_bytes {}",
              l.send_slots, l.messages, l.write_entries, l.read_entries, l.request_bytes);
}

Result<std::vector<RailPair>> Transport::pairs(const PeerRails& peer) const {
  auto found = catching([&] { return backend->pairs(peer); });
  RAILIO_TRY(found);
  std::erase_if(*found, [&](const RailPair& pair) {
    return pair.rail >= rails.size() || pair.peer_rail >= peer.names.size() || pair.lanes == 0 ||
           pair.lanes > limits::lanes_per_peer;
  });
  return found;
}

bool Transport::has_lanes_for(Priority priority, const Options& options) const {
  const NetworkClass own = network_class(options, priority);
  return !shares_memory && (own.traffic_class || (own.service_level && is_one_sided));
}

topology::Costs Transport::costs(const Locality& locality, const MemoryLocation& location) const {
  topology::Costs all(rails.size(), forbidden);
  const std::vector<RailId> ids = rails.current(static_cast<RailId>(all.size()));
  if (ids.empty()) return all;
  std::vector<RailInfo> infos(ids.size());
  std::ranges::transform(ids, infos.begin(), [this](RailId id) { return rails[id].info; });
  const topology::Costs ranked =
      needs_connection ? locality.stream_costs(location, infos) : locality.costs(location, infos);
  for (std::size_t i = 0; i < ids.size(); ++i) all[ids[i]] = ranked[i];
  return all;
}

control::BackendOffer Transport::offer(Bytes description) const {
  return {name, std::move(description), unavailable() != nullptr ? to_string(*absence) : "",
          rails.names(), default_costs};
}

LaneWindow::Limits Transport::window_limits(const Options& options) const {
  constexpr std::uint64_t least = 16 << 10;
  const std::uint64_t most = *options.window_bytes;
  if (shares_memory) return {most, 2 * *options.frame_bytes, most, true};
  if (is_one_sided) return {2 * *options.chunk_bytes, least, most, true};
  return {8 * least, least, most};
}

RateEstimator::Limits Transport::rate_limits(const Options& options, unsigned stall_factor,
                                             bool has_other_links) const {
  if (needs_connection && has_other_links) {
    // A lost packet costs TCP 200 ms, and must not count as a stall.
    const Seconds least = *options.stall_timeout == Seconds(0)
                              ? Seconds(0)
                              : std::max(*options.stall_timeout, Seconds(0.3));
    const auto timeout = std::chrono::ceil<Duration>(least * std::min(stall_factor, 2U));
    return {window_limits(options), timeout, timeout / 8};
  }
  // A stream's answers need the peer's CPU, and perhaps its GPU, so it gets far longer than a NIC.
  const Seconds least = is_one_sided || *options.stall_timeout == Seconds(0)
                            ? *options.stall_timeout
                            : std::max(*options.stall_timeout, 2 * *options.fence_timeout);
  const auto timeout = std::chrono::ceil<Duration>(least * stall_factor);
  // A NIC gets time to answer a probe, and to send again what that shows to be lost.
  return {window_limits(options), timeout, timeout / (is_one_sided ? 2 : 8)};
}

Result<AnyLane> Transport::open_lane(LaneSpec spec) const {
  const bool is_ring_stream = shares_memory && spec.shared_bytes == 0;
  if (is_ring_stream) spec.shared_bytes = RingStream::shared_bytes();
  const bool initiator = spec.initiator;
  auto made = catching([&] { return backend->open_lane(std::move(spec)); });
  RAILIO_TRY(made);
  AnyLane lane;
  if (is_one_sided) {
    lane.direct = take_as<DirectLane>(*made);
  } else if (shares_memory) {
    lane.shared = take_as<SharedLane>(*made);
  } else {
    lane.stream = take_as<StreamLane>(*made);
  }
  if (lane.get() == nullptr) {
    return fail(ErrorCode::unsupported, "backend {} made no lane for the {} path", name,
                is_one_sided ? "direct" : "packed");
  }
  if (!is_ring_stream) return lane;
  auto ring = std::make_unique<RingStream>(std::move(lane.shared), initiator);
  lane.ring = ring.get();
  lane.stream = std::move(ring);
  return lane;
}

Result<std::unique_ptr<SharedLane>> Transport::open_for_descriptors(bool initiator,
                                                                    Bytes peer_description) const {
  if (!shares_memory) return fail(ErrorCode::unsupported, "backend {} shares no memory", name);
  constexpr std::size_t min_bytes = 4096;
  return open_lane({{}, initiator, 0, 0, nullptr, std::move(peer_description), min_bytes})
      .map([](AnyLane lane) { return std::move(lane.shared); });
}

Result<const Transport*> find_transport(const Transports& transports, const std::string& name) {
  const auto found = std::ranges::find(transports, name, &Transport::name);
  if (found != transports.end() && found->backend) return &*found;
  return fail(ErrorCode::unsupported, "it has no backend '{:.64}'", name);
}

Result<const Transport*> check_lane_request(const Transports& transports,
                                            const std::string& backend, RailId rail,
                                            bool has_connection) {
  auto found = find_transport(transports, backend);
  RAILIO_TRY(found);
  if (rail < (*found)->rails.size() && (*found)->needs_connection == has_connection) return found;
  return fail(ErrorCode::invalid_argument,
              "the request for a lane is malformed: {} has no rail {} {}", backend, rail,
              has_connection ? "that takes a connection" : "that needs no connection");
}

std::vector<std::string> rail_names(const Transports& transports) {
  std::vector<std::string> names;
  for (const Transport& transport : transports)
    std::ranges::move(transport.rails.names(), std::back_inserter(names));
  return names;
}

Result<std::vector<BackendFactory>> allowed_backends(const std::vector<BackendFactory>& factories,
                                                     const Options& options) {
  const std::vector<std::string>& chosen = *options.backends;
  std::vector<std::string> known;
  std::vector<BackendFactory> allowed;
  for (const BackendFactory& factory : factories) {
    if (factory.name.empty() || factory.name.size() > limits::name_bytes || !factory.create)
      return fail(ErrorCode::invalid_argument, "a backend needs a name and a way to create it");
    known.push_back(factory.name);
    if ((chosen.empty() || std::ranges::count(chosen, lowered(factory.name), lowered) > 0) &&
        std::ranges::count(allowed, factory.name, &BackendFactory::name) == 0) {
      allowed.push_back(factory);
    }
  }
  for (const std::string& name : chosen) {
    if (std::ranges::count(known, lowered(name), lowered) > 0) continue;
    return fail(ErrorCode::invalid_argument, "option backends: there is no '{}'; choose from {}",
                name, joined(known));
  }
  return allowed;
}

Status start_transports(const std::vector<BackendFactory>& factories, const BackendContext& context,
                        Transports& transports) {
  RAILIO_TRY_GET(allowed, allowed_backends(factories, context.options));
  std::vector<std::string> reasons;
  for (const BackendFactory& factory : allowed) {
    Transport& transport = transports.emplace_back();
    transport.index = transports.size() - 1;
    transport.name = factory.name;
    const Status started = start(transport, factory, context);
    if (started) continue;
    if (started.error().code == ErrorCode::invalid_argument) return fail(started.error());
    transport.absence = from_backend(started.error());
    reasons.push_back(about(transport.name, started.error()).message);
  }
  if (reasons.size() < transports.size()) return {};
  return fail(ErrorCode::unsupported, "no backend can start: {}", joined(reasons, "; "));
}

}  // namespace detail
}  // namespace railio
