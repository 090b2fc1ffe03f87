#pragma once

#include "engine/transport/chunk.h"

namespace railio::detail {

/// A transfer, as lanes see it. It stands while any of its chunks is on a lane.
class LaneWork {
 public:
  virtual ~LaneWork() = default;

  virtual Priority priority() const = 0;
  virtual std::uint64_t bytes_left() const = 0;
  /// Queues drop work for which this is false.
  virtual bool may_be_pulled() const = 0;
  virtual bool is_final() const = 0;
  /// `most_load` bounds Chunk::load().
  virtual Chunk take_chunk(std::uint64_t most_load) = 0;

  /// The target has answered the chunk. `stats` are those of its rail and path.
  virtual void chunk_ended(const Chunk& chunk, const std::optional<ChunkError>& error,
                           PathStats* stats) = 0;
  /// A chunk's lane has closed locally. chunk_lost() or chunk_abandoned() follows.
  virtual void chunk_cut_off() = 0;
  /// Its lane has closed at both ends. It is `blamed` if the lane failed on this very chunk.
  virtual void chunk_lost(const Chunk& chunk, const Error& cause, bool blamed) = 0;
  /// Its lane has closed here, and the peer is lost.
  virtual void chunk_abandoned(const Error& loss) = 0;
};

/// The transfers that one lane may pull chunks from, and the chunks that it has.
///
/// A transfer of one chunk waits on the lane with the least backlog, and takes turns with large
/// ones. A large one waits on all its session's lanes, each of which may take an even share; a lane
/// that runs dry takes more.
///
/// A priority that the rail's Precedence holds back gets only a trickle.
class LaneQueue final : public ChunkSource {
 public:
  /// A transfer up to this size keeps to one chunk in any window, so that its notification can go
  /// with it.
  static constexpr std::uint64_t always_whole = 64 << 10;

  /// `moved` is told of each chunk that has succeeded.
  LaneQueue(Rail& rail, std::string label, Task reached,
            std::function<void(const Chunk&)> moved = {})
      : rail_(rail),
        label_(std::move(label)),
        reached_(std::move(reached)),
        moved_(std::move(moved)) {}

  /// These say whether the lane needs waking. `lanes` share a transfer of `bytes` in all. A lane
  /// that is far slower than others is given the rate of all, and takes nothing that they would
  /// have to wait for.
  bool push_small(std::shared_ptr<LaneWork> work);
  bool push_large(std::shared_ptr<LaneWork> work, std::uint64_t bytes, std::size_t lanes,
                  double rate_of_all = 0);

  void reached() override { reached_(); }
  bool pull(const RateEstimator& rate, std::uint64_t moving_bytes, std::size_t room,
            std::vector<Chunk>& out) override;
  void settle(const std::optional<ChunkError>& error) override;
  void failed(LaneFailure failure) override { failure_ = failure; }

  bool has_stalled() const { return failure_.stalled; }
  std::size_t chunks_in_flight() const { return in_flight_.size(); }
  /// How long a small transfer would wait here, at the lane's rate.
  double backlog() const { return static_cast<double>(backlog_bytes_) / bytes_per_second_; }
  /// 0 unless it has been measured lately.
  double rate_at(TimePoint now) const {
    return measured_at_ != TimePoint() && now - measured_at_ < RateEstimator::rate_lifetime
               ? bytes_per_second_
               : 0;
  }
  /// The most load that a small transfer may have and stay one chunk, as of the last pull().
  std::uint64_t largest_whole() const { return std::max(largest_chunk_, always_whole); }
  bool carries(const LaneWork& work) const;

  /// Forgets the transfers that wait. Its chunks stay.
  void clear();
  /// Called when the local end has closed, before give_back_chunks() or abandon_chunks().
  void cut_off_chunks();
  /// For a lane that has closed: at both ends, for `cause`, or here alone, with its peer lost.
  void give_back_chunks(const Error& cause);
  void abandon_chunks(const Error& loss);

 private:
  struct Share {
    std::shared_ptr<LaneWork> work;
    std::size_t lanes = 1;
    std::uint64_t bytes_left = 0;
    /// What it adds to the backlog.
    std::uint64_t weight = 0;
    /// In the numbering of `in_flight_`: just past its newest chunk.
    std::uint64_t taken_until = 0;
    /// From push_large().
    double rate_of_all = 0;
  };
  using Queue = std::deque<Share>;
  using LargeQueues = std::map<unsigned, Queue>;

  /// The transfers of one priority.
  struct Level {
    Queue small;
    /// By order of size. Each is served in the order of arrival, and they take turns, so that a
    /// transfer waits for earlier ones of about its own size, and never for a far larger one.
    LargeQueues large;
    unsigned last_size = 0;
    bool larges_turn = false;
    std::uint64_t small_bytes_since_large = 0;
    /// Of its chunks in flight.
    std::uint64_t load = 0;
    /// It is counted in Rail::precedence.
    bool is_backlogged = false;

    bool has_work() const { return !small.empty() || !large.empty(); }
  };
  /// One call of pull().
  struct Pull {
    const LaneWindow& window;
    std::uint64_t moving_bytes;
    std::size_t room;
    std::vector<Chunk>& out;
  };
  struct InFlight {
    LaneWork* work = nullptr;
    Chunk chunk;
    Priority priority = Priority::normal;
  };

  bool push(Queue& queue, std::shared_ptr<LaneWork> work, std::size_t lanes);
  /// Drops what is spent from the front. Says whether there was any.
  bool drop_spent(Queue& queue);
  bool drop_spent_large(Level& level);
  /// It has nothing left, or nothing that faster lanes would not have to wait for.
  bool is_spent(const Share& share) const;
  /// The next in turn whose first transfer has some of its share left, or null.
  LargeQueues::value_type* next_large(Level& level, bool lane_is_dry);
  void fill_window(Level& level, Pull& pull);
  void trickle(Level& level, Pull& pull);
  /// From `large` or from the small ones, whichever is offered and has its turn.
  Chunk& take(Level& level, LargeQueues::value_type* large, bool small, Pull& pull,
              std::uint64_t most_large, std::uint64_t most_small);
  void set_backlogged(Priority priority, bool is_backlogged);
  InFlight take_oldest();

  Rail& rail_;
  const std::string label_;
  const Task reached_;
  const std::function<void(const Chunk&)> moved_;

  ByPriority<Level> levels_;
  bool cleared_ = false;
  std::size_t prune_at_ = 0;

  Ring<InFlight> in_flight_;
  std::uint64_t backlog_bytes_ = 0;
  /// Until it is known, any guess that all lanes share will do.
  double bytes_per_second_ = 1e9;
  TimePoint measured_at_{};
  std::uint64_t largest_chunk_ = UINT64_MAX;
  LaneFailure failure_;
};

}  // namespace railio::detail
