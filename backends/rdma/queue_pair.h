#pragma once

#include <array>
#include <memory>
#include <span>

#include "backends/rdma/port.h"

namespace railio::rdma {

/// One end of a connection, as the other end needs to know it. These bytes go on the wire.
struct QpAddress {
  std::uint8_t version = 1;
  /// An ibv_gid_type.
  std::uint8_t gid_type = 0;
  /// The port wants a global route header even inside its InfiniBand subnet.
  std::uint8_t needs_grh = 0;
  /// An ibv_mtu.
  std::uint8_t mtu = 0;
  std::uint16_t lid = 0;
  /// From the initiator, the READs that it would like to have outstanding; from the target, those
  /// that it has room for.
  std::uint16_t read_depth = 0;
  std::uint32_t qpn = 0;
  std::uint32_t psn = 0;
  std::uint32_t receive_depth = 0;
  std::uint32_t message_bytes = 0;
  IpAddress gid{};
  /// Where a probe may write.
  std::uint64_t scratch_address = 0;
  std::uint32_t scratch_key = 0;
  /// The initiator's label applies in both directions. With 0, the kernel chooses.
  std::uint32_t flow_label = 0;
  /// Enhanced connection establishment: the vendor's own options, such as selective repeat and
  /// congestion control. The initiator offers them, and the target returns those it accepts. 0 for
  /// none.
  std::uint32_t ece_vendor = 0;
  std::uint32_t ece_options = 0;

  Bytes encode() const;
  static Result<QpAddress> decode(ByteView bytes);
};

/// An RC queue pair with a completion queue of its own, which has room for every entry of both work
/// queues. One thread uses it at a time.
class QueuePair {
 public:
  struct Request {
    /// Whether it starts reads and writes, and whether it serves them.
    bool initiates = false;
    bool serves = false;
    std::uint32_t send_depth = 0;
    std::uint32_t receive_depth = 0;
    /// Where its completion events go, and the number that they carry.
    ibv_comp_channel* channel = nullptr;
    std::uint64_t tag = 0;
    std::uint32_t flow_label = 0;
    /// Instead of `initiates` and `serves`: both ends write, and neither reads.
    bool carries_rings = false;
    Priority priority = Priority::normal;
  };

  /// The result is in the INIT state, in which receives may be posted.
  static Result<std::unique_ptr<QueuePair>> create(const Port& port, Request request);
  /// Moves to the error state, drains, and destroys the queue pair and then its completion queue.
  ~QueuePair();

  /// Never more than was asked for.
  const ibv_qp_cap& granted() const { return granted_; }
  const QpAddress& address() const { return address_; }
  /// After connect(): the READs that it may have outstanding.
  unsigned reads() const { return reads_; }
  /// Picks the local GID that best suits the peer's. On the target, connect() does this.
  Status select_gid(std::span<const Gid> peer);
  Status connect(const QpAddress& peer);

  int post(ibv_send_wr* chain, ibv_send_wr** refused) {
    return verbs_.post_send(queues_->qp, chain, refused);
  }
  int post(ibv_recv_wr* chain, ibv_recv_wr** refused) {
    return verbs_.post_recv(queues_->qp, chain, refused);
  }
  int poll(std::span<ibv_wc> completions) {
    return verbs_.poll_cq(queues_->cq, static_cast<int>(completions.size()), completions.data());
  }
  bool arm() { return verbs_.req_notify_cq(queues_->cq) == 0; }

 private:
  QueuePair(const Port& port, PortState state, Request request)
      : port_(port), state_(std::move(state)), request_(request) {}

  Status start();
  void set_gid(const Gid& gid);
  /// Stops all DMA, if need be by destroying the queue pair.
  void stop();
  Status create_queues();
  Status try_create(std::uint32_t depth, std::uint32_t inline_bytes);
  Status to_init();
  void query_ece();
  Status negotiate_ece(const QpAddress& peer, bool is_target);
  Status to_ready_to_receive(const QpAddress& peer);
  Status to_ready_to_send(const QpAddress& peer);
  void log_if_lowered(std::string_view name, const Options::Number& asked, std::uint32_t got) const;
  ibv_ah_attr route_to(const QpAddress& peer) const;

  const Port& port_;
  /// Read for each queue pair, since a GID's index changes when its link flaps.
  const PortState state_;
  Device& device_ = *port_.device;
  Verbs& verbs_ = device_.verbs();
  const Options& options_ = device_.options();
  const Request request_;
  ibv_qp_cap granted_{};
  QpAddress address_;
  std::uint8_t gid_index_ = 0;
  bool gid_selected_ = false;
  unsigned reads_ = 0;
  OwnedQueues queues_;
};

}  // namespace railio::rdma
