#include "engine/paths/direct/direct_path.h"
#include "engine/paths/packed/slot_sender.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {
namespace {

constexpr std::size_t max_chunks = 1024;
constexpr int chains_in_a_round = 8;

/// The lane starts with a probe. Chunks then pass through in order. Each cursor is the number of
/// the first chunk not yet that far: head of the ring <= ended <= moved <= posted <= tail of the
/// ring. A packed chunk only keeps its place here, until the SlotSender has ended it.
class DirectInitiator final : public LaneDriver {
 public:
  DirectInitiator(std::unique_ptr<DirectLane> lane, const DriverSetting& setting,
                  RateEstimator::Limits limits, const Options& options,
                  std::shared_ptr<ChunkSource> source)
      : source_(std::move(source)),
        counters_(setting.transport.rails[setting.route.rail].counters),
        route_(setting.route),
        batch_(*options.post_batch),
        atomic_stall_timeout_(std::chrono::ceil<Duration>(2 * *options.fence_timeout)),
        rate_(limits),
        slots_(queue_, setting.route, setting.peer.id()),
        queue_(std::move(lane), setting.generation, batch_ + 1),
        entries_(batch_ * std::max(queue_.limits().write_entries, queue_.limits().read_entries)) {}

  Lane& lane() override { return queue_.lane(); }

  Result<Activity> progress(TimePoint now) override {
    Activity activity = Activity::idle;
    const Status status = probe_ < Probe::answered ? run_probe(now, activity) : run(now, activity);
    if (status) return activity;
    // All requests but the failed one are flushed. The ledger counts them, since a NIC may purge
    // their completions.
    const std::uint32_t left = queue_.ledger().abandon();
    count(counters_.flushed, left - (failed_chunk_ && left > 0 ? 1 : 0));
    broken_ = true;
    return fail(status.error());
  }

  TimePoint due() const override {
    return std::min(rate_.due(moving_bytes_ + packed_bytes_), keepalive_due_);
  }

  bool stop_disk_work() override { return slots_.stop_disk_work(); }

  // A chunk leaves the window when it has moved, which for a write is before it ends.
  bool needs_lock() const override {
    return probe_ != Probe::reported || chunks_.head() < ended_ || moved_at_refill_ < moved_;
  }

  void settle() override {
    if (probe_ == Probe::answered) {
      probe_ = Probe::reported;
      source_->reached();
    }

    for (; chunks_.head() < ended_; chunks_.pop()) source_->settle(chunks_.front().refusal);
    if (!std::exchange(broken_, false)) return;
    LaneFailure failure{stalled_};
    if (failed_chunk_ && *failed_chunk_ >= chunks_.head())
      failure.chunk = *failed_chunk_ - chunks_.head();
    source_->failed(failure);
  }

  void refill() override {
    queue_.signal_within(rate_.window().largest_chunk());
    pulled_.clear();
    moved_at_refill_ = moved_;
    const std::uint64_t earlier = chunks_.tail();
    if (source_->pull(rate_, moving_bytes_ + packed_bytes_, max_chunks - chunks_.size(), pulled_)) {
      (posted_ == earlier ? marker_due_ : chunks_.back().chunk.last) = true;
    }
    for (const Chunk& chunk : pulled_) {
      // Unconfirmed chunks must never fill the ring.
      const bool mark = chunks_.tail() % (max_chunks / 4) == max_chunks / 4 - 1;
      if (chunk.path == Path::packed) slots_.push(chunk, chunks_.tail());
      Entry& entry = chunks_.claim();
      entry.chunk = chunk;
      entry.chunk.last |= mark;
      entry.refusal.reset();
      (chunk.path == Path::packed ? packed_bytes_ : moving_bytes_) += chunk.range.size();
    }
  }

 private:
  enum class Probe : std::uint8_t { due, written, sent, answered, reported };

  struct Entry {
    Chunk chunk;
    /// For a read into GPU memory.
    GpuBarrier barrier;
    /// The target refused the notification or the frame, or the lane has no atomics.
    std::optional<ChunkError> refusal;
    /// For an atomic.
    std::uint64_t request = 0;
  };

