#pragma once

#include "engine/routing/lane_table.h"
#include "engine/transport/message_stream.h"

namespace railio::detail {

/// One end of the lanes that can carry a conversation's control connection when no IP address of
/// the peer works. Opening a lane takes that connection, so the dialler keeps some standing by.
/// They reach no region, and so take no part in fences.
class ControlLanes {
 public:
  ControlLanes(const LaneContext& context, PeerContext& peer) : context_(context), peer_(peer) {}

  // At the dialler.

  /// After `data` has changed: has two stand by, on working pairs of rails that share no port.
  void keep_standby(const LaneTable& data);
  bool has_standby() const;
  /// Each is for one attempt at a connection.
  std::vector<control::MakeStream> take_standbys();
  void on(const control::ControlLaneOpened& answer);

  // At the listener.
  void on(const control::OpenControlLane& request);

  void on(const control::ControlLaneClosed& closed);
  /// For the end of the conversation.
  void close_all();

 private:
  struct Entry {
    const Transport* transport = nullptr;
    Route route;
    std::shared_ptr<LaneEnd> end{};
    std::shared_ptr<MessageStream> stream = std::make_shared<MessageStream>();
    bool is_in_use = false;
    bool is_closing = false;

    bool stands_by() const { return end->has_run() && !is_in_use && !is_closing; }
  };

  LaneEnd& add(std::uint64_t number, const Transport& transport, Route route);
  void open_beside(const OutboundLane& lane);
  void start(std::uint64_t number);
  static control::MakeStream use(Entry& entry);
  static void close(Entry& entry);
  void closed(std::uint64_t number, const std::optional<Error>& failure);

  const LaneContext& context_;
  Runtime& runtime_ = context_.runtime;
  PeerContext& peer_;
  /// Null at the listener.
  const LaneTable* data_ = nullptr;
  std::map<std::uint64_t, Entry> lanes_;
  std::uint64_t last_number_ = 0;
  LaneBackoff backoff_;
  TimerId timer_;
};

}  // namespace railio::detail
