#include "tests/backends/gpu/application.h"

#include <thread>

#include "backends/gpu/runtimes.h"
#include "tests/backends/gpu/machine.h"
#include "tests/backends/gpu/test_kernels.h"

namespace railio::test {
namespace {

/// CUmemAllocationProp and hipMemAllocationProp.
struct PartProperties {
  int pinned = 1;
  int handle_type = gpu::Calls::handle_type_fd;
  int location_type = 1;
  int device = 0;
  void* unused = nullptr;
  std::uint8_t compression = 0;
  std::uint8_t for_rdma = 1;
  std::array<std::uint8_t, 6> reserved{};
};

detail::Symbols library_of(const Bed& bed) {
  if (bed.stand_in()) return stand_in_symbol;
  return must(bed.gpu()->name() == "hip" ? gpu::load_hip() : gpu::load_cuda());
}

}  // namespace

Application::Application(const Bed& bed)
    : library_(library_of(bed)),
      device_(bed.stand_in() ? bed.stand_in()->vendor() : must(gpu::load_any_vendor()), 0) {
  const auto scope = device_.enter();
  stream_ = must(device_.stream(0));
}

Application::~Application() {
  for (std::atomic<bool>& released : blocks_) released = true;
  const auto scope = device_.enter();
  device_.calls().stream_synchronize(stream_.get());
}

template <class... Arguments>
Status Application::call(const char* cuda_name, const char* hip_name,
                         Arguments... arguments) const {
  const char* const name = device_.vendor().name() == "hip" ? hip_name : cuda_name;
  detail::Binder bind(library_);
  int (*function)(Arguments...) = bind.require(name);
  RAILIO_TRY(bind.check("the GPU runtime"));
  // With no DeviceScope, which would relax the thread's mode of capture.
  gpu::Vendor& vendor = device_.vendor();
  const int previous = must(vendor.enter(0));
  const int code = function(arguments...);
  vendor.leave(previous);
  return vendor.check(code, name);
}

After Application::work(After::Kind kind) {
  if (kind == After::Kind::stream) return After::stream(stream_.get());
  const auto scope = device_.enter();
  void* const event = objects_.emplace_back(must(device_.event())).get();
  REQUIRE(device_.calls().event_record(event, stream_.get()) == 0);
  return After::event(event);
}

std::function<void()> Application::block() {
  std::atomic<bool>& released = blocks_.emplace_back(false);
  const auto wait = [](void* flag) {
    while (!*static_cast<std::atomic<bool>*>(flag)) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  };
  must(call("cuLaunchHostFunc", "hipLaunchHostFunc", stream_.get(), +wait,
            static_cast<void*>(&released)));
  return [&released] { released = true; };
}

Bytes Application::read_by_kernel(const Buffer& buffer) {
  const auto scope = device_.enter();
  // Loading code or pinning memory may empty the caches, so only the first read does that.
  if (reader_ == nullptr) {
    const gpu::Object module = objects_.emplace_back(must(device_.module(gpu::test_kernel_code())));
    reader_ = must(device_.function(module, "read_words"));
  }
  gpu::Object& seen = seen_[buffer.size()];
  if (!seen) seen = must(device_.pinned_memory(buffer.size()));
  must(gpu::launch(device_, reader_, 64, 256, stream_.get(), buffer.data(), seen.get(),
                   static_cast<unsigned>(buffer.size() / 4)));
  REQUIRE(device_.calls().stream_synchronize(stream_.get()) == 0);
  const auto* bytes = static_cast<const std::byte*>(seen.get());
  return {bytes, bytes + buffer.size()};
}

void Application::begin_graph_capture() {
  must(call("cuStreamBeginCapture_v2", "hipStreamBeginCapture", stream_.get(), 0));
}

Status Application::end_graph_capture() {
  void* graph = nullptr;
  RAILIO_TRY(call("cuStreamEndCapture", "hipStreamEndCapture", stream_.get(), &graph));
  return call("cuGraphDestroy", "hipGraphDestroy", graph);
}

std::shared_ptr<void> Application::allocate_virtual(std::size_t parts) {
  const auto scope = device_.enter();
  const gpu::Calls& calls = device_.calls();
  void* start = nullptr;
  REQUIRE(calls.reserve_addresses(&start, parts * part_bytes, 0, nullptr, 0) == 0);
  const auto part_at = [start](std::size_t i) {
    return static_cast<char*>(start) + i * part_bytes;
  };
  for (std::size_t i = 0; i < parts; ++i) {
    const PartProperties properties;
    void* part = nullptr;
    must(call("cuMemCreate", "hipMemCreate", &part, part_bytes, &properties, 0ULL));
    REQUIRE(calls.map(part_at(i), part_bytes, 0, part, 0) == 0);
    calls.release_part(part);
  }
  const gpu::Calls::AccessRule rule;
  REQUIRE(calls.set_access(start, parts * part_bytes, &rule, 1) == 0);
  return {start, [device = device_, parts, part_at](void* memory) {
            const auto again = device.enter();
            for (std::size_t i = 0; i < parts; ++i) device.calls().unmap(part_at(i), part_bytes);
            device.calls().free_addresses(memory, parts * part_bytes);
          }};
}

}  // namespace railio::test
