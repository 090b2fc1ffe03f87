#include "engine/channel/channel_driver.h"

namespace railio::detail {
namespace {

/// Comes before each piece on a stream.
struct PieceHeader {
  std::uint32_t bytes = 0;
  std::uint32_t credit = 0;
  /// The bytes that its sender has taken from the stream. It wraps.
  std::uint32_t acked = 0;
  std::uint8_t skips = 0;
  /// The piece only acknowledges bytes, and is not itself acknowledged.
  std::uint8_t is_pure_ack = 0;
  std::uint16_t unused = 0;
};
static_assert(sizeof(PieceHeader) == 16 && std::has_unique_object_representations_v<PieceHeader>);

/// Credit for the other direction waits behind no more than this.
constexpr std::uint64_t max_piece_bytes = 512 << 10;
constexpr int calls_in_a_round = 4;

/// Pieces go from one ring to the socket, and from the socket to their place in the other.
/// A socket takes bytes even when the path is dead, so each end acknowledges what it has received.
class StreamChannelDriver final : public ChannelDriver {
 public:
  StreamChannelDriver(std::unique_ptr<StreamLane> lane, Relay relay, ChannelDriverSetting setting)
      : ChannelDriver(std::move(setting)),
        relay_(std::move(relay)),
        rate_(setting_.limits),
        lane_(std::move(lane)) {}

  Lane& lane() override { return *lane_; }

  Result<Activity> progress(TimePoint now) override {
    const std::uint32_t received_before = received_;
    const std::uint32_t written_before = written_;
    RAILIO_TRY(receive(now));
    RAILIO_TRY(send(now));
    const bool heard = received_ != received_before;
    rate_.observe(now, awaits_ack_, heard);
    setting_.report.stalled = rate_.is_stalled(now, 0);
    if (setting_.report.stalled) return stall_error(rate_.silence(now));
    if (heard || written_ != written_before) return Activity::worked;
    const bool may_sleep = is_sending() || (relay_.await_bytes() && relay_.await_release());
    return may_sleep ? Activity::idle : Activity::waiting;
  }

  TimePoint due() const override {
    return std::min(rate_.due(0), is_sending() ? never : std::min(relay_.due(), ack_due_));
  }

 private:
  bool is_sending() const { return !header_out_.empty() || !bytes_out_.empty(); }

  Status send(TimePoint now) {
    for (int i = 0; i < calls_in_a_round && (is_sending() || start_piece(now)); ++i) {
      const std::array parts = {iovec{header_out_.data(), header_out_.size()},
                                iovec{bytes_out_.data(), bytes_out_.size()}};
      RAILIO_TRY_GET(sent, lane_->send(parts));
      if (sent == 0) break;
      written_ += static_cast<std::uint32_t>(sent);
      bytes_out_ = bytes_out_.subspan(sent - consume(header_out_, sent));
    }
    return {};
  }

  bool start_piece(TimePoint now) {
    const Relay::Piece piece = relay_.next_piece(max_piece_bytes);
    const bool has_update = relay_.owes_credit(now) || piece.bytes > 0;
    if (!has_update && now < ack_due_) return false;
    if (has_update) {
      credit_ = relay_.give_credit();
      awaits_ack_ = true;
      update_end_ = written_ + static_cast<std::uint32_t>(sizeof(PieceHeader)) + piece.bytes;
    }
    outgoing_ = {piece.bytes, credit_, received_, piece.skips, !has_update};
    header_out_ = std::as_writable_bytes(std::span(&outgoing_, 1));
    bytes_out_ = {relay_.source_of(piece), piece.bytes};
    relay_.sent(piece);
    ack_due_ = never;
    count(setting_.counters.bytes, piece.bytes);
    return true;
  }

  // The rest of a piece and the next header come in one call.
  Status receive(TimePoint now) {
    for (int i = 0; i < calls_in_a_round; ++i) {
      const std::array parts = {iovec{bytes_in_.data(), bytes_in_.size()},
                                iovec{header_in_.data(), header_in_.size()}};
      RAILIO_TRY_GET(got, lane_->receive(parts));
      if (got == 0) break;
      received_ += static_cast<std::uint32_t>(got);
      const std::size_t placed = consume(bytes_in_, got);
      if (placed > 0) {
        relay_.arrive(static_cast<std::uint32_t>(placed), skips_ && bytes_in_.empty());
        setting_.report.moved_bytes = true;
        schedule_ack(now);
      }
      consume(header_in_, got - placed);
      if (header_in_.empty()) RAILIO_TRY(checked(take_header(now)));
    }
    return {};
  }

  Status take_header(TimePoint now) {
    header_in_ = std::as_writable_bytes(std::span(&incoming_, 1));
    RAILIO_TRY(relay_.take_credit(incoming_.credit));
    // Far less than half the count's range can be in flight.
    if (static_cast<std::int32_t>(incoming_.acked - update_end_) >= 0) awaits_ack_ = false;
    if (incoming_.is_pure_ack == 0) schedule_ack(now);
    skips_ = incoming_.skips != 0;
    return relay_.admit(incoming_.bytes, skips_).map([this](auto place) { bytes_in_ = place; });
  }

  // Well within the peer's stall timeout, which may be shorter than ours.
  void schedule_ack(TimePoint now) {
    ack_due_ = std::min(ack_due_, now + std::chrono::milliseconds(20));
  }

  /// Takes up to `count` bytes off the front, and says how many.
  static std::size_t consume(std::span<std::byte>& bytes, std::size_t count) {
    count = std::min(count, bytes.size());
    bytes = bytes.subspan(count);
    return count;
  }

  Relay relay_;
  RateEstimator rate_;
  const std::unique_ptr<StreamLane> lane_;

  PieceHeader outgoing_;
  std::span<std::byte> header_out_;
  std::span<std::byte> bytes_out_;
  std::uint32_t credit_ = 0;
  std::uint32_t written_ = 0;
  /// Where the last piece with data or credit ends in the stream.
  std::uint32_t update_end_ = 0;
  bool awaits_ack_ = false;

  PieceHeader incoming_;
  std::span<std::byte> header_in_ = std::as_writable_bytes(std::span(&incoming_, 1));
  std::span<std::byte> bytes_in_;
  bool skips_ = false;
  std::uint32_t received_ = 0;
  TimePoint ack_due_ = never;
};

}  // namespace

std::unique_ptr<ChannelDriver> make_stream_driver(std::unique_ptr<StreamLane> lane, Relay relay,
                                                  ChannelDriverSetting setting) {
  return std::make_unique<StreamChannelDriver>(std::move(lane), std::move(relay),
                                               std::move(setting));
}

}  // namespace railio::detail
