#include "engine/paths/packed/slot_binding.h"

namespace railio::detail {
namespace {

/// What one core posts to a NIC of today.
constexpr double usual_requests_per_second = 7e6;
/// A small READ's round trip through one switch.
constexpr double read_seconds = 3e-6;

bool is_between_gpus(const RegionPair& pair) {
  return pair.local->kind.is_gpu() && pair.remote->kind.is_gpu();
}

}  // namespace

const char* why_packing_is_forced(const BindRequest& request, const Options& options) {
  bool has_nic_atomics = false;
  for (const auto& [local, remote] : request.pairs) {
    if (local->kind.is_file() || remote->kind.is_file()) return "a NIC cannot reach a file";
    has_nic_atomics |= local->nic_atomics || remote->nic_atomics;
  }
  return *options.packing == true && !has_nic_atomics ? "packing is on" : nullptr;
}

Available<BothSides<RailSet>> SlotBinding::find_slots(const BindRequest& request) {
  BothSides<std::vector<const KeyTable*>> found;
  for (const RegionPair& pair : pairs_) {
    const Available<SlotPools*>& pools = pair.local->backends[request.transport.index].slots;
    const Available<SlotKeys>& far = pair.remote->backends[request.offer].slots;
    RAILIO_TRY(pools);
    RAILIO_TRY(far);
    const SlotKeys& near = own.emplace_back((*pools)->own.get())->local_keys();
    remote.push_back(&*far);
    found[local_side].insert(found[local_side].end(), {near.heads.get(), near.payloads.get()});
    found[remote_side].insert(found[remote_side].end(), {far->heads.get(), far->payloads.get()});
  }
  keys = std::move(found);
  return BothSides<RailSet>{request.keyed_rails[local_side] & lost_rails(keys[local_side]),
                            request.keyed_rails[remote_side] & lost_rails(keys[remote_side])};
}

std::unique_ptr<SlotBinding> SlotBinding::bind(BindRequest& request, const Options& options) {
  auto binding = std::make_unique<SlotBinding>(options, request.pairs);
  auto rails = binding->find_slots(request);
  const auto refuse = [&](std::string reason) {
    request.obstacle = Error{ErrorCode::unsupported, std::move(reason)};
  };
  if (!request.obstacle) {
    if (rails && *rails == BothSides<RailSet>{}) return binding;
    binding->keys = {};
    binding->use_ = Use::not_at_all;
    binding->reason_ = rails ? "not all of its rails reach the slots" : rails.error().message;
    binding->falls_back = rails || !rails.error().is_expected;
    if (binding->falls_back && !*options.fallback)
      refuse(binding->reason_ + "; set packing to false to do without");
    return binding;
  }
  binding->use_ = Use::always;
  binding->reason_ = request.obstacle->message;
  binding->falls_back = why_packing_is_forced(request, options) == nullptr;
  if (rails && (!binding->falls_back || *options.fallback)) {
    request.obstacle.reset();
  } else if (!binding->falls_back) {
    refuse(rails.error().message);
  }
  return binding;
}

PackingRates SlotBinding::rates(const RailSpeed& speed, const Memory::Gpu* gpu, Op op) const {
  std::uint64_t gather = gpu != nullptr ? *options_.gpu_gather_rate : *options_.gather_rate;
  if (gather == 0) gather = gpu->runtime->traits().gather_rate;
  double posting =
      speed.requests_per_second > 0 ? speed.requests_per_second : usual_requests_per_second;
  if (op == Op::read && speed.reads > 0) posting = std::min(posting, speed.reads / read_seconds);
  if (*options_.posting_rate != 0) posting = static_cast<double>(*options_.posting_rate);
  const auto gathered = static_cast<double>(gather);
  return {speed.bytes_per_second > 0 ? speed.bytes_per_second : gathered, gathered, posting};
}

std::optional<ChunkRule> SlotBinding::rule_for(const Job& job, const RailSpeed& speed) const {
  const std::vector<Plan::Block>& blocks = job.plan.blocks;
  if (use_ == Use::not_at_all) return std::nullopt;
  if (use_ == Use::when_faster) {
    const bool between_gpus = std::ranges::all_of(
        blocks, [this](const Plan::Block& block) { return is_between_gpus(pairs_[block.pair]); });
    const Memory::Gpu* gpu =
        between_gpus ? &*pairs_[blocks.front().pair].local->memory.gpu : nullptr;
    if (!is_faster_packed(job.plan, rates(speed, gpu, job.op), *options_.max_sge))
      return std::nullopt;
  }
  std::uint32_t bytes = ~0U;
  for (const Plan::Block& block : blocks)
    bytes = std::min({bytes, own[block.pair]->local_keys().bytes, remote[block.pair]->bytes});
  return ChunkRule{this, bytes};
}

std::string SlotBinding::remark(const RailSpeed& speed) const {
  if (use_ != Use::when_faster)
    return use_ == Use::not_at_all ? "never packed: " + reason_ : reason_;
  const auto limits = [&](const Memory::Gpu* gpu) {
    const double writes = rates(speed, gpu, Op::write).break_even_bytes();
    const double reads = rates(speed, gpu, Op::read).break_even_bytes();
    return reads == writes ? fmt::format("{:.0f} B", writes)
                           : fmt::format("{:.0f} B, or {:.0f} B in reads", writes, reads);
  };
  const auto found = std::ranges::find_if(pairs_, is_between_gpus);
  const Memory::Gpu* gpu = found != pairs_.end() ? &*found->local->memory.gpu : nullptr;
  const bool all_are = std::ranges::all_of(pairs_, is_between_gpus);
  std::string rule = "packed for pieces under " + limits(all_are ? gpu : nullptr);
  if (gpu != nullptr && !all_are) rule += fmt::format(", or {} between GPUs", limits(gpu));
  return rule;
}

}  // namespace railio::detail
