#include "engine/base/rail_keys.h"
#include "engine/channel/channel_driver.h"
#include "engine/transport/send_queue.h"

namespace railio::detail {
namespace {

/// What consumes one of the peer's receives: a write with immediate, or this struct as a SEND.
struct Signal {
  static constexpr unsigned skips_bit = Relay::credit_bits;
  static constexpr unsigned reaped_shift = skips_bit + 1;
  /// As many as the bits that are left can count.
  static constexpr std::uint32_t max_unreaped = (1U << (32 - reaped_shift)) - 1;

  /// Credit, Piece::skips, and the count of the peer's signals that have been reaped.
  std::uint32_t immediate = 0;
  std::uint32_t bytes = 0;
};

/// One for data, one reserved for returning receive credit, and one so that two ends do not answer
/// each other's credit for ever.
constexpr std::uint32_t min_signals = 3;
/// A write and its message, on a NIC that has no immediates.
constexpr std::uint32_t entries_for_a_piece = 2;

/// Receives are posted again as they are reaped, whatever the application holds. While the peer has
/// none free, messages gather in the ring, and then share one write.
class DirectChannelDriver final : public ChannelDriver {
 public:
  DirectChannelDriver(std::unique_ptr<DirectLane> lane, Relay relay, RailKeys peer_keys,
                      ChannelDriverSetting setting)
      : ChannelDriver(std::move(setting)),
        relay_(std::move(relay)),
        own_keys_(lane->ring_keys()->outbound),
        peer_keys_(std::move(peer_keys)),
        window_(std::min(lane->limits().messages, Signal::max_unreaped)),
        rate_(setting_.limits),
        queue_(std::move(lane), 0, entries_for_a_piece * Signal::max_unreaped) {}

  Lane& lane() override { return queue_.lane(); }

  Result<Activity> progress(TimePoint now) override {
    const Harvest& harvest = queue_.reap();
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(checked(take(message)));
    if (harvest.failure) return fail(*harvest.failure);
    const std::uint64_t moved = queue_.ledger().oldest_chunk().value_or(posted_bytes_);
    const std::uint64_t held = posted_bytes_ - moved_bytes_;
    const std::uint64_t just_moved = moved - std::exchange(moved_bytes_, moved);
    const bool completed = !harvest.completed.empty();
    const bool heard = completed || !harvest.messages.empty();
    if (heard) count(setting_.counters.completions, harvest.completed.size());
    if (just_moved > 0) {
      count(setting_.counters.bytes, just_moved);
      setting_.report.moved_bytes = true;
    }

    const std::uint32_t sent_before = sent_;
    RAILIO_TRY(post(now));
    rate_.observe(now, queue_.ledger().outstanding() > 0, completed, just_moved, held);
    setting_.report.stalled = rate_.is_stalled(now, posted_bytes_ - moved_bytes_);
    if (setting_.report.stalled) return stall_error(rate_.silence(now));
    if (heard || sent_ != sent_before) return Activity::worked;
    // With no room to post, only a completion or a signal can unblock this end.
    const bool may_sleep = !has_room() || (relay_.await_bytes() && relay_.await_release());
    return may_sleep ? Activity::idle : Activity::waiting;
  }

  TimePoint due() const override {
    return std::min(rate_.due(posted_bytes_ - moved_bytes_), has_room() ? relay_.due() : never);
  }

 private:
  enum class Support : std::uint8_t { unknown, present, absent };

  struct Write {
    GatherEntry local;
    GatherEntry remote;
    Signal signal;
    /// The bytes posted before this write. They serve as its chunk number in the ledger.
    std::uint64_t bytes_before = 0;
  };

  Status take(const LaneMessage& message) {
    Signal signal;
    if (message.size != sizeof signal)
      return protocol_error("a signal has an impossible length: {} bytes", message.size);
    std::memcpy(&signal, message.bytes.data(), sizeof signal);
    const std::uint32_t newly_reaped =
        ((signal.immediate >> Signal::reaped_shift) - peer_reaped_) & Signal::max_unreaped;
    if (newly_reaped > sent_ - peer_reaped_)
      return protocol_error("it reaped {} signals, of {} outstanding", newly_reaped,
                            sent_ - peer_reaped_);
    peer_reaped_ += newly_reaped;
    if (++reaped_ - reported_reaped_ > window_)
      return protocol_error("it sent over {} signals without credit", window_);
    RAILIO_TRY(relay_.take_credit(signal.immediate & ((1U << Relay::credit_bits) - 1)));
    if (signal.bytes == 0) return {};
    const bool skips = ((signal.immediate >> Signal::skips_bit) & 1U) != 0;
    RAILIO_TRY(relay_.admit(signal.bytes, skips));
    relay_.arrive(signal.bytes, skips);
    setting_.report.moved_bytes = true;
    return {};
  }

