// The stand-in's streams, events, kernels and graph captures.
#include <cstring>
#include <future>

#include "backends/gpu/hip_abi.h"
#include "backends/gpu/vendor.h"
#include "tests/backends/gpu/library.h"

namespace railio::test::library {
namespace {

using gpu::Calls;

constexpr int no_binary_for_gpu = 209;
constexpr int capture_invalidated = 901;
constexpr int captured_event = 907;

int& capture_mode() {
  thread_local int mode = 0;
  return mode;
}

int stream_create(void** handle, unsigned flags, int priority) {
  const Locked m;
  if (flags != Calls::stream_non_blocking) m->violations.emplace_back("a blocking stream was made");
  *handle = m->add_stream(m->device(), priority);
  ++m->counts.objects;
  return 0;
}

int stream_destroy(void* handle) {
  const Locked m;
  const auto stream = m->stream(handle);
  while (Machine::advance(*stream)) {
  }
  // HIP waits here for the stream's work.
  if (!stream->work.empty()) m->violations.emplace_back("a stream was destroyed while it waited");
  m->counts.objects -= m->streams.erase(handle);
  return 0;
}

int stream_synchronize(void* handle) {
  Locked m;
  const auto stream = m->stream(handle);
  spoil_captures_unless(m.machine, is_relaxed() && handle != nullptr);
  if (stream->has_kernels && !stream->work.empty()) m->kernels_held = false;
  while (Machine::advance(*stream) || stream->host_functions > 0) {
    m.guard.unlock();
    std::this_thread::yield();
    m.guard.lock();
  }
  if (!stream->work.empty())
    m->violations.emplace_back("a thread was parked on the application's work");
  return 0;
}

int stream_wait_event(void* handle, void* event, unsigned /*flags*/) {
  const Locked m;
  if (!m->events.contains(event)) return invalid_value;
  const auto stream = m->stream(handle);
  ++m->counts.event_waits;
  if (m->traits.vendor == "hip" && stream->priority <= 0) {
    m->violations.emplace_back("a wait shares a hardware queue with the model's streams");
  }
  stream->work.emplace_back([awaited = *m->events.at(event)] {
    while (!*awaited.fired && Machine::advance(*awaited.stream)) {
    }
    return *awaited.fired;
  });
  return 0;
}

int event_create(void** handle, unsigned /*flags*/) {
  const Locked m;
  auto event = std::make_unique<Machine::Event>();
  event->device = m->device();
  *handle = event.get();
  m->events[*handle] = std::move(event);
  ++m->counts.objects;
  return 0;
}

int event_destroy(void* handle) {
  const Locked m;
  m->counts.objects -= m->events.erase(handle);
  return 0;
}

int event_record(void* handle, void* stream) {
  const Locked m;
  Machine::Event& event = *m->events.at(handle);
  const auto on = m->stream(stream);
  if (!on || on->device != event.device) return invalid_value;
  event.stream = on;
  event.fired = std::make_shared<bool>(false);
  event.stream->work.emplace_back([fired = event.fired] { return *fired = true; });
  return 0;
}

int event_query(void* handle) {
  const Locked m;
  if (!m->events.contains(handle)) return invalid_value;
  const Machine::Event& event = *m->events.at(handle);
  spoil_captures_unless(m.machine, is_relaxed());
  const int version = m->traits.vendor == "hip" ? m->traits.hip_version : 0;
  if (version >= gpu::hip::version(7, 0) && version < gpu::hip::version(7, 3)) {
    if (event.stream && event.stream->capture != Machine::Capture::none) {
      event.stream->capture = Machine::Capture::spoiled;
      return captured_event;
    }
    if (m->refused_queries > 0 && m->refused_queries-- > 0) return gpu::hip::capture_unsupported;
  }
  // Fewer steps than a copy takes, so that none has ended when it is first asked about.
  while (!*event.fired && Machine::advance(*event.stream) && !event.stream->has_kernels) {
  }
  return *event.fired ? 0 : Calls::not_ready;
}

/// What the stand-in's own compiler makes is empty.
int module_load(void** handle, const void* code) {
  const Locked m;
  if (*static_cast<const char*>(code) != '\0' && !m->traits.loads_embedded_code) {
    return no_binary_for_gpu;
  }
  *handle = &m.machine;
  ++m->counts.objects;
  ++m->counts.modules_loaded;
  return 0;
}

int module_function(void** function, void* /*module*/, const char* name) {
  *function = const_cast<CpuKernel*>(find_kernel(name));
  return *function != nullptr ? 0 : invalid_value;
}

int launch(void* function, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned threads,
           unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, void* handle, void** arguments,
           void** /*extra*/) {
  const Locked m;
  if (m->failing_launches > 0) {
    --m->failing_launches;
    return launch_failed;
  }
  const CpuKernel& kernel = *static_cast<CpuKernel*>(function);
  const auto stream = m->stream(handle);
  if (stream->device != m->device() || threads != kernel.threads || blocks == 0)
    return invalid_value;
  if (stream->capture != Machine::Capture::none) return 0;
  if (kernel.name == gpu::copy_kernel_name) {
    ++m->counts.launches;
    m->counts.most_blocks = std::max(m->counts.most_blocks, blocks);
    // The greatest that current devices have.
    if (stream->priority > (m->traits.vendor == "hip" ? -1 : -5)) {
      m->violations.emplace_back("a copy would queue behind the application's urgent kernels");
    }
  }
  stream->has_kernels = true;
  stream->work.push_back(kernel.prepare(m.machine, blocks, arguments));
  return 0;
}

int launch_host_function(void* handle, void (*function)(void*), void* argument) {
  const Locked m;
  Machine::Stream& stream = *m->stream(handle);
  ++stream.host_functions;
  stream.work.emplace_back(
      [&stream, function, argument, call = std::shared_future<void>()]() mutable {
        if (!call.valid()) call = std::async(std::launch::async, function, argument);
        if (call.wait_for(Seconds(0)) != std::future_status::ready) return false;
        --stream.host_functions;
        return true;
      });
  return 0;
}

int begin_capture(void* stream, int /*mode*/) {
  Locked()->stream(stream)->capture = Machine::Capture::active;
  return 0;
}

int end_capture(void* stream, void** graph) {
  *graph = stream;
  const Locked m;
  const auto was = std::exchange(m->stream(stream)->capture, Machine::Capture::none);
  return was == Machine::Capture::active ? 0 : capture_invalidated;
}

}  // namespace

void spoil_captures_unless(Machine& machine, bool is_safe) {
  if (is_safe) return;
  for (const auto& [handle, stream] : machine.streams) {
    if (stream->capture == Machine::Capture::active) stream->capture = Machine::Capture::spoiled;
  }
}

bool is_relaxed() { return capture_mode() == Calls::capture_mode_relaxed; }

int copy_async(void* to, const void* from, std::size_t size, void* stream) {
  const Locked m;
  const auto on = m->stream(stream);
  ++m->counts.plain_copies;
  on->work.emplace_back([to = m->reach(to), from = m->reach(from), size] {
    std::memcpy(to, from, size);
    return true;
  });
  return 0;
}

void add_streams(Table& t) {
  add(t, {"cuStreamCreateWithPriority", "hipStreamCreateWithPriority"}, stream_create);
  add(t, {"cuStreamDestroy_v2", "hipStreamDestroy"}, stream_destroy);
  add(t, {"cuStreamSynchronize", "hipStreamSynchronize"}, stream_synchronize);
  add(t, {"cuStreamWaitEvent", "hipStreamWaitEvent"}, stream_wait_event);
  add(t, {"cuEventCreate", "hipEventCreateWithFlags"}, event_create);
  add(t, {"cuEventDestroy_v2", "hipEventDestroy"}, event_destroy);
  add(t, {"cuEventRecord", "hipEventRecord"}, event_record);
  add(t, {"cuEventQuery", "hipEventQuery"}, event_query);
  add(t, {"cuModuleLoadData", "hipModuleLoadData"}, module_load);
  add(t, {"cuModuleUnload", "hipModuleUnload"}, [](void*) {
    --Locked()->counts.objects;
    return 0;
  });
  add(t, {"cuModuleGetFunction", "hipModuleGetFunction"}, module_function);
  add(t, {"cuLaunchKernel", "hipModuleLaunchKernel"}, launch);
  add(t, {"cuLaunchHostFunc", "hipLaunchHostFunc"}, launch_host_function);
  add(t, {"cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode"},
      [](int* mode) { return give(mode, std::exchange(capture_mode(), *mode)); });
  add(t, {"cuStreamIsCapturing", "hipStreamIsCapturing"}, [](void* handle, int* status) {
    const auto stream = Locked()->stream(handle);
    return stream ? give(status, static_cast<int>(stream->capture)) : invalid_value;
  });
  add(t, {"cuStreamBeginCapture_v2", "hipStreamBeginCapture"}, begin_capture);
  add(t, {"cuStreamEndCapture", "hipStreamEndCapture"}, end_capture);
  add(t, {"cuGraphDestroy", "hipGraphDestroy"}, [](void*) { return 0; });
}

}  // namespace railio::test::library