  Status run_probe(TimePoint now, Activity& activity) {
    if (probe_ == Probe::due) {
      probe_sent_ = now;
      probe_bytes_ = queue_.add_probe(0);
      probe_ = Probe::written;
    }
    if (probe_ == Probe::written && add_marker()) probe_ = Probe::sent;
    if (queue_.chain_length() > 0) RAILIO_TRY(queue_.post());
    const Harvest& harvest = queue_.reap();
    if (harvest.failure) return fail(about("its probe failed", *harvest.failure));
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(on_answer(message));
    if (!harvest.completed.empty() || !harvest.messages.empty()) activity |= Activity::worked;
    if (probe_ == Probe::sent && markers_.empty() && queue_.ledger().outstanding() == 0) {
      probe_ = Probe::answered;
      if (probe_bytes_ > 0 && now > probe_sent_) rate_.seed(probe_bytes_, now - probe_sent_);
    }
    return {};
  }

  Status run(TimePoint now, Activity& activity) {
    RAILIO_TRY(move_slots(activity));
    for (int i = 0; i < chains_in_a_round && build_chain(); ++i) RAILIO_TRY(post_chain(activity));
    const Harvest& harvest = queue_.reap();
    if (const std::size_t news = harvest.completed.size() + harvest.messages.size(); news > 0) {
      count(counters_.completions, news);
      activity |= Activity::worked;
    }
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(on_answer(message));
    const std::uint64_t moving_before = moving_bytes_;
    const std::uint64_t held = moving_bytes_ + packed_bytes_;
    slots_.on_completions();
    RAILIO_TRY(advance(activity));
    if (harvest.failure) return fail(attribute_failure(*harvest.failure, harvest.failed_request));
    if (!harvest.messages.empty()) awaited_since_ = never;
    RAILIO_TRY(keep_alive(now));
    rate_.observe(now, queue_.ledger().outstanding() > 0, !harvest.completed.empty(),
                  moving_before - moving_bytes_ + slots_.take_moved_bytes(), held);
    rate_.allow_silence(moved_ < after_last_atomic_ ? atomic_stall_timeout_ : Duration::zero());
    return check_for_stall(now);
  }

  /// If a lane's last packet is lost, its NIC waits out `qp_timeout`. One more request shows the
  /// peer's NIC the gap, and that asks for the packet at once.
  Status check_for_stall(TimePoint now) {
    const bool was_suspect = rate_.is_suspect();
    stalled_ = rate_.is_stalled(now, moving_bytes_ + packed_bytes_);
    if (stalled_) return stall_error(rate_.silence(now));
    return rate_.is_suspect() && !was_suspect && queue_.has_room() ? post_probe() : Status();
  }

  Status post_probe() { return queue_.add_probe(posted_) > 0 ? queue_.post() : Status(); }

  Status move_slots(Activity& activity) {
    RAILIO_TRY_GET(moved, slots_.progress(posted_));
    activity |= moved;
    return queue_.chain_length() > 0 ? post_chain(activity) : Status();
  }

  Status post_chain(Activity& activity) {
    count(counters_.work_requests, queue_.chain_length());
    count(counters_.doorbells);
    activity |= Activity::worked;
    return queue_.post();
  }

  /// A stall is judged by the peer's NIC alone, since its process may just be slow. So while only
  /// an answer is missing, a probe now and then shows whether the path is still there.
  Status keep_alive(TimePoint now) {
    if (!queue_.awaits_answer()) awaited_since_ = never;
    if (!queue_.awaits_answer() || queue_.ledger().outstanding() > 0 ||
        rate_.stall_timeout() == Duration::zero()) {
      keepalive_due_ = never;
      return {};
    }
    awaited_since_ = std::min(awaited_since_, now);
    if (keepalive_due_ == never)
      keepalive_due_ = now + std::max(rate_.stall_timeout(), now - awaited_since_) / 2;
    if (now < keepalive_due_) return {};
    keepalive_due_ = never;
    return post_probe();
  }

