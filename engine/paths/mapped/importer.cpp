#include "engine/paths/mapped/importer.h"

#include "engine/paths/mapped/mapping_attempt.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

constexpr std::size_t max_steps = 4 * limits::pairs;
constexpr std::size_t max_mappings = 4 * limits::regions;

}  // namespace

struct Importer::Batch {
  std::size_t size = 0;
  std::vector<MappingPtr> mappings{};
  /// Null once it has been called.
  Mapped mapped;

  void add(const Result<MappingPtr>& result) {
    if (!result) return std::exchange(mapped, nullptr)(fail(result.error()));
    mappings.push_back(*result);
    if (mappings.size() == size) std::exchange(mapped, nullptr)(std::move(mappings));
  }
};

struct Importer::Attempt {
  Step step;
  std::optional<MappingAttempt> work{};
  control::AskShares request{};
  /// For a source in this process: why the GPU cannot use it where it lies, so that it is imported.
  std::string out_of_reach{};
  std::optional<Error> error{};
};

void Importer::map(const std::vector<MapRequest>& requests, Mapped mapped) {
  if (closed_) return mapped(fail(*closed_));
  const auto is_on_gpu = [](const MapRequest& request) { return request.local->kind.is_gpu(); };
  if (!*runtime_.options.gpu_mapping && std::ranges::any_of(requests, is_on_gpu))
    return mapped(fail(ErrorCode::unsupported, "gpu_mapping is off"));
  if (requests.empty()) return mapped({});
  if (steps_.size() + requests.size() > max_steps || mappings_.size() >= max_mappings)
    return mapped(fail(ErrorCode::exhausted, "too many regions are mapped, or wait for that"));
  const auto batch = std::make_shared<Batch>(Batch{requests.size(), {}, std::move(mapped)});
  for (const MapRequest& request : requests) steps_.push_back({request, batch});
  proceed();
}

Result<MappingPtr> Importer::find(std::uint64_t source, MemoryKind destination) const {
  const auto found = mappings_.find({source, destination});
  if (found != mappings_.end()) return found->second;
  return fail(ErrorCode::closed, "the source is closed, or was never mapped");
}

void Importer::on(const control::MapRegions& request) {
  const auto answer = [self = shared_from_this(), number = request.request](const auto& result) {
    self->peer_->send(control::RegionsMapped{number, to_wire(error_of(result))});
  };
  std::vector<MapRequest> requests;
  for (std::size_t i = 0; i < std::min(request.sources.size(), request.destinations.size()); ++i) {
    const Result<RegionPtr> destination = context_.regions.find(request.destinations[i]);
    if (!destination) return answer(destination);
    requests.push_back({request.sources[i], *destination});
  }
  map(requests, answer);
}

void Importer::on(const control::Unmap& recall) {
  if (recall.region == 0 || steps_.size() >= 2 * max_steps) return;
  // First in line: the region's owner is waiting, and refuses any later attempt to map it.
  steps_.push_front({{recall.region, nullptr}});
  proceed();
}

void Importer::proceed() {
  while (!busy_ && !steps_.empty()) {
    const Step step = std::move(steps_.front());
    steps_.pop_front();
    if (!step.batch) {
      unmap(step.request.remote);
    } else if (step.batch->mapped) {
      start(step);
    }
  }
  if (is_idle()) peer_->check_progress();
}

void Importer::start(const Step& step) {
  if (closed_) return step.batch->add(fail(*closed_));
  RegionState& destination = *step.request.local;
  const Result<MappingPtr> known = find(step.request.remote, destination.kind);
  if (known &&
      ((*known)->threads != nullptr || (destination.reached_by >> (*known)->gpu & 1U) != 0))
    return step.batch->add(known);
  busy_ = true;
  attempt_ = std::make_shared<Attempt>(Attempt{step});
  attempt_->work.emplace(context_, step.request.local);
  ask();
}

void Importer::ask() {
  for (const Transport& transport : context_.transports) {
    const Available<std::size_t> offer = peer_->offer_of(transport);
    if (!transport.shares_memory || !offer) continue;
    Attempt& attempt = *attempt_;
    attempt.request = {attempt.step.request.remote, attempt.work->mapped_bytes(), 0,
                       transport.name};
    // Its own engine hands a region over, and has no descriptor to pass.
    if (peer_->is_own() && context_.in_process && attempt.out_of_reach.empty())
      return send_request();
    const Bytes& description = peer_->introduction().backends[*offer].description;
    return offload(
        [&attempt, &transport, description] {
          return attempt.work->expect_descriptors(transport, description, attempt.request.address);
        },
        &Importer::send_request);
  }
  finish(fail(ErrorCode::unsupported, "the two engines share no memory"));
}

