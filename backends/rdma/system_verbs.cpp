#include <cerrno>

#include "backends/library.h"
#include "backends/rdma/verbs.h"
#include "engine/base/errors.h"

namespace railio::rdma {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is the name that is declared
#define RAILIO_BIND(how, symbol, member) decltype(&(symbol)) member = bind_.how(#symbol)
// NOLINTEND(bugprone-macro-parentheses)

// The types come from the real header, so they cannot drift. The data path needs no symbols: the
// header's inline functions call through the device's context.
class SystemVerbs final : public Verbs {
 public:
  explicit SystemVerbs(detail::Symbols symbols) : bind_(std::move(symbols)) {}
  Status check_symbols() const { return bind_.check("libibverbs"); }

  DeviceFiles device_files() override { return read_device_files(); }
  std::vector<KernelDevice> kernel_devices() override { return read_kernel_devices(); }
  std::vector<NetInterface> net_interfaces() override { return read_net_interfaces(); }
  KernelPort kernel_port(const std::string& device, unsigned port) override {
    return read_kernel_port("/sys/class/infiniband/" + device, port);
  }
  double interface_speed(const std::string& interface) override {
    return read_interface_speed(interface);
  }
  ibv_fork_status is_fork_initialized() override {
    return is_fork_initialized_ != nullptr ? is_fork_initialized_() : IBV_FORK_DISABLED;
  }
  ibv_device** get_device_list(int* count) override { return get_device_list_(count); }
  void free_device_list(ibv_device** list) override { free_device_list_(list); }
  ibv_context* open_device(ibv_device* device) override { return open_device_(device); }
  int close_device(ibv_context* context) override { return close_device_(context); }
  int query_device(ibv_context* context, ibv_device_attr* attributes) override {
    return query_device_(context, attributes);
  }
  int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes) override {
    // The exported call fills a prefix of the structure, which has all that we read.
    return query_port_(context, port, reinterpret_cast<_compat_ibv_port_attr*>(attributes));
  }
  ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t most) override {
    return query_gid_table_(context, entries, most, 0, sizeof *entries);
  }

  int get_async_event(ibv_context* context, ibv_async_event* event) override {
    return get_async_event_(context, event);
  }
  void ack_async_event(ibv_async_event* event) override { ack_async_event_(event); }

  ibv_pd* alloc_pd(ibv_context* context) override { return alloc_pd_(context); }
  int dealloc_pd(ibv_pd* pd) override { return dealloc_pd_(pd); }
  ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) override {
    return reg_mr_(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
  }
  ibv_mr* register_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length,
                             std::uint64_t iova, int fd, unsigned access) override {
    errno = EOPNOTSUPP;
    if (reg_dmabuf_mr_ == nullptr) return nullptr;
    return reg_dmabuf_mr_(pd, offset, length, iova, fd, static_cast<int>(access));
  }
  int dereg_mr(ibv_mr* mr) override { return dereg_mr_(mr); }
  ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) override { return ibv_alloc_mw(pd, type); }
  int dealloc_mw(ibv_mw* mw) override { return ibv_dealloc_mw(mw); }

  ibv_comp_channel* create_comp_channel(ibv_context* context) override {
    return create_comp_channel_(context);
  }
  int destroy_comp_channel(ibv_comp_channel* channel) override {
    return destroy_comp_channel_(channel);
  }
  ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                    int vector) override {
    return create_cq_(context, entries, cq_context, channel, vector);
  }
  int destroy_cq(ibv_cq* cq) override { return destroy_cq_(cq); }
  int req_notify_cq(ibv_cq* cq) override { return ibv_req_notify_cq(cq, 0); }
  int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) override {
    return get_cq_event_(channel, cq, cq_context);
  }
  void ack_cq_events(ibv_cq* cq, unsigned count) override { ack_cq_events_(cq, count); }
  int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) override {
    return ibv_poll_cq(cq, most, completions);
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) override {
    return create_qp_(pd, attributes);
  }
  int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) override {
    return modify_qp_(qp, attributes, mask);
  }
  int query_ece(ibv_qp* qp, ibv_ece* ece) override { return query_ece_(qp, ece); }
  int set_ece(ibv_qp* qp, ibv_ece* ece) override { return set_ece_(qp, ece); }
  int destroy_qp(ibv_qp* qp) override { return destroy_qp_(qp); }
  int post_send(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) override {
    return ibv_post_send(qp, chain, refused);
  }
  int post_recv(ibv_qp* qp, ibv_recv_wr* chain, ibv_recv_wr** refused) override {
    return ibv_post_recv(qp, chain, refused);
  }

 private:
  detail::Binder bind_;
  RAILIO_BIND(find, ibv_is_fork_initialized, is_fork_initialized_);
  RAILIO_BIND(require, ibv_get_device_list, get_device_list_);
  RAILIO_BIND(require, ibv_free_device_list, free_device_list_);
  RAILIO_BIND(require, ibv_open_device, open_device_);
  RAILIO_BIND(require, ibv_close_device, close_device_);
  RAILIO_BIND(require, ibv_query_device, query_device_);
  RAILIO_BIND(require, ibv_query_port, query_port_);
  RAILIO_BIND(require, _ibv_query_gid_table, query_gid_table_);
  RAILIO_BIND(require, ibv_get_async_event, get_async_event_);
  RAILIO_BIND(require, ibv_ack_async_event, ack_async_event_);
  RAILIO_BIND(require, ibv_alloc_pd, alloc_pd_);
  RAILIO_BIND(require, ibv_dealloc_pd, dealloc_pd_);
  RAILIO_BIND(require, ibv_reg_mr_iova2, reg_mr_);
  RAILIO_BIND(find, ibv_reg_dmabuf_mr, reg_dmabuf_mr_);
  RAILIO_BIND(require, ibv_dereg_mr, dereg_mr_);
  RAILIO_BIND(require, ibv_create_comp_channel, create_comp_channel_);
  RAILIO_BIND(require, ibv_destroy_comp_channel, destroy_comp_channel_);
  RAILIO_BIND(require, ibv_create_cq, create_cq_);
  RAILIO_BIND(require, ibv_destroy_cq, destroy_cq_);
  RAILIO_BIND(require, ibv_get_cq_event, get_cq_event_);
  RAILIO_BIND(require, ibv_ack_cq_events, ack_cq_events_);
  RAILIO_BIND(require, ibv_create_qp, create_qp_);
  RAILIO_BIND(require, ibv_modify_qp, modify_qp_);
  RAILIO_BIND(require, ibv_query_ece, query_ece_);
  RAILIO_BIND(require, ibv_set_ece, set_ece_);
  RAILIO_BIND(require, ibv_destroy_qp, destroy_qp_);
};

}  // namespace

Result<std::shared_ptr<Verbs>> load_system_verbs() {
  const auto symbols = detail::load_library({"libibverbs.so.1"});
  if (!symbols && read_kernel_devices().empty())
    return detail::fail(ErrorCode::not_found, "this node has no RDMA device");
  if (!symbols) {
    return detail::fail(ErrorCode::unsupported,
                        "this node has RDMA devices, but no libibverbs ({}); install rdma-core (on "
                        "Debian and Ubuntu: libibverbs1 and ibverbs-providers)",
                        symbols.error().message);
  }
  auto verbs = std::make_shared<SystemVerbs>(*symbols);
  RAILIO_TRY(verbs->check_symbols());
  return verbs;
}

}  // namespace railio::rdma