  bool build_chain() {
    const SubmissionLedger& ledger = queue_.ledger();
    // Waiting for room for a whole chain keeps doorbells and completions few.
    if (ledger.free_entries() < std::min<std::uint64_t>(batch_, ledger.depth() / 2)) return false;
    std::span<GatherEntry> entries = entries_;
    const std::uint64_t chain_bytes = rate_.window().bytes() / 2;
    std::uint64_t bytes = 0;
    while (queue_.has_room() && queue_.chain_length() < batch_) {
      if (notification_due_) {
        if (!add_marker()) break;
        continue;
      }
      if (posted_ == chunks_.tail() || bytes >= chain_bytes) break;
      const Chunk& chunk = chunks_[posted_].chunk;
      if (chunk.path == Path::packed) {
        // A packed chunk ends only after the writes before it, and holds the window until then.
        marker_due_ = true;
        ++posted_;
        continue;
      }
      if (chunk.job->atomic != nullptr) {
        add_atomic(chunks_[posted_]);
        continue;
      }
      if (builder_.done() && chunk.range.size() > 0) start(chunk);
      if (!builder_.done()) {
        const bool read = chunk.is_read();
        WorkRequest& request =
            queue_.add(posted_, read ? WorkRequest::Kind::read : WorkRequest::Kind::write);
        const DirectLimits& limits = queue_.limits();
        const std::uint64_t moves = builder_.next(
            request, entries.first(read ? limits.read_entries : limits.write_entries));
        queue_.count_bytes(moves);
        bytes += moves;
        entries = entries.subspan(request.local.size());
      }
      if (builder_.done()) finish(chunk);
    }
    marker_due_ &= unmarked_;
    if (marker_due_) add_marker();
    return queue_.chain_length() > 0;
  }

  void add_atomic(Entry& entry) {
    const Job& job = *entry.chunk.job;
    AtomicOp& atomic = *job.atomic;
    if (queue_.limits().atomics) {
      const RailKeys& keys =
          (*entry.chunk.bound<DirectBinding>().keys[remote_side][atomic.pair])[route_.peer_rail];
      const GatherEntry word = entry_at(keys, atomic.offset, sizeof atomic.old);
      WorkRequest& request = queue_.add(
          posted_, atomic.swaps ? WorkRequest::Kind::compare_swap : WorkRequest::Kind::fetch_add);
      request.remote_address = word.address;
      request.remote_key = word.key;
      request.operand = atomic.operand;
      request.expected = atomic.expected;
      entry.request = request.id;
      atomic.stage = AtomicOp::Stage::posted;
      after_last_atomic_ = posted_ + 1;
    } else {
      entry.refusal = Error{ErrorCode::unsupported,
                            "the region takes only a NIC's atomics, and this NIC has none"};
    }
    finish(entry.chunk);
  }

  void start(const Chunk& chunk) {
    const auto& keys = chunk.bound<DirectBinding>().keys;
    builder_.start(
        chunk.job->plan, chunk.range,
        {PairKeys{keys[local_side], route_.rail}, PairKeys{keys[remote_side], route_.peer_rail}},
        queue_.limits().request_bytes);
  }

  void finish(const Chunk& chunk) {
    ++posted_;
    notification_due_ = chunk.notification != 0;
    marker_due_ |= chunk.last || notification_due_;
    unmarked_ |= !chunk.is_read();
    if (!chunk.is_read() && chunk.range.size() > 0)
      unmarked_gpus_ |= chunk.regions().remote->kind.gpu_bit();
  }

  /// Covers the chunks posted so far. False if it has to wait.
  bool add_marker() {
    if (!queue_.may_request()) return false;
    LaneHeader header{.kind = LaneHeader::Kind::marker, .value = unmarked_gpus_};
    ByteView notification;
    if (notification_due_) {
      const Chunk& chunk = chunks_[posted_ - 1].chunk;
      header.transfer = chunk.job->id;
      header.lease = chunk.job->lease;
      header.notification = chunk.notification;
      notification = chunk.job->notification;
    }
    queue_.add_request(posted_, header, notification);
    markers_.push(posted_);
    marker_due_ = notification_due_ = unmarked_ = false;
    unmarked_gpus_ = 0;
    return true;
  }

