#include "backends/rdma/loopback.h"

#include <thread>

#include "backends/rdma/errors.h"

namespace railio::rdma {

Result<Loopback> Loopback::create(const Port& port) {
  RAILIO_TRY_GET(
      pair, QueuePair::create(
                port, {.initiates = true, .serves = true, .send_depth = 2, .receive_depth = 1}));
  RAILIO_TRY(pair->connect(QpAddress(pair->address())));
  return Loopback(std::move(pair));
}

Status Loopback::start_write_and_read(ibv_sge local, const GatherEntry& remote) {
  ibv_send_wr read{};
  read.sg_list = &local;
  read.num_sge = 1;
  read.wr.rdma = {remote.address, remote.key};
  ibv_send_wr write = read;
  write.opcode = IBV_WR_RDMA_WRITE;
  write.next = &read;
  read.opcode = IBV_WR_RDMA_READ;
  read.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  return check_call("ibv_post_send", pair_->post(&write, &refused));
}

Result<bool> Loopback::is_complete() {
  ibv_wc completion{};
  const int count = pair_->poll({&completion, 1});
  if (count < 0) return fail(ErrorCode::device, "ibv_poll_cq failed");
  if (count == 0) return false;
  status_ = completion.status;
  if (status_ != IBV_WC_SUCCESS) return fail(completion_error(status_, completion.vendor_err));
  return true;
}

Result<bool> poll_until(std::chrono::milliseconds time,
                        const std::function<Result<bool>()>& is_complete) {
  for (auto polls = 10 * time.count(); polls > 0; --polls) {
    if (auto ended = is_complete(); !ended || *ended) return ended;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return false;
}

}  // namespace railio::rdma
