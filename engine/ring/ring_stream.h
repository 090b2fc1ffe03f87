#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/ring/ring_ends.h"
#include "railio/lane.h"

namespace railio::detail {

/// A byte stream through a credit ring in each direction.
class RingStream final : public StreamLane {
 public:
  /// The most that room() gives.
  static constexpr std::size_t piece_bytes = 64 << 10;

  /// The LaneSpec::shared_bytes that it needs.
  static std::size_t shared_bytes();

  /// `lane` is not connected yet.
  RingStream(std::unique_ptr<SharedLane> lane, bool initiator)
      : lane_(std::move(lane)), initiator_(initiator) {}

  Bytes address() const override { return lane_->address(); }
  int fd() const override { return lane_->fd(); }
  bool is_cheap_to_poll() const override { return true; }
  bool arm() override;
  Status connect(ByteView peer_address) override;

  Result<std::size_t> send(std::span<const iovec> from) override;
  Result<std::size_t> receive(std::span<const iovec> into) override;

  // In place of those two, for working in the rings themselves. The peer can change these bytes at
  // any time.
  /// Where the next bytes go. Empty if they have to wait.
  Result<std::span<std::byte>> room();
  /// Sends the first `bytes` of that.
  void commit(std::size_t bytes);
  /// The next bytes, or none. They stand until the next call.
  Result<ByteView> next();

 private:
  Status check_inbound(bool found_any) const;

  const std::unique_ptr<SharedLane> lane_;
  const bool initiator_;
  std::optional<Producer> producer_;
  std::optional<Consumer> consumer_;
  std::function<void()> wake_peer_;
  bool was_full_ = false;
  /// The record that next() gave last.
  std::optional<std::uint64_t> lent_;
  std::optional<Error> end_;
};

}  // namespace railio::detail
