#include "engine/paths/mapped/mapped_binding.h"

#include "engine/paths/mapped/mapped_path.h"

namespace railio::detail {

namespace {

/// A copy holds up the transfers behind it on its lane.
constexpr std::uint64_t host_chunk_bytes = 4 << 20;

int gpus_of(const RegionPair& pair) {
  return (pair.local->kind.is_gpu() ? 1 : 0) + (pair.remote->kind.is_gpu() ? 1 : 0);
}

int files_of(const RegionPair& pair) {
  return (pair.local->kind.is_file() ? 1 : 0) + (pair.remote->kind.is_file() ? 1 : 0);
}

}  // namespace

// A GPU reaches host memory only if that is pinned, and in its own process. A disk reaches only
// host memory.
bool MappedBinding::is_mappable(Op op, const RegionPair& pair) const {
  if (files_of(pair) > 0 && files_of(pair) + gpus_of(pair) == 2) return false;
  if (gpus_of(pair) == 2 || peer_.is_own()) return true;
  return gpus_of(pair) == 0 && (op == Op::write ? pair.local->is_shared : pair.remote->is_shared);
}

bool MappedBinding::has_mappable_pairs() const {
  return std::ranges::any_of(pairs_, [this](const RegionPair& pair) {
    return is_mappable(Op::read, pair) || is_mappable(Op::write, pair);
  });
}

std::optional<ChunkRule> MappedBinding::rule_for(const Job& job, const RailSpeed& /*speed*/) const {
  const auto maps_any = [&](bool on_gpu) {
    return state_.any && std::ranges::any_of(job.plan.blocks, [&](const Plan::Block& block) {
             return carries(job.op, block.pair) && (gpus_of(pairs_[block.pair]) > 0) == on_gpu;
           });
  };
  const bool on_host =
      (job.plan.bytes >= *runtime_.options.min_mapped_bytes || has_files_) && maps_any(false);
  if (!on_host && !maps_any(true)) return std::nullopt;
  // A write is valid only if its source stayed open throughout, which only this engine knows. So
  // the notification is sent afterwards.
  return ChunkRule{.binding = this,
                   .max_bytes = on_host ? host_chunk_bytes : Slice::max_mapped_bytes,
                   .use = SliceUse::mapped,
                   .needs_claim = job.op == Op::read,
                   .carries_notification = false,
                   .is_partial = true,
                   .load_shift = on_host ? 2U : 8U};
}

std::string MappedBinding::remark(const RailSpeed& /*speed*/) const {
  if (!is_ready()) return "its next transfer maps what it can";
  if (state_.obstacle.empty()) return {};
  return (state_.any ? "not all of it: " : "not mapped: ") + state_.obstacle;
}

void MappedBinding::set_up(const std::function<void(const Result<bool>&)>& done) {
  if (std::exchange(state_.step, Step::under_way) == Step::under_way) return;
  const auto attempt = std::make_shared<Attempt>(Attempt{done});
  has_files_ =
      std::ranges::any_of(pairs_, [](const RegionPair& pair) { return files_of(pair) > 0; });
  state_.sources.resize(pairs_.size());
  state_.writes.resize(pairs_.size());
  std::map<std::tuple<bool, MemoryKind, MemoryKind>, Group> groups;
  for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
    const auto& [local, remote] = pairs_[pair];
    for (const Op op : {Op::read, Op::write}) {
      const bool is_allowed =
          op == Op::read ? local->memory.writable : remote->access == Access::write;
      if (!is_allowed || !is_mappable(op, pairs_[pair])) continue;
      if (gpus_of(pairs_[pair]) > 0 && !*runtime_.options.gpu_mapping) {
        state_.obstacle = "gpu_mapping is off";
      } else {
        groups[{op == Op::write, local->kind, remote->kind}].push_back(pair);
      }
    }
  }
  // A large cache in virtual memory has thousands of parts, and a peer that has gone is noticed
  // long before.
  const Seconds timeout = 12 * *runtime_.options.connect_timeout;
  attempt->timer = runtime_.timers.add(timeout, [this, attempt, timeout] {
    record_failure(make_error(ErrorCode::deadline, "it took over {} s", timeout.count()), true);
    finish(*attempt);
  });
  attempt->unanswered += groups.size();
  for (const auto& [key, group] : groups)
    map_group(attempt, std::get<bool>(key) ? Op::write : Op::read, group);
  if (--attempt->unanswered == 0) finish(*attempt);
}

void MappedBinding::map_group(const std::shared_ptr<Attempt>& attempt, Op op, const Group& group) {
  const auto answered = [this, attempt, op, group](const Result<std::vector<MappingPtr>>& mapped) {
    // Once the time is up, lanes may be reading the state.
    if (!attempt->done) return;
    for (std::size_t i = 0; mapped && i < group.size(); ++i) {
      if (op == Op::write) state_.writes[group[i]] = true;
      if (op == Op::read) state_.sources[group[i]] = (*mapped)[i];
    }
    state_.any |= mapped.has_value();
    if (!mapped) record_failure(mapped.error(), gpus_of(pairs_[group.front()]) != 1);
    if (--attempt->unanswered == 0) finish(*attempt);
  };
  std::vector<MapRequest> requests;
  for (const std::size_t pair : group)
    requests.push_back({pairs_[pair].remote->id, pairs_[pair].local});
  const auto mappings = PeerMappings::of(peer_);
  if (!mappings) return answered(fail(ErrorCode::closed, "the peer is gone"));
  op == Op::read ? mappings->importer->map(requests, answered)
                 : mappings->exporter->offer(requests, answered);
}

void MappedBinding::record_failure(const Error& error, bool is_fallback) {
  if (state_.obstacle.empty() || (is_fallback && !state_.falls_back))
    state_.obstacle = error.message;
  state_.falls_back |= is_fallback;
}

void MappedBinding::finish(Attempt& attempt) {
  runtime_.timers.cancel(attempt.timer);
  runtime_.defer([this, done = std::exchange(attempt.done, nullptr)] {
    state_.step = Step::over;
    if (!state_.falls_back || *runtime_.options.fallback) return done(state_.falls_back);
    done(fail(ErrorCode::unsupported,
              "memory cannot be mapped between this engine and {}: {}; fallback is off",
              peer_.label(), state_.obstacle));
  });
}

}  // namespace railio::detail
