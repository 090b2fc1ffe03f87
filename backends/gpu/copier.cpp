#include <algorithm>
#include <bit>

#include "backends/gpu/device_objects.h"
#include "backends/gpu/spans.h"
#include "engine/base/checked.h"
#include "engine/base/mutex.h"

namespace railio::gpu {
namespace {

/// Several times what any GPU runs at once.
constexpr unsigned max_blocks = 2048;
/// A longer copy has launches of its own, and reads its table often enough to pay for an upload.
constexpr std::uint64_t max_batched_bytes = 4 << 20;
/// For the usual count of blocks: 48 MiB, which take about 1 ms over PCIe. Nothing preempts a
/// block, so the application's kernels can start only between launches.
constexpr unsigned tiles_per_launch = 12 << 10;

/// What the copiers of one set have in common.
struct CopyStream {
  DeviceObjects device;
  Object module;
  void* function = nullptr;
  GpuCopierSpec spec;
  std::size_t table_bytes = 0;
  Object host_tables{};
  Object device_tables{};
  Object stream{};

  /// These two need the device entered.
  Status launch(std::span<const Launch::Copy> copies) const {
    const unsigned max_tiles =
        tiles_per_launch * std::max(1U, spec.blocks / device.vendor().traits().blocks);
    Launch launch{};
    unsigned tiles = 0;
    for (Launch::Copy copy : copies) {
      while (copy.tiles > 0) {
        Launch::Copy& part = launch.copies[launch.count++] = copy;
        part.tiles = std::min(copy.tiles, max_tiles - tiles);
        copy.first_tile += part.tiles;
        copy.tiles -= part.tiles;
        tiles += part.tiles;
        if (tiles < max_tiles && launch.count < Launch::max_copies) continue;
        RAILIO_TRY(run(std::exchange(launch, {}), std::exchange(tiles, 0)));
      }
    }
    return tiles > 0 ? run(launch, tiles) : Status();
  }

  Status record(const Object& event) const {
    return device.vendor().check(device.calls().event_record(event.get(), stream.get()),
                                 "recording an event");
  }

  void synchronize() const {
    if (const DeviceScope scope = device.enter(); scope.entered())
      device.calls().stream_synchronize(stream.get());
  }

 private:
  Status run(Launch launch, unsigned tiles) const {
    constexpr unsigned teams = block_threads / team_threads;
    launch.tiles_per_team = static_cast<unsigned>(detail::divide_up(tiles, spec.blocks * teams));
    const auto blocks =
        static_cast<unsigned>(detail::divide_up(tiles, launch.tiles_per_team * teams));
    void* argument = &launch;
    return device.vendor().check(device.calls().launch(function, blocks, 1, 1, block_threads, 1, 1,
                                                       0, stream.get(), &argument, nullptr),
                                 "launching the copy kernel");
  }
};

/// Runs short copies, one batch at a time. Beside the application's kernels, each launch waits for
/// one of those to end, so all the copies that have gathered by then share the next. Safe from any
/// thread.
class Batcher {
 public:
  /// Set once a copy touches nothing more.
  using Outcome = std::optional<Status>;

  Batcher(std::shared_ptr<const CopyStream> stream, Object event)
      : stream_(std::move(stream)), event_(std::move(event)) {}

  /// `outcome` must stay valid until poll() or drain() has reported it.
  void add(const Launch::Copy& copy, Outcome& outcome) {
    const detail::MutexLock lock(mutex_);
    // If memory runs out, the two lists must stay in step.
    waiting_.reserve(std::bit_ceil(waiting_.size() + 1));
    copies_.push_back(copy);
    waiting_.push_back(&outcome);
    outcome.reset();
  }

  Outcome poll(const Outcome& outcome) {
    const detail::MutexLock lock(mutex_);
    if (!outcome && !running_.empty()) {
      const Result<bool> fired = stream_->device.has_fired(event_);
      if (fired.value_or(true)) end_running(fired.map([](bool) {}));
    }
    if (running_.empty()) launch_waiting();
    return outcome;
  }

  void drain(const Outcome& outcome) {
    // The wait is outside the lock, since others must be able to poll meanwhile.
    while (!poll(outcome)) stream_->synchronize();
  }

 private:
  void launch_waiting() RAILIO_REQUIRES(mutex_) {
    if (waiting_.empty()) return;
    running_.swap(waiting_);
    const DeviceScope scope = stream_->device.enter();
    const Status launched = detail::catching([&, copies = std::span(copies_)] {
      return scope.entered().and_then([&](int) { return stream_->launch(copies); }).and_then([&] {
        return stream_->record(event_);
      });
    });
    copies_.clear();
    if (!launched) end_running(launched);
  }

  void end_running(const Status& status) RAILIO_REQUIRES(mutex_) {
    if (!status) stream_->synchronize();
    for (Outcome* outcome : running_) *outcome = status;
    running_.clear();
  }