  Status on_answer(const LaneMessage& message) {
    RAILIO_TRY_GET(answer, queue_.open_answer(message));
    if (answer.header.kind != LaneHeader::Kind::done) return slots_.on_answer(answer);
    if (markers_.empty())
      return protocol_error("it answered a marker that was not sent: sequence {}",
                            answer.header.sequence);
    const std::uint64_t covered = markers_.front();
    if (auto refusal = answer.header.error(answer.text)) {
      if (covered <= ended_ || chunks_[covered - 1].chunk.notification == 0) return fail(*refusal);
      chunks_[covered - 1].refusal = std::move(refusal);
    }
    confirmed_ = covered;
    markers_.pop();
    return {};
  }

  Status advance(Activity& activity) {
    for (const std::uint64_t open = queue_.ledger().oldest_chunk().value_or(posted_); moved_ < open;
         ++moved_) {
      Entry& entry = chunks_[moved_];
      const Chunk& chunk = entry.chunk;
      if (chunk.path == Path::packed) continue;
      moving_bytes_ -= chunk.range.size();
      if (chunk.job->atomic != nullptr) {
        entry.barrier.start(queue_.lane(), 0);
        if (entry.refusal) continue;
        chunk.job->atomic->old = queue_.lane().old_value(entry.request);
        chunk.job->atomic->stage = AtomicOp::Stage::executed;
      } else if (chunk.is_read()) {
        entry.barrier.start(queue_.lane(), chunk.regions().local->kind.gpu_bit());
      }
    }
    for (; ended_ < moved_; ++ended_, activity |= Activity::worked) {
      Entry& entry = chunks_[ended_];
      if (entry.chunk.path == Path::packed) {
        if (!slots_.oldest_has_ended()) break;
        entry.refusal = slots_.pop();
        packed_bytes_ -= entry.chunk.range.size();
        continue;
      }
      if (!entry.chunk.is_read()) {
        if (ended_ >= confirmed_) break;
        continue;
      }
      RAILIO_TRY_GET(visible, entry.barrier.passed());
      if (!visible) {
        activity |= Activity::waiting;
        break;
      }
    }
    return {};
  }

  Error attribute_failure(const Error& failure, std::optional<std::uint64_t> request) {
    auto number = request ? slots_.chunk_of(*request) : std::nullopt;
    if (request && !number) number = queue_.ledger().chunk_of(*request);
    failed_chunk_ = number;
    if (!number || *number >= chunks_.tail()) return failure;
    return make_error(failure.code, "{} (first seen on transfer {})", failure.message,
                      chunks_[*number].chunk.job->id);
  }

  std::shared_ptr<ChunkSource> source_;
  RailCounters& counters_;
  const Route route_;
  const std::size_t batch_;
  /// As long as a stream's. An atomic is never retried, so a false stall would fail it.
  const Duration atomic_stall_timeout_;
  RateEstimator rate_;
  SlotSender slots_;
  SendQueue queue_;
  std::vector<GatherEntry> entries_;
  RequestBuilder builder_;

  Probe probe_ = Probe::due;
  TimePoint probe_sent_{};
  std::uint64_t probe_bytes_ = 0;

  std::vector<Chunk> pulled_;
  Ring<Entry> chunks_;
  std::uint64_t posted_ = 0;
  std::uint64_t moved_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t moved_at_refill_ = 0;
  std::uint64_t after_last_atomic_ = 0;
  std::uint64_t moving_bytes_ = 0;
  /// Of packed chunks, which count until they have ended.
  std::uint64_t packed_bytes_ = 0;

  /// For each unanswered marker, the first chunk that it does not cover.
  Ring<std::uint64_t> markers_;
  std::uint64_t confirmed_ = 0;
  bool unmarked_ = false;
  std::uint64_t unmarked_gpus_ = 0;
  bool marker_due_ = false;
  /// The last chunk posted has a notification, so nothing may come between it and its marker.
  bool notification_due_ = false;

  TimePoint awaited_since_ = never;
  TimePoint keepalive_due_ = never;
  bool broken_ = false;
  bool stalled_ = false;
  std::optional<std::uint64_t> failed_chunk_;
};

}  // namespace

std::unique_ptr<LaneDriver> DirectPath::make_initiator(AnyLane lane, const DriverSetting& setting,
                                                       RateEstimator::Limits limits,
                                                       std::shared_ptr<ChunkSource> source) {
  return std::make_unique<DirectInitiator>(std::move(lane.direct), setting, limits, options_,
                                           std::move(source));
}

}  // namespace railio::detail
