#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>

#include "backends/gpu/device_objects.h"
#include "tests/support/bed.h"

namespace railio::test {

/// GPU work of the application's own, on one stream of the first GPU. It makes the same calls on
/// the stand-in and on a real GPU.
class Application {
 public:
  explicit Application(const Bed& bed);
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  ~Application();

  /// Its work so far, as the stream itself or as an event recorded on it.
  After work(After::Kind kind);
  /// Holds the stream up until the function that this returns is called.
  std::function<void()> block();
  /// As a kernel sees it, unlike Buffer::read(), whose copy may go round the GPU's caches. Its
  /// address and size are multiples of 4.
  Bytes read_by_kernel(const Buffer& buffer);

  /// In the strictest mode, in which a careless call on any thread spoils the capture.
  void begin_graph_capture();
  Status end_graph_capture();

  /// As PyTorch's expandable segments are: shareable parts, end to end. It outlives this.
  std::shared_ptr<void> allocate_virtual(std::size_t parts);
  static constexpr std::size_t part_bytes = 2 << 20;

 private:
  template <class... Arguments>
  Status call(const char* cuda_name, const char* hip_name, Arguments... arguments) const;

  const detail::Symbols library_;
  const gpu::DeviceObjects device_;
  std::deque<std::atomic<bool>> blocks_;
  std::vector<gpu::Object> objects_;
  void* reader_ = nullptr;
  /// Where the reader puts what it saw, by size.
  std::map<std::size_t, gpu::Object> seen_;
  gpu::Object stream_;
};

}  // namespace railio::test
