#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <optional>
#include <thread>

#include "backends/gpu/device_objects.h"
#include "backends/gpu/runtimes.h"
#include "tests/support/bed.h"

namespace railio::test {

/// A stream as an application would have one, on the stand-in or on a real GPU.
class ApplicationStream {
 public:
  explicit ApplicationStream(const Bed& bed) {
    if (setting().gpu != "real") {
      handle_ = StandInGpu::make_stream();
      return;
    }
    const bool hip = bed.gpu()->name() == "hip";
    const detail::Symbols library = must(hip ? gpu::load_hip() : gpu::load_cuda());
    detail::Binder bind(library);
    bind(launch_host_function_, hip ? "hipLaunchHostFunc" : "cuLaunchHostFunc");
    must(bind.check("the GPU runtime"));
    const auto scope =
        device_.emplace(must((hip ? gpu::make_hip : gpu::make_cuda)(library, {})), 0).enter();
    handle_ = objects_.emplace_back(must(device_->stream(false))).get();
  }
  ApplicationStream(const ApplicationStream&) = delete;
  ApplicationStream& operator=(const ApplicationStream&) = delete;
  ~ApplicationStream() {
    for (std::atomic<bool>& released : blocks_) released = true;
    if (!device_) return;
    const auto scope = device_->enter();
    device_->calls().stream_synchronize(handle_);
  }

  /// Its work so far, as the stream itself or as an event recorded on it.
  After work(After::Kind kind) {
    if (kind == After::Kind::stream) return After::stream(handle_);
    if (!device_) return After::event(StandInGpu::record_event(handle_));
    const auto scope = device_->enter();
    void* const event = objects_.emplace_back(must(device_->event())).get();
    REQUIRE(device_->calls().event_record(event, handle_) == 0);
    return After::event(event);
  }

  /// Holds it up until the function that this returns is called.
  std::function<void()> block() {
    if (!device_) return StandInGpu::block(handle_);
    std::atomic<bool>& released = blocks_.emplace_back(false);
    const auto wait = [](void* flag) {
      while (!*static_cast<std::atomic<bool>*>(flag)) std::this_thread::yield();
    };
    const auto scope = device_->enter();
    REQUIRE(launch_host_function_(handle_, wait, &released) == 0);
    return [&released] { released = true; };
  }

 private:
  void* handle_ = nullptr;
  std::optional<gpu::DeviceObjects> device_;
  int (*launch_host_function_)(void* stream, void (*function)(void*), void* argument) = nullptr;
  std::deque<std::atomic<bool>> blocks_;
  std::vector<gpu::Object> objects_;
};

}  // namespace railio::test
