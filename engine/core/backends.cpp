#include "engine/core/backends.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/core/wire.h"
#include "engine/ring/ring_stream.h"

namespace railio {

std::string_view to_string(Path path) {
  return path == Path::direct ? "direct" : path == Path::packed ? "packed" : "mapped";
}

namespace detail {
namespace {

/// Whether the peer is lost is for the control link to say.
Error to_lane_error(const control::Fault& fault) { return {ErrorCode::device, fault.text}; }

class ConnectionLane final : public StreamLane {
 public:
  explicit ConnectionLane(std::unique_ptr<control::Stream> stream) : stream_(std::move(stream)) {}

  int fd() const override { return stream_->fd(); }
  Result<std::size_t> send(std::span<const iovec> from) override {
    return stream_->write(from).map_error(to_lane_error);
  }
  Result<std::size_t> receive(std::span<const iovec> into) override {
    return stream_->read(into).map_error(to_lane_error);
  }

 private:
  std::unique_ptr<control::Stream> stream_;
};

Status check_choice(const std::vector<BackendFactory>& factories,
                    const std::vector<std::string>& chosen) {
  std::vector<std::string> known;
  for (const BackendFactory& factory : factories) {
    if (factory.name.empty() || factory.name.size() > limits::name_bytes || !factory.create) {
      return fail(ErrorCode::invalid_argument, "a backend needs a name and a way to create it");
    }
    known.push_back(factory.name);
  }
  for (const std::string& name : chosen) {
    if (std::ranges::count(known, lowered(name), lowered) == 0) {
      return fail(ErrorCode::invalid_argument, "option backends: there is no '{}'; choose from {}",
                  name, joined(known));
    }
  }
  return {};
}

}  // namespace

Result<std::vector<RailPair>> BackendSlot::pairs(const control::BackendOffer& offer) const {
  auto found = catching([&] { return backend->pairs({offer.rails, offer.description}); });
  RAILIO_TRY(found);
  std::erase_if(*found, [&](const RailPair& pair) {
    return pair.rail >= rails.size() || pair.peer_rail >= offer.rails.size() || pair.lanes == 0 ||
           pair.lanes > limits::lanes_per_peer;
  });
  return found;
}

control::BackendOffer BackendSlot::offer() const {
  return {name, backend ? backend->describe() : Bytes(), unavailable ? to_string(*unavailable) : "",
          rail_names({this, 1})};
}

std::vector<std::string> rail_names(std::span<const BackendSlot> slots) {
  std::vector<std::string> names;
  for (const BackendSlot& slot : slots) {
    for (const RailInfo& rail : slot.rails) names.push_back(rail.name);
  }
  return names;
}

Pace::Limits BackendSlot::pace_limits(const Options& options, unsigned patience_factor) const {
  const bool direct = path == Path::direct;
  // A stream's answers need the peer's CPU, and perhaps its GPU, so it gets far longer than a NIC.
  const Seconds patience = direct || *options.stall_timeout == Seconds(0)
                               ? *options.stall_timeout
                               : std::max(*options.stall_timeout, 2 * *options.fence_timeout);
  const auto silence = std::chrono::ceil<Duration>(patience * patience_factor);
  // A NIC gets time to answer a probe, and to send again what that shows to be lost.
  return {2 * (direct ? *options.chunk_bytes : *options.frame_bytes), *options.window_bytes,
          silence, silence / (direct ? 2 : 8)};
}

Result<std::unique_ptr<Lane>> BackendSlot::open_lane(LaneSpec spec) const {
  const bool as_stream = shares_memory && spec.shared_bytes == 0;
  if (as_stream) spec.shared_bytes = RingStream::shared_bytes();
  const bool initiator = spec.initiator;
  auto lane = catching([&] { return backend->open_lane(std::move(spec)); });
  RAILIO_TRY(lane);
  const bool fits = path == Path::direct ? dynamic_cast<DirectLane*>(lane->get()) != nullptr
                    : shares_memory      ? dynamic_cast<SharedLane*>(lane->get()) != nullptr
                                         : dynamic_cast<StreamLane*>(lane->get()) != nullptr;
  if (!fits) {
    return fail(ErrorCode::unsupported, "backend {} made no lane for the {} path", name,
                to_string(path));
  }
  if (as_stream)
    return std::make_unique<RingStream>(lane_as<SharedLane>(std::move(*lane)), initiator);
  return lane;
}

Result<std::unique_ptr<SharedLane>> BackendSlot::open_for_descriptors(
    bool initiator, Bytes peer_description) const {
  if (!shares_memory) return fail(ErrorCode::unsupported, "backend {} shares no memory", name);
  constexpr std::size_t least_bytes = 4096;
  return open_lane({.route = {},
                    .initiator = initiator,
                    .connection = nullptr,
                    .peer_description = std::move(peer_description),
                    .shared_bytes = least_bytes})
      .map(lane_as<SharedLane>);
}

Status connect_lane(Lane& lane, ByteView peer_address) {
  RAILIO_TRY(catching([&] { return lane.connect(peer_address); }));
  if (const auto* direct = dynamic_cast<const DirectLane*>(&lane)) {
    const DirectLimits l = direct->limits();
    if (std::min({l.send_slots, l.messages, l.write_entries, l.read_entries, l.request_bytes}) ==
        0) {
      return fail(ErrorCode::unsupported, "a lane states a limit of 0");
    }
  }
  return {};
}

Result<std::vector<BackendFactory>> allowed_backends(const std::vector<BackendFactory>& factories,
                                                     const Options& options) {
  const std::vector<std::string>& chosen = *options.backends;
  RAILIO_TRY(check_choice(factories, chosen));
  std::vector<BackendFactory> allowed;
  for (const BackendFactory& factory : factories) {
    if ((chosen.empty() || std::ranges::count(chosen, lowered(factory.name), lowered) > 0) &&
        std::ranges::count(allowed, factory.name, &BackendFactory::name) == 0) {
      allowed.push_back(factory);
    }
  }
  return allowed;
}

Result<std::vector<BackendSlot>> start_backends(const std::vector<BackendFactory>& factories,
                                                const BackendContext& context) {
  const auto allowed = allowed_backends(factories, context.options);
  RAILIO_TRY(allowed);
  std::vector<BackendSlot> slots;
  std::vector<std::string> reasons;
  for (const BackendFactory& factory : *allowed) {
    BackendSlot& slot = slots.emplace_back();
    slot.name = factory.name;
    auto backend = catching([&] { return factory.create(context); });
    const std::size_t rails = backend && *backend ? (*backend)->rails().size() : 0;
    if (backend && (rails == 0 || rails > limits::rails)) {
      backend = fail(ErrorCode::unsupported, "it has {} rails, and may have 1 to {}", rails,
                     limits::rails);
    }
    if (!backend) {
      if (backend.error().code == ErrorCode::invalid_argument) return fail(backend.error());
      slot.unavailable = backend.error();
      reasons.push_back(about(slot.name, backend.error()).message);
      continue;
    }
    slot.backend = std::move(*backend);
    slot.path = slot.backend->path() == Path::direct ? Path::direct : Path::packed;
    slot.needs_connection = slot.backend->needs_connection();
    slot.shares_memory =
        slot.backend->shares_memory() && slot.path == Path::packed && !slot.needs_connection;
    slot.rails = slot.backend->rails();
    slot.counters = std::vector<RailCounters>(slot.rails.size());
    slot.paths.assign(slot.rails.size(), {{{Path::direct}, {Path::packed}, {Path::mapped}}});
    slot.is_down.resize(slot.rails.size());
  }
  if (reasons.size() == slots.size()) {
    return fail(ErrorCode::unsupported, "no backend can start: {}", joined(reasons, "; "));
  }
  return slots;
}

std::unique_ptr<StreamLane> as_lane(std::unique_ptr<control::Stream> stream) {
  return stream ? std::make_unique<ConnectionLane>(std::move(stream)) : nullptr;
}

}  // namespace detail
}  // namespace railio
