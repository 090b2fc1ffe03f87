#include "engine/paths/mapped/mapped_binding.h"

#include "engine/paths/mapped/mapped_path.h"

namespace railio::detail {

// A GPU reaches host memory only if that is pinned, and in its own process.
bool MappedBinding::is_mappable(const RegionPair& pair) const {
  const int gpus = (pair.local->kind.is_gpu() ? 1 : 0) + (pair.remote->kind.is_gpu() ? 1 : 0);
  return gpus == 2 || (gpus == 1 && peer_.id() == runtime_.incarnation);
}

bool MappedBinding::has_mappable_pairs() const {
  return std::ranges::any_of(pairs_, [this](const RegionPair& pair) { return is_mappable(pair); });
}

std::optional<ChunkRule> MappedBinding::rule_for(const Job& job, const RailSpeed& /*speed*/) const {
  const auto is_mapped = [&](const Plan::Block& block) { return carries(job.op, block.pair); };
  if (!state_.any || std::ranges::none_of(job.plan.blocks, is_mapped)) return std::nullopt;
  // A write is valid only if its source stayed open throughout, which only this engine knows. So
  // the notification is sent afterwards.
  return ChunkRule{.binding = this,
                   .max_bytes = Slice::max_mapped_bytes,
                   .use = SliceUse::mapped,
                   .needs_claim = job.op == Op::read,
                   .carries_notification = false,
                   .is_partial = true,
                   .load_shift = 8};
}

std::string MappedBinding::remark(const RailSpeed& /*speed*/) const {
  if (!is_ready()) return "its next transfer maps what it can";
  if (state_.obstacle.empty()) return {};
  return (state_.any ? "not all of it: " : "not mapped: ") + state_.obstacle;
}

void MappedBinding::set_up(const std::function<void(const Result<bool>&)>& done) {
  if (std::exchange(state_.step, Step::under_way) == Step::under_way) return;
  const auto attempt = std::make_shared<Attempt>(Attempt{done});
  if (!*runtime_.options.gpu_mapping) {
    state_.obstacle = "gpu_mapping is off";
    return finish(*attempt);
  }
  state_.sources.resize(pairs_.size());
  state_.writes.resize(pairs_.size());
  std::map<std::tuple<bool, MemoryKind, MemoryKind>, Group> groups;
  for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
    if (!is_mappable(pairs_[pair])) continue;
    const auto& [local, remote] = pairs_[pair];
    if (local->memory.writable) groups[{false, local->kind, remote->kind}].push_back(pair);
    if (remote->access == Access::write) groups[{true, local->kind, remote->kind}].push_back(pair);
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
    const auto& [local, remote] = pairs_[group.front()];
    if (!mapped) record_failure(mapped.error(), local->kind.is_gpu() && remote->kind.is_gpu());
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

void MappedBinding::record_failure(const Error& error, bool between_gpus) {
  if (state_.obstacle.empty() || (between_gpus && !state_.falls_back))
    state_.obstacle = error.message;
  state_.falls_back |= between_gpus;
}

void MappedBinding::finish(Attempt& attempt) {
  runtime_.timers.cancel(attempt.timer);
  runtime_.defer([this, done = std::exchange(attempt.done, nullptr)] {
    state_.step = Step::over;
    if (!state_.falls_back || *runtime_.options.fallback) return done(state_.falls_back);
    done(fail(ErrorCode::unsupported,
              "GPU memory cannot be mapped between this engine and {}: {}; fallback is off",
              peer_.label(), state_.obstacle));
  });
}

}  // namespace railio::detail
