#pragma once

#include "engine/channel/channel_driver.h"
#include "engine/transport/lane_end.h"

namespace railio::detail {

class ChannelState;

/// One end of one generation of a channel's lane.
///
/// Each end connects the lane, and tells the other where its ring is and how much has arrived. It
/// does so only once its last link is destroyed, so no old write can arrive after that count.
class ChannelLink final : public std::enable_shared_from_this<ChannelLink> {
 public:
  struct Spec {
    std::uint32_t generation = 0;
    const Transport* transport = nullptr;
    /// As seen from this end.
    Route route;
    /// The rings are to lie in the lane's memory.
    bool shared = false;
  };

  ChannelLink(const LaneContext& context, std::shared_ptr<ChannelState> channel, Spec spec,
              bool dials)
      : context_(context), channel_(std::move(channel)), spec_(spec), dials_(dials) {}

  const Spec& spec() const { return spec_; }
  Rail& rail() const { return spec_.transport->rails[spec_.route.rail]; }
  bool has_run() const { return end_->has_run(); }
  // Once it has closed.
  const std::optional<Error>& failure() const { return failure_; }
  const ChannelDriverReport& report() const { return report_; }
  bool was_closed_by_peer() const { return closed_by_peer_; }

  // The dialler calls the first of these, and the listener the second.
  void dial(PeerContext& peer);
  void accept(Bytes address, std::unique_ptr<StreamLane> connection);

  void on(const control::LinkOpened& answer) { end_->answered(std::nullopt, answer.address); }
  void on(const control::RingToken& token);
  void on(const control::LinkClosed& closed);
  /// The channel is told once the lane is destroyed, and never from within this call.
  void close(std::optional<Error> failure);
  void wake() { end_->wake(); }

 private:
  /// False if the link has failed.
  bool prepare();
  void connected();
  void send_token();
  void start_if_ready();
  Result<Relay> check(const control::RingToken& token) const;
  std::unique_ptr<ChannelDriver> make_driver(Relay relay);
  void closed(std::optional<Error> failure);

  const LaneContext& context_;
  const std::shared_ptr<ChannelState> channel_;
  const Spec spec_;
  const bool dials_;

  bool is_connected_ = false;
  std::optional<control::RingToken> peers_token_;
  bool closing_ = false;
  bool closed_by_peer_ = false;
  std::optional<Error> failure_;
  ChannelDriverReport report_;
  RingPair rings_;
  std::shared_ptr<LaneEnd> end_;
};

}  // namespace railio::detail
