#include <poll.h>

#include <bit>
#include <cerrno>

#include "backends/rdma/errors.h"
#include "backends/rdma/rail.h"

namespace railio::rdma {
namespace {

constexpr int event_batch = 64;

/// Explains a failed read. The descriptors of a removed device stay readable for ever, and some
/// kernels report the hang-up only to poll().
bool has_hung_up(int fd) {
  if (errno != EAGAIN && errno != EINTR) return true;
  pollfd watched{fd, 0, 0};
  return poll(&watched, 1, 0) == 1;
}

void report_event(const ibv_async_event& event, Device& device, const RailsByPort& rails,
                  BackendNews& news) {
  const auto report_port = [&](const std::optional<Error>& down, bool only_addresses = false) {
    for (const auto& [port, rail] : rails) {
      if (event.event_type == IBV_EVENT_DEVICE_FATAL || port == event.element.port_num)
        news.rails.push_back({rail, down, only_addresses});
    }
  };
  const auto fail_lane = [&](void* tag, std::string_view what) {
    news.failed_lanes.push_back(
        {std::bit_cast<std::uint64_t>(tag),
         detail::make_error(ErrorCode::device, "{}; check the kernel log", what)});
  };
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      if (device.mark_removed()) report_port(removed_error());
      return;
    case IBV_EVENT_PORT_ERR:
      return report_port(
          Error{ErrorCode::device, "its port went down; check the cable and the switch"});
    case IBV_EVENT_PORT_ACTIVE:
      return report_port(std::nullopt);
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
      return report_port(std::nullopt, true);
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

}  // namespace

bool take_completion_events(const Device& device, ibv_comp_channel* channel, BackendNews& news) {
  for (int i = 0; i < event_batch; ++i) {
    ibv_cq* cq = nullptr;
    void* tag = nullptr;
    if (device.verbs().get_cq_event(channel, &cq, &tag) != 0)
      return i > 0 || !has_hung_up(channel->fd);
    device.verbs().ack_cq_events(cq, 1);
    news.lanes.push_back(std::bit_cast<std::uint64_t>(tag));
  }
  return true;
}

bool take_async_events(Device& device, const RailsByPort& rails, BackendNews& news) {
  for (int i = 0; i < event_batch; ++i) {
    ibv_async_event event{};
    if (device.verbs().get_async_event(device.context(), &event) != 0) {
      const bool has_ended = has_hung_up(device.context()->async_fd);
      if (has_ended) report_event({{}, IBV_EVENT_DEVICE_FATAL}, device, rails, news);
      return !has_ended;
    }
    report_event(event, device, rails, news);
    device.verbs().ack_async_event(&event);
  }
  return true;
}

}  // namespace railio::rdma
