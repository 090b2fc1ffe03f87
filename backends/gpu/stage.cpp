#include "backends/gpu/stage.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/gpu/compiler.h"
#include "engine/base/checked.h"

namespace railio::gpu {
namespace {

constexpr std::size_t table_bytes =
    GpuCopy::max_segments * sizeof(Segment) + GpuCopy::max_indices * sizeof(std::uint64_t);
constexpr std::size_t alignment = 256;
static_assert(table_bytes % alignment == 0);

/// The widest word, up to 16 bytes, on which every row starts and ends.
unsigned word_bytes_of(const GpuCopy& copy) {
  std::uint64_t bits = 16 | copy.skip | copy.length;
  for (const Segment& segment : copy.segments) {
    bits |= segment.base | segment.size;
    for (unsigned d = 0; d < segment.dimensions; ++d) bits |= segment.row_stride[d];
    // A batch has a stride of 1, and its offsets for indices.
    if (segment.stride % 16 == 0) continue;
    for (const std::uint64_t index : copy.indices.subspan(segment.first, segment.count)) {
      bits |= index * segment.stride;
    }
  }
  return 1U << static_cast<unsigned>(std::countr_zero(bits));
}

/// What the stages of one set have in common.
struct Shared {
  DeviceObjects device;
  Object module;
  void* function = nullptr;
  Object pinned{};
  Object tables{};
  Object stream{};
  unsigned blocks = 0;
};

/// The kernel reads and writes the pinned buffer itself, across the bus. Only the layout, which
/// every thread searches, is copied to the device first.
class KernelStage final : public GpuStage {
 public:
  KernelStage(std::shared_ptr<const Shared> shared, std::span<std::byte> pinned, std::byte* table,
              Object event)
      : shared_(std::move(shared)),
        host_table_(pinned.data()),
        buffer_(pinned.subspan(table_bytes)),
        device_table_(table),
        event_(std::move(event)) {}

  std::span<std::byte> buffer() override { return buffer_; }
  Status gather(const GpuCopy& copy) override { return start(copy, 0); }
  Status scatter(const GpuCopy& copy) override { return start(copy, 1); }
  Result<bool> finished() override { return shared_->device.has_fired(event_); }

  void drain() override {
    const DeviceScope scope = shared_->device.enter();
    if (scope.entered()) shared_->device.calls().stream_synchronize(shared_->stream.get());
  }

 private:
  Status start(const GpuCopy& copy, unsigned scatter) {
    if (copy.segments.empty() || copy.segments.size() > GpuCopy::max_segments ||
        copy.indices.size() > GpuCopy::max_indices || copy.length > buffer_.size()) {
      return detail::fail(ErrorCode::invalid_argument, "the copy does not fit a stage");
    }
    const DeviceScope scope = shared_->device.enter();
    RAILIO_TRY(scope.entered());
    Status started = enqueue(copy, scatter);
    if (!started) drain();
    return started;
  }

  Status enqueue(const GpuCopy& copy, unsigned scatter) {
    Vendor& vendor = shared_->device.vendor();
    void* const stream = shared_->stream.get();
    const std::size_t indices_at = copy.segments.size_bytes();
    std::memcpy(host_table_, copy.segments.data(), indices_at);
    std::memcpy(host_table_ + indices_at, copy.indices.data(), copy.indices.size_bytes());
    RAILIO_TRY(vendor.check(vendor.copy_async(device_table_, host_table_,
                                              indices_at + copy.indices.size_bytes(), stream),
                            "uploading a layout"));

    void* segments = device_table_;
    auto segment_count = static_cast<unsigned>(copy.segments.size());
    void* indices = device_table_ + indices_at;
    void* packed = buffer_.data();
    std::uint64_t skip = copy.skip;
    std::uint64_t length = copy.length;
    unsigned word_bytes = word_bytes_of(copy);
    std::array<void*, 8> arguments = {&segments, &segment_count, &indices,    &packed,
                                      &skip,     &length,        &word_bytes, &scatter};
    const auto blocks = static_cast<unsigned>(std::clamp<std::uint64_t>(
        detail::divide_up(length / word_bytes, kernel_threads), 1, shared_->blocks));
    RAILIO_TRY(vendor.check(vendor.calls().launch(shared_->function, blocks, 1, 1, kernel_threads,
                                                  1, 1, 0, stream, arguments.data(), nullptr),
                            "launching the copy kernel"));
    return vendor.check(vendor.calls().event_record(event_.get(), stream), "recording an event");
  }

  std::shared_ptr<const Shared> shared_;
  std::byte* host_table_;
  std::span<std::byte> buffer_;
  std::byte* device_table_;
  Object event_;
};

}  // namespace

Result<std::vector<std::unique_ptr<GpuStage>>> make_kernel_stages(const DeviceObjects& device,
                                                                  Object module, std::size_t count,
                                                                  std::size_t bytes,
                                                                  unsigned blocks) {
  const std::size_t stride = table_bytes + detail::divide_up(bytes, alignment) * alignment;
  auto shared = std::make_shared<Shared>(
      Shared{.device = device, .module = std::move(module), .blocks = blocks});
  RAILIO_TRY(device.vendor().check(
      device.calls().module_function(&shared->function, shared->module.get(), kernel_name),
      "finding the copy kernel"));
  const auto keep = [](Object& place) {
    return [&place](Object made) { place = std::move(made); };
  };
  RAILIO_TRY(device.pinned_memory(count * stride).map(keep(shared->pinned)));
  RAILIO_TRY(device.device_memory(count * table_bytes).map(keep(shared->tables)));
  RAILIO_TRY(device.stream(true).map(keep(shared->stream)));

  std::vector<std::unique_ptr<GpuStage>> stages;
  for (std::size_t i = 0; i < count; ++i) {
    auto event = device.event();
    RAILIO_TRY(event);
    stages.push_back(std::make_unique<KernelStage>(
        shared,
        std::span(static_cast<std::byte*>(shared->pinned.get()) + i * stride, table_bytes + bytes),
        static_cast<std::byte*>(shared->tables.get()) + i * table_bytes, std::move(*event)));
  }
  return stages;
}

}  // namespace railio::gpu
