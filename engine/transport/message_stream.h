#pragma once

#include <deque>

#include "control/network.h"
#include "engine/base/mutex.h"
#include "engine/runtime/monitor.h"
#include "engine/transport/lane_driver.h"

namespace railio::detail {

/// A byte stream in the messages of a direct lane, for a control connection. A worker runs the
/// lane, and the control plane has the stream. It carries one connection, and ends with that.
class MessageStream : public std::enable_shared_from_this<MessageStream> {
 public:
  static Status check(const DirectLane& lane);

  /// `on_first_bytes` is for the listener, and is called under the engine's lock.
  std::unique_ptr<LaneDriver> make_driver(std::unique_ptr<DirectLane> lane, Task on_first_bytes);
  /// From here on the driver is polled, since a write cannot wake it.
  void start_use();
  std::unique_ptr<control::Stream> make_stream();

 private:
  class Driver;
  class Stream;

  Mutex mutex_;
  std::deque<std::byte> inbound_ RAILIO_GUARDED_BY(mutex_);
  std::deque<std::byte> outbound_ RAILIO_GUARDED_BY(mutex_);
  /// The bytes that have been read. It wraps.
  std::uint32_t consumed_ RAILIO_GUARDED_BY(mutex_) = 0;
  bool is_in_use_ RAILIO_GUARDED_BY(mutex_) = false;
  bool has_stream_ended_ RAILIO_GUARDED_BY(mutex_) = false;
  bool has_lane_ended_ RAILIO_GUARDED_BY(mutex_) = false;
};

}  // namespace railio::detail
