#include "tests/support/bed.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "backends/rdma/rdma_backend.h"
#include "engine/base/host_memory.h"
#include "engine/paths/mapped/mapping_context.h"

namespace railio::test {
namespace {

/// Aligned, since a region's place within its page goes on the wire, and so into a seeded run.
/// Off the heap for a real NIC, since a fork can tear the heap's records in a pinned huge page.
std::shared_ptr<void> host_pages(std::size_t size) {
  if (setting().bed == "rdma") return must(detail::allocate_pages(size));
  size = (size + 4095) / 4096 * 4096;
  constexpr std::align_val_t page{4096};
  return {operator new(size, page), [](void* memory) { operator delete(memory, page); }};
}

}  // namespace

Buffer::Buffer(std::size_t size, std::uint64_t seed, const std::shared_ptr<GpuRuntime>& gpu,
               int device, std::size_t lead)
    : Buffer(gpu ? must(gpu->allocate(device, lead + size)) : host_pages(lead + size), lead, size,
             seed, gpu, device) {}

Buffer::Buffer(std::shared_ptr<void> allocation, std::size_t lead, std::size_t size,
               std::uint64_t seed, std::shared_ptr<GpuRuntime> gpu, int device)
    : gpu_(std::move(gpu)),
      device_(device),
      size_(size),
      allocation_(std::move(allocation)),
      data_(static_cast<std::byte*>(allocation_.get()) + lead) {
  write(random_bytes(size, seed));
}

Buffer Buffer::in_file(std::size_t size, std::uint64_t seed, std::optional<bool> direct) {
  Buffer buffer;
  buffer.size_ = size;
  buffer.direct_ = direct;
  // On a disk, which /tmp often is not.
  std::string name = "/var/tmp/railio-XXXXXX";
  buffer.file_ =
      std::make_shared<detail::UniqueFd>([&] { return mkostemp(name.data(), O_CLOEXEC); });
  unlink(name.c_str());
  buffer.write(random_bytes(size, seed));
  return buffer;
}

Bytes Buffer::read() const {
  if (file_) {
    // One more, so that a file which has grown shows.
    Bytes bytes(size_ + 1);
    bytes.resize(static_cast<std::size_t>(pread(file_->get(), bytes.data(), bytes.size(), 0)));
    return bytes;
  }
  if (!gpu_) return {data_, data_ + size_};
  Bytes bytes(size_);
  must(gpu_->copy(device_, bytes.data(), data_, size_));
  return bytes;
}

void Buffer::write(ByteView bytes) const {
  if (file_) {
    if (pwrite(file_->get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes)) return;
    throw std::runtime_error("cannot write a file in /var/tmp");
  }
  if (gpu_) return must(gpu_->copy(device_, data_, bytes.data(), bytes.size()));
  std::memcpy(data_, bytes.data(), bytes.size());
}

Region Buffer::register_with(const IOEngine& engine, RegionOptions options) const {
  if (file_) {
    return must(
        engine.register_file(path(), {options.name, options.access, std::nullopt, options.leased,
                                      options.info, direct_, options.backends}));
  }
  if (!options.owner) options.owner = allocation_;
  if (shared_.bytes) return must(register_shared(engine, shared_, options));
  return must(engine.register_address(data(), size_, options));
}

Bed::Bed(std::string name, std::optional<StandInGpu::Traits> gpu)
    : name_(std::move(name)), backend_(name_.starts_with("sim:") ? "rdma" : name_) {
  if (!gpu && setting().gpu != "real") gpu = StandInGpu::Traits{setting().gpu};
  gpu_ = gpu ? stand_in_.emplace(*gpu).runtime() : must(load_gpu_runtime());
  if (!name_.starts_with("sim:")) return;
  const bool ordered = gpu && gpu->vendor == "cuda" && gpu->flush == GpuFlush::none;
  sim::Fabric& fabric = fabric_.emplace(
      1, sim::Fabric::GpuBus{StandInGpu::resolve, StandInGpu::dmabuf_start, StandInGpu::pin_dmabuf,
                             StandInGpu::is_cached, ordered});
  fabric.run_in_background();
  StandInGpu::on_flush([&fabric] { fabric.flush_gpu_writes(); });
}

Bed::~Bed() {
  const std::vector<std::string> none;
  if (fabric_) {
    CHECK(fabric_->violations() == expected_violations_);
    CHECK(fabric_->counts().objects() == 0);
  }
  if (stand_in_) {
    gpu_.reset();
    stand_in_->unload();
    CHECK(StandInGpu::violations() == none);
    CHECK(StandInGpu::counts().objects == 0);
  }
}

detail::Platform Bed::platform(const std::optional<std::vector<sim::Profile>>& nics) {
  detail::Platform platform = must(detail::system_platform());
  if (clock_) platform.clock = clock_;
  if (disk_) platform.disk_queue = [this] { return disk_->make_queue(); };
  if (stand_in_) platform.gpu_runtimes = [gpu = gpu_] { return std::vector{gpu}; };
  if (stand_in_ && !shares_process_)
    platform.in_process = std::make_shared<detail::InProcessRegistry>();
  if (name_ == "plugin") platform.backends.push_back(plugin_backend());
  if (fabric_) {
    const auto host =
        fabric_->add_host(nics.value_or(std::vector(2, sim::profile(name_.substr(4)))));
    *std::ranges::find(platform.backends, "rdma", &BackendFactory::name) =
        rdma::backend_factory([host] { return host; });
  }
  if (machine_) {
    platform.machine = [machine = *machine_] { return machine; };
    platform.nodes_of_pages = [nodes = host_nodes_](const void*, std::size_t) { return nodes; };
  }
  return platform;
}

Result<IOEngine> Bed::try_engine(Role role, Options options,
                                 const std::optional<std::vector<sim::Profile>>& nics) {
  const bool is_target = role == Role::target;
  if (!options.backends.given()) options.backends = std::vector{backend_};
  // The test's disk stands in for io_uring.
  if (disk_) options.io_uring = true;
  // Pinning takes long in the VM.
  if (!options.slots.given()) options.slots = 8;
  if (!options.packing.given() && setting().packing) options.packing = true;
  if (!options.min_mapped_bytes.given() && setting().allocated) options.min_mapped_bytes = 1;
  // A simulated NIC is a thread, which a busy machine keeps waiting for longer than a stall takes.
  if (fabric_ && !options.stall_timeout.given()) options.stall_timeout = Seconds(5);
  // Many tests provoke errors on purpose.
  if (!options.log_level.given()) options.log_level = LogLevel::off;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets these
  const char* names = std::getenv(is_target ? "RAILIO_TESTS_TARGET_NICS" : "RAILIO_TESTS_NICS");
  if (name_ == "rdma" && names != nullptr && !options.nics.given())
    must(options.set("nics", names));
  return create_engine(is_target ? "target" : "initiator", options, platform(nics));
}

Buffer Bed::buffer(std::size_t size, Kind kind) {
  if (kind == Kind::host) return {size, ++buffers_};
  if (kind == Kind::allocated) return {must(detail::SharedMemory::allocate(size)), ++buffers_};
  if (kind == Kind::file) return Buffer::in_file(size, ++buffers_, std::nullopt);
  if (kind == Kind::cached_file) return Buffer::in_file(size, ++buffers_, false);
  constexpr std::size_t lead = Buffer::usual_lead;
  if (kind == Kind::pinned) {
    return {must(gpu_->allocate_pinned(0, lead + size)), lead, size, ++buffers_, nullptr, 0};
  }
  if (kind == Kind::virtual_gpu) {
    // Small, so that a buffer has more of them than one message takes.
    constexpr std::size_t part = 8192;
    return {StandInGpu::allocate_virtual(0, (lead + size) / part + 2, part),
            part + lead,
            size,
            ++buffers_,
            gpu_,
            0};
  }
  return {size, ++buffers_, gpu_, kind == Kind::gpu ? 0 : must(gpu_->device_count()) - 1};
}

Pairing::Pairing(Bed& bed, const Shape& shape)
    : Pairing(bed, shape, bed.engine(Bed::Role::initiator, shape.initiator),
              bed.engine(Bed::Role::target, shape.target)) {}

Pairing::Pairing(Bed& bed, const Shape& shape, const IOEngine& from, const IOEngine& to)
    : initiator(from),
      target(to),
      peer(must(initiator.connect(target.endpoint(), patience))),
      session(set_up(bed, shape)) {}

Session Pairing::set_up(Bed& bed, const Shape& shape) {
  for (const auto& [local_kind, remote_kind] : shape.kinds) {
    const std::string name = fmt::format("kv.{}", local.size());
    local_model.push_back(local.emplace_back(bed.buffer(shape.bytes, local_kind)).read());
    remote_model.push_back(remote.emplace_back(bed.buffer(shape.bytes, remote_kind)).read());
    local_regions.push_back(local.back().register_with(initiator, {.name = "own." + name}));
    target_regions.push_back(remote.back().register_with(target, {.name = name}));
    remote_regions.push_back(must(peer.region(name)));
  }
  return must(initiator.session(local_regions, remote_regions));
}

void Pairing::model(bool read, std::size_t pair, std::uint64_t local_offset,
                    std::uint64_t remote_offset, std::uint64_t size) {
  std::byte* const near = local_model[pair].data() + local_offset;
  std::byte* const far = remote_model[pair].data() + remote_offset;
  std::memcpy(read ? near : far, read ? far : near, size);
}

std::string Pairing::difference() const {
  for (std::size_t pair = 0; pair < local.size(); ++pair) {
    const std::string near = compare(local[pair].read(), local_model[pair]);
    const std::string far = compare(remote[pair].read(), remote_model[pair]);
    if (near != "same" || far != "same")
      return fmt::format("pair {}: local {}, remote {}", pair, near, far);
  }
  return "same";
}

void check_both_ways(Pairing& p) {
  const std::uint64_t half = p.local[0].size() / 2;
  REQUIRE_OK(finish(p.session.write(0, 0, half)));
  p.model(false, 0, 0, 0, half);
  CHECK(p.difference() == "same");
  REQUIRE_OK(finish(p.session.read(half, half, half)));
  p.model(true, 0, half, half, half);
  CHECK(p.difference() == "same");
}

}  // namespace railio::test