  /// Keeps the peer's last receive for a signal that returns receive credit.
  bool has_room() const {
    return sent_ - peer_reaped_ < window_ - 1 &&
           queue_.ledger().free_entries() >= entries_for_a_piece;
  }

  Status post(TimePoint now) {
    for (Write& write : writes_) {
      if (!has_room() || !prepare_write(write)) break;
      add(write);
      if (immediates_ != Support::unknown) continue;
      // No attribute tells whether a NIC has immediates, so the first write goes alone.
      const std::uint32_t outstanding = queue_.ledger().outstanding();
      const Status posted = flush();
      const bool refused = queue_.ledger().outstanding() < outstanding;
      immediates_ = refused ? Support::absent : Support::present;
      if (refused) {
        add(write);
      } else {
        RAILIO_TRY(posted);
      }
    }
    const bool owes_receives = reaped_ - reported_reaped_ > window_ / 2 &&
                               sent_ - peer_reaped_ < window_ && queue_.ledger().free_entries() > 0;
    if ((relay_.owes_credit(now) && has_room()) || owes_receives)
      add_message(make_signal({}), posted_bytes_);
    return queue_.chain_length() > 0 ? flush() : Status();
  }

  /// Takes the next piece, as far as one key at each end reaches. False if there is none.
  bool prepare_write(Write& write) {
    // Several pieces to a window keep both ends busy, and a slow rail's silences short.
    Relay::Piece piece = relay_.next_piece(
        std::min<std::uint64_t>(rate_.window().bytes() / 2, queue_.limits().request_bytes));
    if (piece.bytes == 0) return false;
    write.local = entry_at(own_keys_, piece.offset, piece.bytes);
    write.remote = entry_at(peer_keys_, piece.offset, write.local.length);
    write.local.length = write.remote.length;
    if (write.local.length < piece.bytes) piece = {piece.offset, write.local.length, false};
    write.signal = make_signal(piece);
    write.bytes_before = std::exchange(posted_bytes_, posted_bytes_ + piece.bytes);
    relay_.sent(piece);
    return true;
  }

  void add(const Write& write) {
    const bool plain = immediates_ == Support::absent;
    WorkRequest& request =
        queue_.add(write.bytes_before,
                   plain ? WorkRequest::Kind::write : WorkRequest::Kind::write_with_immediate);
    request.remote_address = write.remote.address;
    request.remote_key = write.remote.key;
    request.local = {&write.local, 1};
    request.operand = write.signal.immediate;
    if (plain) add_message(write.signal, write.bytes_before);
  }

  void add_message(Signal signal, std::uint64_t before) {
    queue_.add_bare_message(before, std::as_bytes(std::span(&signal, 1)));
  }

  Signal make_signal(Relay::Piece piece) {
    ++sent_;
    reported_reaped_ = reaped_;
    return {relay_.give_credit() | (piece.skips ? 1U << Signal::skips_bit : 0) |
                reaped_ << Signal::reaped_shift,
            piece.bytes};
  }

  Status flush() {
    count(setting_.counters.work_requests, queue_.chain_length());
    count(setting_.counters.doorbells);
    return queue_.post();
  }

  Relay relay_;
  const RailKeys own_keys_;
  const RailKeys peer_keys_;
  const std::uint32_t window_;
  RateEstimator rate_;
  SendQueue queue_;
  Support immediates_ = Support::unknown;

  std::array<Write, Signal::max_unreaped - 1> writes_;
  std::uint64_t posted_bytes_ = 0;
  std::uint64_t moved_bytes_ = 0;

  // Counts of signals, which wrap: ours, and then the peer's.
  std::uint32_t sent_ = 0;
  std::uint32_t peer_reaped_ = 0;
  std::uint32_t reaped_ = 0;
  std::uint32_t reported_reaped_ = 0;
};

}  // namespace

Status check_for_rings(const DirectLane& lane) {
  if (!lane.ring_keys()) return fail(ErrorCode::unsupported, "this backend carries no channels");
  const DirectLimits limits = lane.limits();
  if (limits.messages < min_signals || limits.send_slots < entries_for_a_piece) {
    return fail(ErrorCode::unsupported,
                "a channel needs {} receives at each end; raise completion_queue_depth",
                min_signals);
  }
  return {};
}

std::unique_ptr<ChannelDriver> make_direct_driver(std::unique_ptr<DirectLane> lane, Relay relay,
                                                  RailKeys peer_keys,
                                                  ChannelDriverSetting setting) {
  return std::make_unique<DirectChannelDriver>(std::move(lane), std::move(relay),
                                               std::move(peer_keys), std::move(setting));
}

}  // namespace railio::detail
