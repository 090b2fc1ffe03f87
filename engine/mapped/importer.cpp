#include "engine/mapped/importer.h"

#include "engine/core/core.h"
#include "engine/core/wire.h"
#include "engine/mapped/attempt.h"
#include "engine/mapped/neighbours.h"

namespace railio::detail {
namespace {

constexpr std::size_t most_steps = 4 * limits::pairs;
constexpr std::size_t most_mappings = 4 * limits::regions;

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
  Status status{};
};

void Importer::map(const std::vector<Wish>& wishes, Mapped mapped) {
  if (closed_) return mapped(fail(*closed_));
  if (!*core_.options.gpu_mapping)
    return mapped(fail(ErrorCode::unsupported, "gpu_mapping is off"));
  if (wishes.empty()) return mapped({});
  if (steps_.size() + wishes.size() > most_steps || mappings_.size() >= most_mappings) {
    return mapped(fail(ErrorCode::exhausted, "too many regions are mapped, or wait for that"));
  }
  const auto batch = std::make_shared<Batch>(Batch{wishes.size(), {}, std::move(mapped)});
  for (const Wish& wish : wishes) steps_.push_back({wish, batch});
  proceed();
}

Result<MappingPtr> Importer::find(std::uint64_t source, int gpu) const {
  const auto found = mappings_.find({source, gpu});
  if (found != mappings_.end()) return found->second;
  return fail(ErrorCode::closed, "the source is closed, or was never mapped");
}

void Importer::on(const control::MapRegions& request) {
  const auto answer = [self = shared_from_this(), number = request.request](const auto& result) {
    const auto error = result ? std::nullopt : std::optional(result.error());
    if (self->send_) self->send_(control::RegionsMapped{number, to_verdict(error)});
  };
  std::vector<Wish> wishes;
  for (std::size_t i = 0; i < std::min(request.sources.size(), request.destinations.size()); ++i) {
    const Result<RegionPtr> destination = core_.regions->find(request.destinations[i]);
    if (!destination) return answer(destination);
    wishes.push_back({request.sources[i], *destination});
  }
  map(wishes, answer);
}

void Importer::on(const control::Unmap& recall) {
  if (recall.region == 0 || steps_.size() >= 2 * most_steps) return;
  // Its owner is waiting, and any later attempt to map it is refused.
  steps_.push_front({{recall.region, nullptr}});
  proceed();
}

void Importer::proceed() {
  while (!busy_ && !steps_.empty()) {
    const Step step = std::move(steps_.front());
    steps_.pop_front();
    if (!step.batch) {
      unmap(step.wish.source);
    } else if (step.batch->mapped) {
      start(step);
    }
  }
}

void Importer::start(const Step& step) {
  if (closed_) return step.batch->add(fail(*closed_));
  RegionState& destination = *step.wish.destination;
  const Result<MappingPtr> known = find(step.wish.source, destination.gpu());
  if (known && (destination.reached_by >> (*known)->gpu & 1U) != 0) return step.batch->add(known);
  busy_ = true;
  attempt_ = std::make_shared<Attempt>(Attempt{step});
  attempt_->work.emplace(core_, step.wish.destination);
  ask();
}

void Importer::ask() {
  for (std::size_t backend = 0; backend < core_.backends.size(); ++backend) {
    const BackendSlot& slot = core_.backends[backend];
    const auto offer = std::ranges::find(peer_.backends, slot.name, &control::BackendOffer::name);
    if (!slot.shares_memory || offer == peer_.backends.end()) continue;
    attempt_->request = {attempt_->step.wish.source, attempt_->work->mapped_bytes(), 0, slot.name};
    return work_on([backend, description = offer->description](Attempt& attempt) {
      return attempt.work->expect_descriptors(backend, description).map([&](Bytes address) {
        attempt.request.address = std::move(address);
      });
    });
  }
  finish(fail(ErrorCode::unsupported, "the two engines share no memory"));
}

void Importer::on(const control::Shares& answer) {
  if (!awaits_shares_ || answer.region != attempt_->request.region) return;
  awaits_shares_ = false;
  const std::uint64_t mailbox = std::exchange(attempt_->request, {}).mailbox;
  const RegionPtr neighbour = mailbox != 0 ? core_.platform.neighbours->close(mailbox) : nullptr;
  if (!neighbour) return work_on([answer](Attempt& attempt) { return attempt.work->add(answer); });
  work_on([neighbour, is_own = peer_.incarnation == core_.self.incarnation](Attempt& attempt) {
    Status adopted = attempt.work->adopt(neighbour, is_own);
    if (adopted || neighbour->gpu() < 0 || attempt.step.wish.destination->gpu() < 0) return adopted;
    attempt.out_of_reach = adopted.error().message;
    return Status();
  });
}

void Importer::work_on(std::function<Status(Attempt&)> work) {
  core_.offload(
      [attempt = attempt_, work = std::move(work)] {
        attempt->status = work(*attempt);
        // What it has mapped so far may take long to undo.
        if (!attempt->status) attempt->work.reset();
      },
      [this, self = shared_from_this()] {
        Attempt& attempt = *attempt_;
        if (!attempt.status && !attempt.out_of_reach.empty()) {
          attempt.status =
              fail(about(attempt.out_of_reach + "; and by importing", attempt.status.error()));
        }
        if (!attempt.status) return finish(fail(attempt.status.error()));
        if (const MappingPtr made = attempt.work->mapping()) return finish(made);
        if (closed_) return finish(fail(*closed_));
        if (attempt.request.backend.empty()) return ask();
        if (core_.platform.neighbours && attempt.out_of_reach.empty()) {
          attempt.request.mailbox = core_.platform.random() | 1U;
          core_.platform.neighbours->open(attempt.request.mailbox);
        }
        awaits_shares_ = true;
        send_(attempt.request);
      },
      Executor::Kind::connecting);
}

void Importer::finish(const Result<MappingPtr>& result) {
  const std::shared_ptr<Attempt> attempt = std::move(attempt_);
  const Wish& wish = attempt->step.wish;
  Result<MappingPtr> kept = copy_of(result);
  if (result) {
    // One that was there already has only had a further destination checked.
    const auto [entry, is_new] =
        mappings_.emplace(std::pair(wish.source, wish.destination->gpu()), *result);
    core_.counters.mappings += is_new ? 1 : 0;
    kept = entry->second;
  }
  if (attempt->work && (!result || *kept != *result)) {
    core_.offload([attempt] { attempt->work.reset(); });
  }
  busy_ = false;
  attempt->step.batch->add(kept);
  proceed();
}

void Importer::unmap(std::uint64_t source) {
  std::vector<MappingPtr> sealed;
  auto entry = source == 0 ? mappings_.begin() : mappings_.lower_bound({source, -1});
  while (entry != mappings_.end() && (source == 0 || entry->first.first == source)) {
    sealed.emplace_back(std::move(entry->second))->gate.seal();
    entry = mappings_.erase(entry);
  }
  if (sealed.empty()) {
    if (send_ && source != 0) send_(control::Unmapped{source});
    return;
  }
  busy_ = true;
  core_.begin_errand();
  drop_once_shut(std::move(sealed), source);
}

void Importer::drop_once_shut(std::vector<MappingPtr> sealed, std::uint64_t source) {
  const auto self = shared_from_this();
  if (!std::ranges::all_of(sealed, [](const MappingPtr& own) { return own->gate.shut(); })) {
    // A lane is in the middle of one copy, and leaves without taking the lock.
    core_.timers.at(core_.now() + std::chrono::microseconds(100),
                    [self, sealed, source] { self->drop_once_shut(sealed, source); });
    return;
  }
  const std::size_t count = sealed.size();
  core_.offload(
      [sealed = std::move(sealed)] {
        for (const MappingPtr& mapping : sealed) mapping->hold.reset();
      },
      [this, self, source, count] {
        core_.counters.mappings -= count;
        core_.end_errand();
        if (send_ && source != 0) send_(control::Unmapped{source});
        busy_ = false;
        proceed();
      });
}

void Importer::close(const Error& why) {
  if (closed_) return;
  closed_ = why;
  steps_.emplace_back();
  if (!std::exchange(awaits_shares_, false)) return proceed();
  if (const std::uint64_t mailbox = attempt_->request.mailbox; mailbox != 0) {
    core_.platform.neighbours->close(mailbox);
  }
  finish(fail(why));
}

void Importer::end(const Error& why) {
  send_ = nullptr;
  close(why);
}

}  // namespace railio::detail
