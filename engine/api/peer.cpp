#include "engine/api/handles.h"
#include "engine/base/text.h"

namespace railio {
namespace {

using detail::Handles;
using Found = detail::Answer<std::vector<detail::RemotePtr>>;

std::shared_ptr<detail::TransferTable> transfers_of(detail::OutboundPeer& peer) {
  return peer.share(&peer.transfers.unchecked());
}

std::shared_ptr<Found> find(detail::Core& core, detail::OutboundPeer& peer, std::string_view name) {
  auto found = std::make_shared<Found>();
  core.enter([&] {
    peer.regions->find({0, 0, std::string(name)},
                       [found](auto result) { found->give(std::move(result)); });
  });
  return found;
}

}  // namespace

const std::string& Peer::name() const { return state_->introduction().name; }
std::uint64_t Peer::id() const { return state_->id(); }

std::string Peer::address() const {
  return core_->query([this] { return to_string(state_->reached().address); });
}

bool Peer::alive() const {
  return core_->query([this] { return !state_->ended(); });
}

Result<RemoteRegion> Peer::region(std::string_view name) const { return region_async(name).wait(); }

Pending<RemoteRegion> Peer::region_async(std::string_view name) const {
  if (const Status valid = detail::check_name("a region's name", name); !valid)
    return detail::refused<RemoteRegion>(core_, valid.error());
  const auto found = find(*core_, *state_, name);
  return Handles::watch<Pending<RemoteRegion>>(core_, found, [core = core_, found] {
    return Handles::make<RemoteRegion>(core, found->value.front());
  });
}

Result<Peer::Regions> Peer::regions() const { return regions_async().wait(); }

Pending<Peer::Regions> Peer::regions_async() const {
  const auto found = find(*core_, *state_, "");
  return Handles::watch<Pending<Regions>>(core_, found, [core = core_, found] {
    Regions regions;
    for (const detail::RemotePtr& region : found->value)
      regions.emplace(region->name, Handles::make<RemoteRegion>(core, region));
    return regions;
  });
}

Result<Transfer> Peer::notify(ByteView payload, std::optional<std::string_view> lease,
                              std::optional<Error> error,
                              std::optional<std::uint32_t> expect) const {
  const auto transfer =
      std::make_shared<detail::Operation>(transfers_of(*state_), std::move(error));
  return submit(core_, transfer, {.notify = payload, .lease = lease, .expect = expect});
}

Result<Transfer> Peer::renew(const std::vector<std::string>& tokens, Seconds ttl) const {
  if (tokens.size() > limits::renewed_at_once) {
    return detail::fail(ErrorCode::exhausted, "one call renews at most {} leases, not {}",
                        limits::renewed_at_once, tokens.size());
  }
  RAILIO_TRY(detail::check_ttl(ttl));
  std::vector<std::uint64_t> leases;
  for (const std::string& token : tokens) {
    RAILIO_TRY_GET(lease, detail::lease_id(token));
    leases.push_back(lease);
  }
  const auto renewal =
      std::make_shared<detail::LeaseRenewal>(transfers_of(*state_), std::move(leases), ttl);
  return submit(core_, renewal, {.notify = ByteView()});
}

void Peer::close() const { std::ignore = close_async().wait(); }

Completion Peer::close_async() const {
  core_->enter([this] {
    state_->close(
        detail::make_error(ErrorCode::closed, "the connection to {} is closed", state_->label()));
  });
  return Handles::watch(core_, state_);
}

Peer RemoteRegion::peer() const {
  return Handles::make<Peer>(core_, detail::OutboundPeer::of(*state_->peer));
}
const std::string& RemoteRegion::name() const { return state_->name; }
std::size_t RemoteRegion::size() const { return state_->size; }
Access RemoteRegion::access() const { return state_->access; }
bool RemoteRegion::leased() const { return state_->leased; }
bool RemoteRegion::on_gpu() const { return state_->kind.is_gpu(); }
bool RemoteRegion::is_file() const { return state_->kind.is_file(); }
ByteView RemoteRegion::info() const { return state_->info; }

}  // namespace railio
