#pragma once

#include "engine/transport/data_path.h"
#include "engine/transport/resolved_slice.h"

namespace railio::detail {

/// Which of a session's pairs are mapped. Each end maps the regions that it would copy from. Pairs
/// with the same kinds of memory are mapped all or none, since a chunk may mix them.
class MappedBinding final : public PathBinding {
 public:
  MappedBinding(Runtime& runtime, PeerContext& peer, std::span<const RegionPair> pairs)
      : PathBinding(Path::mapped), runtime_(runtime), peer_(peer), pairs_(pairs) {}

  bool has_mappable_pairs() const;
  /// For a read.
  const MappingPtr& source(std::uint64_t pair) const { return state_.sources[pair]; }

  std::optional<ChunkRule> rule_for(const Job& job, const RailSpeed& speed) const override;
  bool carries(Op op, std::uint32_t pair) const override {
    return op == Op::write ? state_.writes[pair] : state_.sources[pair] != nullptr;
  }
  bool is_main() const override { return state_.any; }
  std::string remark(const RailSpeed& speed) const override;
  bool is_ready() const override { return state_.step == Step::over; }
  void set_up(const std::function<void(const Result<bool>&)>& done) override;
  void reset() override { state_ = {}; }

 private:
  enum class Step : std::uint8_t { due, under_way, over };
  using Group = std::vector<std::size_t>;

  struct State {
    Step step = Step::due;
    bool any = false;
    /// For each pair.
    std::vector<bool> writes;
    std::vector<MappingPtr> sources;
    /// Why some pairs are not mapped, and whether any of those should have been.
    std::string obstacle;
    bool falls_back = false;
  };

  /// One set-up. Its `done` keeps the session alive, and is null once it has ended.
  struct Attempt {
    std::function<void(const Result<bool>&)> done;
    std::size_t unanswered = 1;
    TimerId timer{};
  };

  bool is_mappable(Op op, const RegionPair& pair) const;
  void map_group(const std::shared_ptr<Attempt>& attempt, Op op, const Group& group);
  void record_failure(const Error& error, bool is_fallback);
  void finish(Attempt& attempt);

  Runtime& runtime_;
  PeerContext& peer_;
  const std::span<const RegionPair> pairs_;
  bool has_files_ = false;
  State state_;
};

}  // namespace railio::detail
