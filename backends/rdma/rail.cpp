#include "backends/rdma/rail.h"

#include <algorithm>
#include <thread>

#include "backends/rdma/errors.h"
#include "backends/rdma/loopback.h"
#include "engine/base/mutex.h"

namespace railio::rdma {

/// Runs one flush at a time. Requests made during a flush share the next one.
class SerialFlusher : public GpuFlusher {
 public:
  std::uint64_t request() override { return started_ + 1; }

  Result<bool> poll(std::uint64_t ticket) override {
    if (!mutex_.try_lock()) return false;
    const detail::MutexLock lock(mutex_, std::adopt_lock);
    while (finished_ < ticket && status_) {
      if (started_ == finished_) {
        ++started_;
        status_ = start();
        continue;
      }
      const Result<bool> ended = is_complete();
      if (ended && !*ended) return false;
      if (ended) {
        ++finished_;
      } else {
        status_ = fail(ended.error());
      }
    }
    if (finished_ >= ticket) return true;
    return fail(detail::about("cannot flush writes to the GPU", status_.error()));
  }

  Status recover() {
    const detail::MutexLock lock(mutex_);
    if (status_) return {};
    RAILIO_TRY(reconnect());
    // The flush that failed is started again for those who hold its ticket.
    started_ = finished_;
    status_ = {};
    return {};
  }

 private:
  virtual Status reconnect() { return {}; }
  virtual Status start() = 0;
  virtual Result<bool> is_complete() = 0;

  detail::Mutex mutex_;
  std::atomic<std::uint64_t> started_ = 0;
  std::uint64_t finished_ RAILIO_GUARDED_BY(mutex_) = 0;
  Status status_ RAILIO_GUARDED_BY(mutex_);
};

namespace {

class RuntimeFlusher final : public SerialFlusher {
 public:
  explicit RuntimeFlusher(Memory::Gpu gpu) : gpu_(std::move(gpu)) {}

 private:
  Status start() override { return gpu_.runtime->flush_writes(gpu_.device); }
  Result<bool> is_complete() override { return true; }

  const Memory::Gpu gpu_;
};

/// Has the NIC write and then read a word of the GPU's memory, through a queue pair connected to
/// itself. That word is strictly ordered, so the write cannot pass the relaxed ones before it, and
/// the read cannot pass the write.
class LoopbackFlusher final : public SerialFlusher {
 public:
  static Result<std::unique_ptr<SerialFlusher>> create(const Port& port, GpuAccess& access,
                                                       const Memory::Gpu& gpu) {
    // A cache on the way could answer the read before the earlier writes have passed it.
    RAILIO_TRY_GET(word, gpu.runtime->allocate_uncached(gpu.device, word_bytes));
    const Memory memory{static_cast<std::byte*>(word.get()), word_bytes, Access::write, true, gpu};
    DmaBufs exported(memory);
    RAILIO_TRY_GET(keys, access.register_memory(memory, exported, false));
    RAILIO_TRY_GET(host, PinnedBuffer::create(*port.device, word_bytes));
    auto flusher =
        std::make_unique<LoopbackFlusher>(port, std::move(word), std::move(keys), std::move(host));
    RAILIO_TRY(flusher->reconnect());
    return flusher;
  }

  LoopbackFlusher(const Port& port, std::shared_ptr<void> word, DeviceMemory keys,
                  PinnedBuffer host)
      : port_(port),

        word_(std::move(word)),
        keys_(std::move(keys)),
        host_(std::move(host)) {}

 private:
  static constexpr std::size_t word_bytes = 8;

  Status reconnect() override {
    return Loopback::create(port_).map([this](Loopback made) { loopback_ = std::move(made); });
  }

  Status start() override {
    return loopback_->start_write_and_read(
        host_.entry(0, word_bytes), {keys_.remote.address, word_bytes, keys_.remote.keys.front()});
  }

  Result<bool> is_complete() override { return loopback_->is_complete(); }

  const Port& port_;
  // In this order, the queue pair is destroyed before the memory that it uses.
  std::shared_ptr<void> word_;
  DeviceMemory keys_;
  PinnedBuffer host_;
  std::optional<Loopback> loopback_;
};

Status flush_within(GpuFlusher& flusher, std::chrono::milliseconds time) {
  const std::uint64_t ticket = flusher.request();
  const Result<bool> flushed = poll_until(time, [&] { return flusher.poll(ticket); });
  RAILIO_TRY(flushed);
  if (*flushed) return {};
  return fail(ErrorCode::device, "cannot flush writes to the GPU: a loopback READ does not end");
}

}  // namespace

Rail::Rail(Port port) : port_(std::move(port)) {}
Rail::~Rail() = default;

Status Rail::recover_flushers() {
  for (const auto& flusher : flushers_) {
    if (auto* own = static_cast<SerialFlusher*>(flusher.load())) RAILIO_TRY(own->recover());
  }
  return {};
}

// A port that is down cannot loop back. A sleep then replaces the flush: it is far longer than a
// posted write takes to cross PCIe.
void Rail::flush_all() noexcept {
  const auto is_flushed = [this](const auto& flusher) {
    try {
      return flusher == nullptr ||
             flush_within(*flusher, std::chrono::milliseconds(port_.attributes() ? 200 : 1));
    } catch (const std::bad_alloc&) {
      return false;
    }
  };
  if (!std::ranges::all_of(flushers_, is_flushed))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Status Rail::prepare_flush(const Memory::Gpu& gpu) {
  return flush_trials_.once(gpu.number, [&] { return make_flusher(gpu); });
}

Status Rail::make_flusher(const Memory::Gpu& gpu) {
  const std::optional<bool> forced = *port_.device->options().gpu_flush;
  RAILIO_TRY_GET(needed, forced ? Result<GpuFlush>(*forced ? GpuFlush::nic_read : GpuFlush::none)
                                : gpu.runtime->flush_needed(gpu.device));
  if (needed == GpuFlush::none) return {};
  auto made = needed == GpuFlush::nic_read ? LoopbackFlusher::create(port_, gpu_access_, gpu)
                                           : std::make_unique<RuntimeFlusher>(gpu);
  // Flushes once now, so that a broken flush fails the registration, and not every transfer after
  // it.
  const Status works =
      made.and_then([](const auto& flusher) { return flush_within(*flusher, loopback_timeout); });
  if (!works) {
    return fail(ErrorCode::unsupported, "{}; if this GPU needs no flush, set gpu_flush to false",
                works.error().message);
  }
  owned_[gpu.number] = std::move(*made);
  flushers_[gpu.number] = owned_[gpu.number].get();
  return {};
}

}  // namespace railio::rdma
