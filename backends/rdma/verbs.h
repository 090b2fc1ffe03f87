#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>
#include <vector>

#include "backends/rdma/sysfs.h"
#include "railio/error.h"

namespace railio::rdma {

/// libibverbs, call for call and with no logic of its own; the manual pages of ibv_<name> apply.
/// Tests put a simulated fabric here.
class Verbs {
 public:
  virtual ~Verbs() = default;

  /// These five are the kernel's, and not libibverbs'.
  virtual DeviceFiles device_files() = 0;
  virtual std::vector<KernelDevice> kernel_devices() = 0;
  virtual std::vector<NetInterface> net_interfaces() = 0;
  virtual KernelPort kernel_port(const std::string& device, unsigned port) = 0;
  virtual double interface_speed(const std::string& interface) = 0;

  virtual ibv_fork_status is_fork_initialized() = 0;
  virtual ibv_device** get_device_list(int* count) = 0;
  virtual void free_device_list(ibv_device** list) = 0;
  virtual ibv_context* open_device(ibv_device* device) = 0;
  virtual int close_device(ibv_context* context) = 0;
  virtual int query_device(ibv_context* context, ibv_device_attr* attributes) = 0;
  virtual int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes) = 0;
  virtual ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                                  std::size_t most) = 0;

  virtual int get_async_event(ibv_context* context, ibv_async_event* event) = 0;
  virtual void ack_async_event(ibv_async_event* event) = 0;

  virtual ibv_pd* alloc_pd(ibv_context* context) = 0;
  virtual int dealloc_pd(ibv_pd* pd) = 0;
  virtual ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) = 0;
  virtual ibv_mr* register_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length,
                                     std::uint64_t iova, int fd, unsigned access) = 0;
  virtual int dereg_mr(ibv_mr* mr) = 0;
  virtual ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) = 0;
  virtual int dealloc_mw(ibv_mw* mw) = 0;

  virtual ibv_comp_channel* create_comp_channel(ibv_context* context) = 0;
  virtual int destroy_comp_channel(ibv_comp_channel* channel) = 0;
  virtual ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context,
                            ibv_comp_channel* channel, int vector) = 0;
  virtual int destroy_cq(ibv_cq* cq) = 0;
  virtual int req_notify_cq(ibv_cq* cq) = 0;
  virtual int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) = 0;
  virtual void ack_cq_events(ibv_cq* cq, unsigned count) = 0;
  virtual int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) = 0;

  virtual ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) = 0;
  virtual int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) = 0;
  virtual int query_ece(ibv_qp* qp, ibv_ece* ece) = 0;
  virtual int set_ece(ibv_qp* qp, ibv_ece* ece) = 0;
  virtual int destroy_qp(ibv_qp* qp) = 0;
  virtual int post_send(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) = 0;
  virtual int post_recv(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** refused) = 0;
};

/// The node's own libibverbs, which alone matches its drivers.
Result<std::shared_ptr<Verbs>> load_system_verbs();

}  // namespace railio::rdma
