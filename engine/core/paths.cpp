#include "engine/core/paths.h"

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/plan/packing.h"

namespace railio::detail {
namespace {

/// What one core posts to a NIC of today.
constexpr double usual_requests_per_second = 7e6;
/// A small READ's round trip through one switch.
constexpr double read_seconds = 3e-6;

bool is_between_gpus(const SessionState::Pair& pair) {
  return pair.first->gpu() >= 0 && pair.second->gpu >= 0;
}

/// `gpu` is the local one, for pages that have a GPU at both ends, and otherwise null.
PackingRates rates_of(const SessionState& session, const Memory::Gpu* gpu, Op op,
                      const Options& options) {
  const Routing::Speed speed = session.routing->speed();
  std::uint64_t gather = gpu != nullptr ? *options.gpu_gather_rate : *options.gather_rate;
  if (gather == 0) gather = gpu->runtime->traits().gather_rate;
  double posting =
      speed.requests_per_second > 0 ? speed.requests_per_second : usual_requests_per_second;
  if (op == Op::read && speed.reads > 0) posting = std::min(posting, speed.reads / read_seconds);
  if (*options.posting_rate != 0) posting = static_cast<double>(*options.posting_rate);
  const auto gathered = static_cast<double>(gather);
  return {speed.bytes_per_second > 0 ? speed.bytes_per_second : gathered, gathered, posting};
}

/// For a session that chooses for each transfer.
std::string packing_rule(const SessionState& session, const Options& options) {
  const auto limits = [&](const Memory::Gpu* gpu) {
    const double writes = rates_of(session, gpu, Op::write, options).break_even_bytes();
    const double reads = rates_of(session, gpu, Op::read, options).break_even_bytes();
    return reads == writes ? fmt::format("{:.0f} B", writes)
                           : fmt::format("{:.0f} B, or {:.0f} B in reads", writes, reads);
  };
  const auto found = std::ranges::find_if(session.pairs, is_between_gpus);
  const Memory::Gpu* gpu = found != session.pairs.end() ? &*found->first->memory.gpu : nullptr;
  const bool all_are = std::ranges::all_of(session.pairs, is_between_gpus);
  std::string rule = "packed for pieces under " + limits(all_are ? gpu : nullptr);
  if (gpu != nullptr && !all_are) rule += fmt::format(", or {} between GPUs", limits(gpu));
  return rule;
}

bool is_mapped(const SessionState& session, Op op, std::uint32_t pair) {
  return op == Op::write ? session.mapping.writes[pair] : session.bindings.sources[pair] != nullptr;
}

bool packs(const TransferState& transfer, const SlotBindings& slots, const Options& options) {
  if (!slots.always.empty() || !slots.never.empty()) return slots.never.empty();
  const SessionState& session = *transfer.session;
  const Plan& plan = transfer.job.plan;
  const bool between_gpus = std::ranges::all_of(plan.blocks, [&](const Plan::Block& block) {
    return is_between_gpus(session.pairs[block.pair]);
  });
  const Memory::Gpu* gpu =
      between_gpus ? &*session.pairs[plan.blocks.front().pair].first->memory.gpu : nullptr;
  return is_faster_packed(plan, rates_of(session, gpu, transfer.job.op, options), *options.max_sge);
}

/// What fits in the slots of all the plan's pairs, at both ends.
std::uint64_t slot_bytes_for(const Plan& plan, const SlotBindings& slots) {
  std::uint32_t bytes = ~0U;
  for (const Plan::Block& block : plan.blocks) {
    bytes = std::min(
        {bytes, slots.local[block.pair]->own->local_keys().bytes, slots.remote[block.pair]->bytes});
  }
  return bytes;
}

}  // namespace

void choose_path(TransferState& transfer, const Core& core) {
  const Options& options = core.options;
  const SessionState& session = *transfer.session;
  const Plan& plan = transfer.job.plan;
  const std::size_t backend = session.routing->backend();
  const BackendSlot& slot = core.backends[backend];
  transfer.path = slot.path;
  transfer.maps = slot.shares_memory && session.mapping.any &&
                  std::ranges::any_of(plan.blocks, [&](const Plan::Block& block) {
                    return is_mapped(session, transfer.job.op, block.pair);
                  });
  if (slot.path == Path::packed) {
    transfer.chunk_bytes =
        std::min<std::uint64_t>(*options.frame_bytes, transfer.peer->introduction().frame_bytes);
  } else if (const SlotBindings& slots = session.bindings.slots[backend];
             plan.bytes > 0 && packs(transfer, slots, options)) {
    transfer.path = Path::packed;
    transfer.chunk_bytes = slot_bytes_for(plan, slots);
  } else {
    transfer.chunk_bytes =
        std::max(*options.chunk_bytes,
                 *options.max_chunks == 0 ? 0 : divide_up(plan.largest_page, *options.max_chunks));
  }
}

Chunk cut_chunk(const TransferState& transfer, std::uint64_t begin, std::uint64_t most_bytes) {
  const Plan& plan = transfer.job.plan;
  // With no bytes, it is a notification or an atomic, which any lane takes as it is.
  Chunk chunk{&transfer.job, {begin, begin}};
  if (begin >= plan.bytes) return chunk;
  chunk.pair = plan.block_at(begin)->pair;
  if (transfer.maps && is_mapped(*transfer.session, transfer.job.op, chunk.pair)) {
    chunk.path = Path::mapped;
    chunk.range = cut(plan, begin, std::min(most_bytes, Slice::max_mapped_bytes), SliceUse::mapped);
  } else {
    chunk.path = transfer.path;
    chunk.range = cut(plan, begin, std::min(most_bytes, transfer.chunk_bytes));
  }
  return chunk;
}

Path path_of(const SessionState& session, const Core& core) {
  const std::size_t backend = session.routing->backend();
  const BackendSlot& slot = core.backends[backend];
  if (slot.shares_memory && session.mapping.any) return Path::mapped;
  return session.bindings.slots[backend].always.empty() ? slot.path : Path::packed;
}

std::string explain(const SessionState& session, const Core& core) {
  const std::size_t backend = session.routing->backend();
  const BackendSlot& slot = core.backends[backend];
  const SlotBindings& slots = session.bindings.slots[backend];
  std::string remark;
  if (slot.shares_memory && session.mapping.step != SessionState::Mapped::Step::over) {
    remark = "its next transfer maps what it can";
  } else if (slot.shares_memory && !session.mapping.obstacle.empty()) {
    remark = (session.mapping.any ? "not all of it: " : "not mapped: ") + session.mapping.obstacle;
  } else if (slot.path == Path::direct && !slots.never.empty()) {
    remark = "never packed: " + slots.never;
  } else if (slot.path == Path::direct && !slots.always.empty()) {
    remark = slots.always;
  } else if (slot.path == Path::direct) {
    remark = packing_rule(session, core.options);
  }
  for (const auto& [local, remote] : session.pairs) {
    if (local->closing || !local->registrations[backend]) continue;
    const Registration& registration = **local->registrations[backend];
    if (!registration.lost_nearest) continue;
    remark += fmt::format("; {} cannot use {}", local->label(), registration.lost_rails.front());
    break;
  }
  return session.routing->explain(path_of(session, core), remark);
}

}  // namespace railio::detail
