#include "engine/paths/mapped/exporter.h"

#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

Status hand_over(const Transports& transports, const control::AskShares& ask,
                 std::span<const UniqueFd> descriptors) {
  const auto lane =
      find_transport(transports, ask.backend).and_then([](const Transport* transport) {
        return transport->open_for_descriptors(false, {});
      });
  RAILIO_TRY(lane);
  RAILIO_TRY((*lane)->connect(ask.address));
  std::vector<int> numbers(descriptors.size());
  std::ranges::transform(descriptors, numbers.begin(), &UniqueFd::get);
  return (*lane)->send_descriptors(numbers);
}

/// The next batch of the allocations under a region. May block.
Status list_shares(const Transports& transports, const RegionState& region,
                   const control::AskShares& ask, control::Shares& answer) {
  const Memory& memory = region.memory;
  if (region.is_shared) {
    answer.runtime = host_runtime;
    answer.size = answer.bytes = memory.size;
    return hand_over(transports, ask, {region.shared_file.get(), 1});
  }
  if (!memory.gpu) return fail(ErrorCode::unsupported, "it is host memory of another process");
  GpuRuntime& runtime = *memory.gpu->runtime;
  RAILIO_TRY_GET(whole, runtime.allocations_under(memory.address, memory.size));
  answer.runtime = runtime.name();
  answer.size = memory.size;
  answer.lead = static_cast<std::uint64_t>(memory.address - whole.data());
  answer.bytes = whole.size();
  std::vector<UniqueFd> descriptors;
  for (std::uint64_t at = ask.offset;
       at < whole.size() && answer.shares.size() < control::Shares::most;) {
    RAILIO_TRY_GET(share, runtime.share(memory.gpu->device, whole.data() + at));
    if (share.fd >= 0) descriptors.emplace_back([&] { return share.fd; });
    answer.shares.push_back({share.size, std::move(share.handle)});
    at += share.size;
  }
  return descriptors.empty() ? Status() : hand_over(transports, ask, descriptors);
}

}  // namespace

void Exporter::export_region(const RegionPtr& region) {
  if (exported_.emplace(region->id, region).second) region->use->users.add(shared_from_this());
}

void Exporter::offer(const std::vector<MapRequest>& requests, Mapped answered) {
  if (is_aborted_) return answered(fail(ErrorCode::closed, "the peer is gone"));
  control::MapRegions offer{++last_offer_, {}, {}};
  for (const auto& [destination, source] : requests) {
    if (source->is_closing()) return answered(fail(source->closed_error()));
    export_region(source);
    offer.sources.push_back(source->id);
    offer.destinations.push_back(destination);
  }
  offers_[offer.request] = std::move(answered);
  peer_->send(offer);
}

void Exporter::on(const control::RegionsMapped& answer) {
  const auto node = offers_.extract(answer.request);
  if (node.empty()) return;
  const std::optional<Error> refusal = error_of(answer.status);
  refusal ? node.mapped()(fail(*refusal)) : node.mapped()({});
}

Result<RegionPtr> Exporter::find(std::uint64_t region) {
  if (is_sharing_)
    return fail(ErrorCode::exhausted, "the previous AskShares is still being answered");
  if (is_inbound_)
    RAILIO_TRY(
        context_.regions.find(region).map([this](const RegionPtr& own) { export_region(own); }));
  const auto entry = exported_.find(region);
  if (entry == exported_.end() || !entry->second)
    return fail(ErrorCode::closed, "region {} is closed, or was not offered", region);
  if (entry->second->kind.is_gpu() && !*context_.runtime.options.gpu_mapping)
    return fail(ErrorCode::unsupported, "gpu_mapping is off");
  for (const Transport& transport : context_.transports) {
    if (transport.shares_memory && entry->second->backends[transport.index].registration)
      return entry->second;
  }
  return fail(ErrorCode::denied, "{} is not registered for shared memory", entry->second->label());
}

void Exporter::on(const control::AskShares& ask) {
  const auto answer = std::make_shared<control::Shares>();
  answer->region = ask.region;
  const Result<RegionPtr> found = find(ask.region);
  answer->status = to_wire(error_of(found));
  if (!found || (context_.in_process && context_.in_process->deliver(ask.handoff, *found)))
    return peer_->send(*answer);
  is_sharing_ = true;
  context_.runtime.offload(
      [this, region = *found, ask, answer] {
        const bool is_open = region->gate.enter();
        answer->status =
            to_wire(is_open ? error_of(list_shares(context_.transports, *region, ask, *answer))
                            : region->closed_error());
        if (is_open) region->gate.leave();
      },
      [self = shared_from_this(), answer] {
        self->is_sharing_ = false;
        if (!self->is_aborted_) self->peer_->send(*answer);
      },
      Executor::Kind::connecting);
}

void Exporter::recall(std::uint64_t id, RegionPtr& region) {
  if (std::exchange(region, nullptr)) peer_->send(control::Unmap{id});
}

void Exporter::recall_all() {
  for (auto& [id, region] : exported_) recall(id, region);
}

void Exporter::release_region(std::uint64_t region, const Error& /*why*/, Task released) {
  const auto entry = exported_.find(region);
  if (entry == exported_.end()) return released();
  recall(region, entry->second);
  recalls_.start({Recalls::Kind::region, region}, {std::move(released)});
}

void Exporter::on(const control::Unmapped& answer) {
  recalls_.heard_from_peer();
  recalls_.complete({Recalls::Kind::region, answer.region});
  const auto entry = exported_.find(answer.region);
  if (entry != exported_.end() && !entry->second) exported_.erase(entry);
}

void Exporter::abort(const Error& why) {
  is_aborted_ = true;
  exported_.clear();
  recalls_.complete_all();
  for (const auto& [request, answered] : std::exchange(offers_, {})) answered(fail(why));
}

}  // namespace railio::detail
