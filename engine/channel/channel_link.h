#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/channel/carriers.h"
#include "engine/core/switchboard.h"
#include "engine/runtime/timers.h"
#include "railio/backend.h"

namespace railio::detail {

class ChannelState;
class PeerState;
struct BackendSlot;

/// One end of one generation of a channel's lane. Guarded by the engine's lock.
///
/// Each end connects the lane, and tells the other where its ring is and how much has arrived. It
/// does so only once its last link is destroyed, so no old write can land after that count.
class ChannelLink final : public Observer, public std::enable_shared_from_this<ChannelLink> {
 public:
  struct Plan {
    std::uint32_t generation = 0;
    std::size_t backend = 0;
    /// As seen from this end.
    Route route;
    /// The rings are to lie in the lane's memory.
    bool shared = false;
  };

  ChannelLink(Core& core, std::shared_ptr<ChannelState> channel, Plan plan, bool dials);

  const Plan& plan() const { return plan_; }
  bool has_run() const { return has_run_; }
  bool is_running() const { return has_run_ && !closing_; }
  // Once it has closed.
  const std::optional<Error>& failure() const { return failure_; }
  const CarrierReport& report() const { return report_; }
  bool was_closed_by_peer() const { return closed_by_peer_; }

  // One of these starts it.
  void dial(PeerState& peer);
  void answer(Bytes address, std::unique_ptr<StreamLane> connection);

  void on(const control::LinkOpened& answer, ConnectionId side);
  void on(const control::RingToken& token);
  void on(const control::LinkClosed& closed);

  /// The channel hears of it once the lane is destroyed, and never from within this call.
  void close(std::optional<Error> failure);
  void wake();

  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

 private:
  /// `work` has the lane to itself, on a helper thread. `then` follows if all is still well.
  void run(std::function<Status()> work, void (ChannelLink::*then)());
  Status prepare();
  Status make_lane();
  void request();
  void connected();
  void send_token();
  void start_if_ready();
  Result<Relay> accept(const control::RingToken& token) const;
  std::unique_ptr<Carrier> make_carrier(Relay relay);
  void destroy_lane();

  Core& core_;
  const std::shared_ptr<ChannelState> channel_;
  const Plan plan_;
  const bool dials_;
  BackendSlot& backend_;
  LaneSpec spec_;
  const std::uint64_t id_;
  const unsigned worker_;

  ConnectionId side_ = 0;
  bool awaits_answer_ = false;
  bool is_connected_ = false;
  std::optional<control::RingToken> peers_token_;
  bool on_helper_ = false;
  bool has_run_ = false;
  bool closing_ = false;
  bool closed_by_peer_ = false;
  std::optional<Error> failure_;
  CarrierReport report_;

  RingPair rings_;
  /// Until a worker has it.
  std::unique_ptr<Lane> lane_;
};

}  // namespace railio::detail
