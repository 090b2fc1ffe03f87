#include "engine/mapped/exporter.h"

#include "control/unique_fd.h"
#include "engine/core/core.h"
#include "engine/core/wire.h"
#include "engine/mapped/neighbours.h"

namespace railio::detail {
namespace {

Status hand_over(const Core& core, const control::AskShares& ask,
                 const std::vector<control::UniqueFd>& descriptors) {
  const auto slot = std::ranges::find(core.backends, ask.backend, &BackendSlot::name);
  if (slot == core.backends.end()) return fail(ErrorCode::unsupported, "it has no such backend");
  auto lane = slot->open_for_descriptors(false, {});
  RAILIO_TRY(lane);
  RAILIO_TRY((*lane)->connect(ask.address));
  std::vector<int> numbers(descriptors.size());
  std::ranges::transform(descriptors, numbers.begin(), &control::UniqueFd::get);
  return (*lane)->send_descriptors(numbers);
}

/// The next batch of the allocations under a region. May block.
Status list_shares(const Core& core, const Memory& memory, const control::AskShares& ask,
                   control::Shares& answer) {
  if (!memory.gpu) return fail(ErrorCode::unsupported, "it is host memory of another process");
  GpuRuntime& runtime = *memory.gpu->runtime;
  const Result<ByteView> whole = runtime.allocations_under(memory.address, memory.size);
  RAILIO_TRY(whole);
  answer.runtime = runtime.name();
  answer.size = memory.size;
  answer.lead = static_cast<std::uint64_t>(memory.address - whole->data());
  answer.bytes = whole->size();
  std::vector<control::UniqueFd> descriptors;
  for (std::uint64_t at = ask.offset;
       at < whole->size() && answer.shares.size() < control::Shares::most;) {
    Result<GpuShare> share = runtime.share(memory.gpu->device, whole->data() + at);
    RAILIO_TRY(share);
    if (share->fd >= 0) descriptors.emplace_back([&] { return share->fd; });
    answer.shares.push_back({share->size, std::move(share->handle)});
    at += share->size;
  }
  return descriptors.empty() ? Status() : hand_over(core, ask, descriptors);
}

}  // namespace

void Exporter::lend(const RegionPtr& region) {
  if (!lent_.emplace(region->id, Loan{region}).second) return;
  std::erase_if(region->exporters, [](const auto& exporter) { return exporter.expired(); });
  region->exporters.push_back(weak_from_this());
}

void Exporter::offer(const std::vector<RegionPtr>& sources, std::vector<std::uint64_t> destinations,
                     Answered answered) {
  if (!send_) return answered(fail(ErrorCode::closed, "the peer is gone"));
  control::MapRegions request{++last_offer_, {}, std::move(destinations)};
  for (const RegionPtr& source : sources) {
    if (source->closing) return answered(fail(source->closed_error()));
    lend(source);
    request.sources.push_back(source->id);
  }
  offers_[request.request] = std::move(answered);
  send_(request);
}

void Exporter::on(const control::RegionsMapped& answer) {
  const auto node = offers_.extract(answer.request);
  if (!node.empty()) node.mapped()(to_status(error_of(answer.verdict)));
}

Result<RegionPtr> Exporter::find(std::uint64_t region) {
  if (!*core_.options.gpu_mapping) return fail(ErrorCode::unsupported, "gpu_mapping is off");
  if (sharing_) return fail(ErrorCode::exhausted, "it has yet to answer the last request");
  if (serves_) {
    const Result<RegionPtr> found = core_.regions->find(region);
    RAILIO_TRY(found);
    lend(*found);
  }
  const auto loan = lent_.find(region);
  if (loan == lent_.end() || !loan->second.region) {
    return fail(ErrorCode::closed, "region {} is closed, or was not offered", region);
  }
  const RegionPtr& found = loan->second.region;
  for (std::size_t backend = 0; backend < found->registrations.size(); ++backend) {
    if (core_.backends[backend].shares_memory && found->registrations[backend]) return found;
  }
  return fail(ErrorCode::denied, "{} is not registered for shared memory", found->label());
}

void Exporter::on(const control::AskShares& ask) {
  if (!send_) return;
  const auto answer = std::make_shared<control::Shares>();
  answer->region = ask.region;
  const Result<RegionPtr> found = find(ask.region);
  if (!found) answer->verdict = to_verdict(found.error());
  const auto& neighbours = core_.platform.neighbours;
  if (!found || (neighbours && neighbours->deliver(ask.mailbox, *found))) return send_(*answer);
  sharing_ = true;
  core_.offload(
      [&core = core_, region = *found, ask, answer] {
        const bool is_open = region->gate.enter();
        answer->verdict =
            to_verdict(is_open ? error_of(list_shares(core, region->memory, ask, *answer))
                               : region->closed_error());
        if (is_open) region->gate.leave();
      },
      [self = shared_from_this(), answer] {
        self->sharing_ = false;
        if (self->send_) self->send_(*answer);
      },
      Executor::Kind::connecting);
}

void Exporter::recall(std::uint64_t region) {
  const auto loan = lent_.find(region);
  if (loan != lent_.end() && std::exchange(loan->second.region, nullptr)) {
    send_(control::Unmap{region});
  }
}

void Exporter::recall_all() {
  for (const auto& [region, loan] : lent_) recall(region);
}

void Exporter::on(const control::Unmapped& answer) {
  is_silent = false;
  const auto loan = lent_.find(answer.region);
  if (loan != lent_.end() && !loan->second.region) lent_.erase(loan);
}

void Exporter::end(const Error& why) {
  send_ = nullptr;
  lent_.clear();
  for (const auto& [request, answered] : std::exchange(offers_, {})) answered(fail(why));
}

Condition recall_mappings(Core& core, RegionState& region) {
  std::vector<std::shared_ptr<Exporter>> exporters;
  for (const auto& weak : std::exchange(region.exporters, {})) {
    if (auto exporter = weak.lock()) exporters.emplace_back(std::move(exporter))->recall(region.id);
  }
  if (exporters.empty()) return [] { return true; };
  const auto lags = [id = region.id](const std::shared_ptr<Exporter>& exporter) {
    return exporter->is_lent(id) && !exporter->is_silent;
  };
  const Timers::Id timer =
      core.timers.at(later(core.now(), *core.options.fence_timeout), [exporters, lags] {
        for (const auto& exporter : exporters) exporter->is_silent |= lags(exporter);
      });
  return [&core, exporters = std::move(exporters), lags, timer] {
    const bool over = std::ranges::none_of(exporters, lags);
    if (over) core.timers.cancel(timer);
    return over;
  };
}

}  // namespace railio::detail
