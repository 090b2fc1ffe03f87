#include "backends/rdma/ring_registration.h"

#include <cerrno>

#include "backends/rdma/errors.h"
#include "backends/rdma/loopback.h"

namespace railio::rdma {
namespace {

OwnedMw make_window(const Device& device) {
  return {device.verbs().alloc_mw(device.pd(), IBV_MW_TYPE_2), {device.destroy_queue()}};
}

Status await_completion(QueuePair& pair) {
  ibv_wc completion{};
  const Result<bool> ended = poll_until(std::chrono::seconds(1), [&]() -> Result<bool> {
    return pair.poll({&completion, 1}) > 0;
  });
  if (*ended && completion.status == IBV_WC_SUCCESS) return {};
  if (*ended) return fail(completion_error(completion.status, completion.vendor_err));
  return fail(ErrorCode::device, "the request did not complete in 1 s; turn off ring_windows");
}

}  // namespace

Result<RingRegistration> RingRegistration::create(Device& device, LaneSpec::Rings rings) {
  const bool wants_windows = *device.options().ring_windows;
  OwnedMw window = wants_windows ? make_window(device) : nullptr;
  if (wants_windows && !window && device.should_log_once("ring_windows")) {
    device.backend().log(
        LogLevel::warning,
        device.name() + " gives no memory window, so its rings have only their own MRs");
  }
  RingRegistration made;
  RAILIO_TRY_GET(outbound, register_with_flags(device, rings.outbound, 0));
  made.outbound_ = std::move(outbound);
  // No relaxed ordering: the signal of one write must not pass an earlier one.
  RAILIO_TRY_GET(inbound,
                 register_with_flags(device, rings.inbound,
                                     IBV_ACCESS_LOCAL_WRITE |
                                         (window ? IBV_ACCESS_MW_BIND : IBV_ACCESS_REMOTE_WRITE)));
  made.inbound_ = std::move(inbound);
  if (!window) return made;
  made.windows_.push_back(std::move(window));
  while (made.windows_.size() < made.inbound_.mrs.size()) {
    if (!made.windows_.emplace_back(make_window(device)))
      return fail(call_error("ibv_alloc_mw", errno));
  }
  return made;
}

Status RingRegistration::bind(QueuePair& pair) {
  std::uint64_t address = inbound_.remote.address;
  for (std::size_t i = 0; i < windows_.size(); ++i) {
    ibv_mr& mr = *inbound_.mrs[i];
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.send_flags = IBV_SEND_SIGNALED;
    request.bind_mw = {
        windows_[i].get(),
        ibv_inc_rkey(windows_[i]->rkey),
        {&mr, std::exchange(address, address + mr.length), mr.length, IBV_ACCESS_REMOTE_WRITE}};
    ibv_send_wr* refused = nullptr;
    const Status posted = check_call("ibv_post_send", pair.post(&request, &refused));
    const Status bound = posted ? await_completion(pair) : posted;
    if (!bound) return fail(detail::about("binding a memory window", bound.error()));
    inbound_.remote.keys[i] = request.bind_mw.rkey;
  }
  return {};
}

}  // namespace railio::rdma
