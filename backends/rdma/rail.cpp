#include "backends/rdma/rail.h"

#include <thread>

#include "backends/rdma/diagnosis.h"
#include "backends/rdma/memory.h"
#include "backends/rdma/queue_pair.h"

namespace railio::rdma {
namespace {

/// Runs one flush at a time. All who ask while one runs share the next.
class SerialFlusher : public GpuFlusher {
 public:
  std::uint64_t request() override { return started_ + 1; }

  Result<bool> poll(std::uint64_t ticket) override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    while (finished_ < ticket && status_) {
      if (started_ == finished_) {
        ++started_;
        status_ = start();
        continue;
      }
      const Result<bool> ended = has_ended();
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

 private:
  virtual Status start() = 0;
  virtual Result<bool> has_ended() = 0;

  std::mutex mutex_;
  std::atomic<std::uint64_t> started_ = 0;
  std::uint64_t finished_ = 0;
  Status status_;
};

class RuntimeFlusher final : public SerialFlusher {
 public:
  explicit RuntimeFlusher(Memory::Gpu gpu) : gpu_(std::move(gpu)) {}

 private:
  Status start() override { return gpu_.runtime->flush_writes(gpu_.device); }
  Result<bool> has_ended() override { return true; }

  const Memory::Gpu gpu_;
};

/// Has the NIC write and then read a word of the GPU's memory, through a queue pair connected to
/// itself. That word is strictly ordered, so the write cannot pass the relaxed ones before it, and
/// the read cannot pass the write.
class LoopbackFlusher final : public SerialFlusher {
 public:
  static Result<std::unique_ptr<GpuFlusher>> create(const Port& port, const BackendContext& backend,
                                                    const Memory::Gpu& gpu) {
    auto word = gpu.runtime->allocate(gpu.device, word_bytes);
    RAILIO_TRY(word);
    const Memory memory{static_cast<std::byte*>(word->get()), word_bytes, Access::write, true, gpu};
    auto keys = register_on(*port.device, memory, backend.options, false);
    RAILIO_TRY(keys);
    auto host = PinnedBuffer::create(*port.device, word_bytes);
    RAILIO_TRY(host);
    auto pair = QueuePair::create(
        port, backend, {.initiates = true, .serves = true, .send_depth = 2, .receive_depth = 1});
    RAILIO_TRY(pair);
    RAILIO_TRY((*pair)->connect(QpAddress((*pair)->address())));
    return std::make_unique<LoopbackFlusher>(std::move(*word), std::move(*keys), std::move(*host),
                                             std::move(*pair));
  }

  LoopbackFlusher(std::shared_ptr<void> word, DeviceMemory keys, PinnedBuffer host,
                  std::unique_ptr<QueuePair> pair)
      : word_(std::move(word)),
        keys_(std::move(keys)),
        host_(std::move(host)),
        pair_(std::move(pair)) {}

 private:
  static constexpr std::size_t word_bytes = 8;

  Status start() override {
    ibv_sge entry = host_.entry(0, word_bytes);
    ibv_send_wr read{};
    read.sg_list = &entry;
    read.num_sge = 1;
    read.wr.rdma = {keys_.remote.address, keys_.remote.keys.front()};
    ibv_send_wr write = read;
    write.opcode = IBV_WR_RDMA_WRITE;
    write.next = &read;
    read.opcode = IBV_WR_RDMA_READ;
    read.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int code = pair_->post(&write, &refused); code != 0) {
      return fail(call_error("ibv_post_send", code));
    }
    return {};
  }

  Result<bool> has_ended() override {
    ibv_wc completion{};
    const int count = pair_->poll({&completion, 1});
    if (count < 0) return fail(ErrorCode::device, "ibv_poll_cq failed");
    if (count > 0 && completion.status != IBV_WC_SUCCESS) {
      return fail(completion_error(completion.status, completion.vendor_err));
    }
    return count > 0;
  }

  // Destroyed from the bottom up.
  std::shared_ptr<void> word_;
  DeviceMemory keys_;
  PinnedBuffer host_;
  std::unique_ptr<QueuePair> pair_;
};

/// So that a flush which cannot work fails the registration, and not every transfer after it.
Status try_out(GpuFlusher& flusher) {
  const std::uint64_t ticket = flusher.request();
  for (int polls = 0; polls < 50'000; ++polls) {
    const auto flushed = flusher.poll(ticket);
    RAILIO_TRY(flushed);
    if (*flushed) return {};
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return fail(ErrorCode::device, "cannot flush writes to the GPU: a loopback READ does not end");
}

}  // namespace

Status Rail::prepare_flush(const Memory::Gpu& gpu) {
  const std::lock_guard lock(mutex_);
  if (flusher(gpu.number) != nullptr) return {};
  const std::optional<bool> forced = *backend_.options.gpu_flush;
  const auto needed = forced ? Result<GpuFlush>(*forced ? GpuFlush::nic_read : GpuFlush::none)
                             : gpu.runtime->flush_needed(gpu.device);
  RAILIO_TRY(needed);
  if (*needed == GpuFlush::none) return {};
  auto made = *needed == GpuFlush::nic_read ? LoopbackFlusher::create(port_, backend_, gpu)
                                            : std::make_unique<RuntimeFlusher>(gpu);
  const Status works = made.and_then([](const auto& flusher) { return try_out(*flusher); });
  if (!works) {
    return fail(ErrorCode::unsupported, "{}; if this GPU needs no flush, set gpu_flush to false",
                works.error().message);
  }
  flushers_[gpu.number] = owned_.emplace_back(std::move(*made)).get();
  return {};
}

}  // namespace railio::rdma