  const std::shared_ptr<const CopyStream> stream_;
  const Object event_;
  detail::Mutex mutex_;
  std::vector<Launch::Copy> copies_ RAILIO_GUARDED_BY(mutex_);
  std::vector<Outcome*> waiting_ RAILIO_GUARDED_BY(mutex_);
  std::vector<Outcome*> running_ RAILIO_GUARDED_BY(mutex_);
};

class KernelCopier final : public GpuCopier {
 public:
  KernelCopier(std::shared_ptr<const CopyStream> stream, std::shared_ptr<Batcher> batcher,
               std::size_t number, Object event)
      : stream_(std::move(stream)),
        batcher_(std::move(batcher)),
        number_(number),
        event_(std::move(event)) {}
  KernelCopier(const KernelCopier&) = delete;
  KernelCopier& operator=(const KernelCopier&) = delete;
  ~KernelCopier() override { batcher_->drain(outcome_); }

  Status start(const GpuPages& from, const GpuPages& to, std::uint64_t length) override {
    const std::size_t segments = from.segments.size() + to.segments.size();
    const std::size_t indices = from.indices.size() + to.indices.size();
    if (length == 0 || length > stream_->spec.bytes ||
        table_bytes_for(segments, indices) > stream_->table_bytes) {
      return detail::fail(ErrorCode::invalid_argument,
                          "a copy of {} bytes, {} segments and {} indices does not fit a copier",
                          length, segments, indices);
    }
    is_batched_ = length <= max_batched_bytes;
    std::byte* const buffer = table_in(stream_->host_tables);
    std::byte* const read_at = is_batched_ ? buffer : table_in(stream_->device_tables);
    const Table table = write_table(from, to, length, buffer, reinterpret_cast<Address>(read_at));
    if (is_batched_) {
      batcher_->add(table.copy, outcome_);
      return {};
    }
    const DeviceScope scope = stream_->device.enter();
    RAILIO_TRY(scope.entered());
    Vendor& vendor = stream_->device.vendor();
    Status started =
        vendor
            .check(vendor.copy_async(read_at, buffer, table.bytes, stream_->stream.get()),
                   "uploading a layout")
            .and_then([&] {
              return stream_->launch({&table.copy, 1});
            })
            .and_then([&] { return stream_->record(event_); });
    if (!started) stream_->synchronize();
    return started;
  }

  Result<bool> finished() override {
    if (!is_batched_) return stream_->device.has_fired(event_);
    const Batcher::Outcome outcome = batcher_->poll(outcome_);
    return outcome ? outcome->map([] { return true; }) : false;
  }

  void drain() override { is_batched_ ? batcher_->drain(outcome_) : stream_->synchronize(); }

 private:
  std::byte* table_in(const Object& tables) const {
    return static_cast<std::byte*>(tables.get()) + number_ * stream_->table_bytes;
  }

  const std::shared_ptr<const CopyStream> stream_;
  const std::shared_ptr<Batcher> batcher_;
  const std::size_t number_;
  const Object event_;
  bool is_batched_ = false;
  /// The result of this copier's last batched copy.
  Batcher::Outcome outcome_ = Status();
};

}  // namespace

Result<std::vector<std::unique_ptr<GpuCopier>>> make_kernel_copiers(const DeviceObjects& device,
                                                                    Object module,
                                                                    GpuCopierSpec spec) {
  spec.blocks =
      std::min(spec.blocks == 0 ? device.vendor().traits().blocks : spec.blocks, max_blocks);
  spec.bytes = std::min(spec.bytes, longest_copy);
  RAILIO_TRY_GET(function, device.function(module, copy_kernel_name));
  const auto stream = std::make_shared<CopyStream>(CopyStream{
      device, std::move(module), function, spec, table_bytes_for(spec.segments, spec.indices)});
  const auto keep = [](Object& place) {
    return [&place](Object made) { place = std::move(made); };
  };
  const std::size_t all_tables = spec.count * stream->table_bytes;
  if (spec.bytes > max_batched_bytes)
    RAILIO_TRY(device.device_memory(all_tables).map(keep(stream->device_tables)));
  RAILIO_TRY(device.pinned_memory(all_tables).map(keep(stream->host_tables)));
  RAILIO_TRY(device.stream(Calls::greatest_priority).map(keep(stream->stream)));

  RAILIO_TRY_GET(batch_event, device.event());
  const auto batcher = std::make_shared<Batcher>(stream, std::move(batch_event));
  std::vector<std::unique_ptr<GpuCopier>> copiers;
  for (std::size_t i = 0; i < spec.count; ++i) {
    RAILIO_TRY_GET(event, device.event());
    copiers.push_back(std::make_unique<KernelCopier>(stream, batcher, i, std::move(event)));
  }
  return copiers;
}

}  // namespace railio::gpu
