#include "backends/rdma/device_events.h"

#include <poll.h>
#include <bit>
#include <cerrno>

#include "backends/rdma/diagnosis.h"

namespace railio::rdma {
namespace {

constexpr int events_in_a_round = 64;

/// After a read has failed. The descriptors of a device that has gone stay ready for ever, and some
/// kernels say so only to poll().
bool has_ended(int fd) {
  if (errno != EAGAIN && errno != EINTR) return true;
  pollfd watched{fd, 0, 0};
  return poll(&watched, 1, 0) == 1;
}

class EventReader {
 public:
  EventReader(Device& device, const std::deque<Rail>& rails, BackendNews& news)
      : device_(device), rails_(rails), news_(news) {}

  void read(const ibv_async_event& event) {
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL:
        return lose_device();
      case IBV_EVENT_PORT_ERR:
        return tell_rails(
            event.element.port_num,
            Error{ErrorCode::device, "its port went down; check the cable and the switch"});
      case IBV_EVENT_PORT_ACTIVE:
        return tell_rails(event.element.port_num, std::nullopt);
      case IBV_EVENT_GID_CHANGE:
      case IBV_EVENT_LID_CHANGE:
        return tell_rails(event.element.port_num, std::nullopt, true);
      case IBV_EVENT_CQ_ERR:
        return fail_lane(event.element.cq->cq_context, "its completion queue failed");
      case IBV_EVENT_QP_FATAL:
        return fail_lane(event.element.qp->qp_context, "its queue pair failed");
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        return fail_lane(event.element.qp->qp_context, "its NIC refused a request or a key");
      default:
        return;
    }
  }

  void lose_device() {
    if (device_.mark_removed()) tell_rails(0, removed_error());
  }

 private:
  /// Port 0 is all of them.
  void tell_rails(int port, const std::optional<Error>& down, bool only_addresses = false) {
    for (std::uint32_t rail = 0; rail < rails_.size(); ++rail) {
      const Port& own = rails_[rail].port();
      if (own.device.get() == &device_ && (port == 0 || own.number == port))
        news_.rails.push_back({rail, down, only_addresses});
    }
  }

  void fail_lane(void* tag, std::string_view what) {
    news_.failed_lanes.push_back(
        {std::bit_cast<std::uint64_t>(tag),
         detail::make_error(ErrorCode::device, "{}; check the kernel log", what)});
  }

  Device& device_;
  const std::deque<Rail>& rails_;
  BackendNews& news_;
};

}  // namespace

void take_completion_events(const Device& device, ibv_comp_channel* channel, BackendNews& news) {
  for (int i = 0; i < events_in_a_round; ++i) {
    ibv_cq* cq = nullptr;
    void* tag = nullptr;
    if (device.verbs().get_cq_event(channel, &cq, &tag) != 0) {
      news.descriptor_ended = i == 0 && has_ended(channel->fd);
      return;
    }
    device.verbs().ack_cq_events(cq, 1);
    news.lanes.push_back(std::bit_cast<std::uint64_t>(tag));
  }
}

void take_async_events(Device& device, const std::deque<Rail>& rails, BackendNews& news) {
  EventReader reader(device, rails, news);
  for (int i = 0; i < events_in_a_round; ++i) {
    ibv_async_event event{};
    if (device.verbs().get_async_event(device.context(), &event) != 0) {
      news.descriptor_ended = has_ended(device.context()->async_fd);
      if (news.descriptor_ended) reader.lose_device();
      return;
    }
    reader.read(event);
    device.verbs().ack_async_event(&event);
  }
}

}  // namespace railio::rdma