void Importer::send_request() {
  if (context_.in_process && attempt_->out_of_reach.empty()) {
    attempt_->request.handoff = runtime_.random() | 1U;
    context_.in_process->open(attempt_->request.handoff);
  }
  awaits_shares_ = true;
  peer_->send(attempt_->request);
}

void Importer::on(const control::Shares& answer) {
  if (!awaits_shares_ || answer.region != attempt_->request.region) return;
  awaits_shares_ = false;
  Attempt& attempt = *attempt_;
  const std::uint64_t handoff = attempt.request.handoff;
  const RegionPtr source = handoff != 0 ? context_.in_process->close(handoff) : nullptr;
  if (!source)
    return offload([&attempt, answer] { return attempt.work->add(answer); }, &Importer::ask);
  const auto adopt = [&attempt, source, is_own = peer_->is_own()] {
    Status adopted = attempt.work->adopt(source, is_own);
    if (adopted || !source->kind.is_gpu() || !attempt.step.request.local->kind.is_gpu())
      return adopted;
    attempt.out_of_reach = adopted.error().message;
    return Status();
  };
  if (source->kind.is_gpu() || attempt.step.request.local->kind.is_gpu())
    return offload(adopt, &Importer::ask);
  // Host memory needs no call that could block.
  finish(adopt().map([&] { return attempt.work->mapping(); }));
}

void Importer::offload(std::function<Status()> work, void (Importer::*next)()) {
  runtime_.offload(
      [attempt = attempt_, work = std::move(work)] {
        attempt->error = error_of(work());
        // Undoing a partial mapping may take long, so that is done here too.
        if (attempt->error) attempt->work.reset();
      },
      [this, next, self = shared_from_this()] {
        Attempt& attempt = *attempt_;
        if (attempt.error && !attempt.out_of_reach.empty())
          attempt.error = about(attempt.out_of_reach + "; and by importing", *attempt.error);
        if (attempt.error) return finish(fail(*attempt.error));
        if (const MappingPtr made = attempt.work->mapping()) return finish(made);
        closed_ ? finish(fail(*closed_)) : (this->*next)();
      },
      Executor::Kind::connecting);
}

void Importer::finish(const Result<MappingPtr>& result) {
  const std::shared_ptr<Attempt> attempt = std::move(attempt_);
  const MapRequest& request = attempt->step.request;
  Result<MappingPtr> kept = copy_of(result);
  if (result) {
    // If the mapping existed already, the attempt has only checked a further destination.
    const auto [entry, is_new] =
        mappings_.emplace(std::pair(request.remote, request.local->kind), *result);
    if (is_new) ++runtime_.counters->mappings, runtime_.resources.add();
    kept = entry->second;
  }
  if (attempt->work && (!result || *kept != *result))
    runtime_.offload([attempt] { attempt->work.reset(); });
  busy_ = false;
  attempt->step.batch->add(kept);
  proceed();
}

void Importer::unmap(std::uint64_t source) {
  std::vector<MappingPtr> sealed;
  std::vector<const Gate*> gates;
  auto entry = mappings_.lower_bound({source, MemoryKind()});
  while (entry != mappings_.end() && (source == 0 || entry->first.first == source)) {
    Gate& gate = sealed.emplace_back(std::move(entry->second))->gate;
    gate.seal();
    gates.push_back(&gate);
    entry = mappings_.erase(entry);
  }
  const Task answer = [self = shared_from_this(), source] {
    if (source != 0) self->peer_->send(control::Unmapped{source});
  };
  if (sealed.empty()) return answer();
  busy_ = true;
  const Task unmapped = [this, answer, count = sealed.size()] {
    runtime_.counters->mappings -= count;
    runtime_.resources.done(count);
    answer();
    busy_ = false;
    proceed();
  };
  when_drained(runtime_.timers, std::move(gates), [this, sealed, unmapped] {
    runtime_.offload(
        [sealed] {
          for (const MappingPtr& mapping : sealed) mapping->hold.reset();
        },
        unmapped);
  });
}

void Importer::close(const Error& why) {
  if (closed_) return;
  closed_ = why;
  steps_.emplace_back();
  if (!std::exchange(awaits_shares_, false)) return proceed();
  if (const std::uint64_t handoff = attempt_->request.handoff; handoff != 0)
    context_.in_process->close(handoff);
  finish(fail(why));
}

}  // namespace railio::detail
