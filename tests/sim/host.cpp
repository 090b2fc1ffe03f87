// The simulated fabric's verbs: the objects that a provider makes, and the checks on their use.
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "tests/sim/qp_rules.h"
#include "tests/sim/state.h"

namespace railio::sim {
namespace {

constexpr std::uint64_t page_bytes = 4096;

std::nullptr_t refuse(int code) {
  errno = code;
  return nullptr;
}

Context& context_of(ibv_context* context) { return *static_cast<Context*>(context); }
const Profile& profile_of(ibv_context* context) { return context_of(context).nic->profile; }

class Host final : public rdma::Verbs {
 public:
  Host(std::shared_ptr<State> state, std::size_t number)
      : owner_(std::move(state)), state_(*owner_), number_(number) {}

  rdma::DeviceFiles device_files() override {
    const auto guard = lock();
    std::set<std::string> files;
    for (const ibv_device* device : present()) files.insert(device->dev_name);
    return files;
  }

  std::vector<rdma::KernelDevice> kernel_devices() override {
    const auto guard = lock();
    std::vector<rdma::KernelDevice> found;
    for (const ibv_device* device : present()) {
      const Profile& p = static_cast<const Nic*>(device)->profile;
      found.push_back({device->name, p.pci, p.name, "/dev/infiniband/uverbs0", p.access_error});
    }
    std::ranges::reverse(found);
    return found;
  }

  std::vector<rdma::NetInterface> net_interfaces() override {
    const auto guard = lock();
    std::vector<rdma::NetInterface> found;
    for (const ibv_device* device : present())
      found.push_back(static_cast<const Nic*>(device)->interface());
    return found;
  }

  rdma::KernelPort kernel_port(const std::string& device, unsigned /*port*/) override {
    const Profile p = profile_named(device);
    return {p.gigabits * 1e9 / 8, p.traffic_class};
  }

  double interface_speed(const std::string& interface) override {
    return profile_named(interface.substr(interface.find('_') + 1)).interface_gigabits * 1e9 / 8;
  }

  ibv_fork_status is_fork_initialized() override {
    const auto guard = lock();
    return state_.injected("is_fork_initialized") != 0 ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED;
  }

  ibv_device** get_device_list(int* count) override {
    const auto guard = lock();
    const std::vector<ibv_device*> devices = present();
    *count = state_.injected("get_device_list") != 0 ? 0 : static_cast<int>(devices.size());
    auto* const list = new ibv_device*[devices.size()];
    std::ranges::copy(devices, list);
    return list;
  }

  void free_device_list(ibv_device** list) override { delete[] list; }

  ibv_context* open_device(ibv_device* device) override {
    const auto guard = lock();
    if (const int code = state_.injected("open_device")) return refuse(code);
    if (const int code = static_cast<Nic*>(device)->profile.access_error) return refuse(code);
    auto* context = new Context{};
    context->device = device;
    context->nic = static_cast<Nic*>(device);
    context->num_comp_vectors = 3;
    context->cmd_fd = -1;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->nic->contexts.push_back(context);
    ++state_.counts.contexts;
    return context;
  }

  int close_device(ibv_context* context) override {
    const auto guard = lock();
    for (const auto& [object, reclaim] : context_of(context).undestroyed) reclaim();
    state_.expect(context_of(context).unacknowledged == 0, "an event was never acknowledged");
    close(context->async_fd);
    std::erase(context_of(context).nic->contexts, context);
    state_.expect(context_of(context).children == 0, "a device was closed before its objects");
    --state_.counts.contexts;
    delete &context_of(context);
    return 0;
  }

  int query_device(ibv_context* context, ibv_device_attr* attributes) override {
    const Profile& p = profile_of(context);
    *attributes = {};
    attributes->max_mr_size = p.max_mr_size;
    attributes->vendor_id = p.vendor;
    p.firmware.copy(attributes->fw_ver, sizeof attributes->fw_ver - 1);
    attributes->max_qp_wr = p.max_qp_wr;
    attributes->max_sge = p.max_sge;
    attributes->max_sge_rd = p.max_sge_rd;
    attributes->max_cqe = p.max_cqe;
    attributes->max_qp_rd_atom = attributes->max_qp_init_rd_atom = p.max_rd_atom;
    attributes->max_res_rd_atom = p.max_res_rd_atom;
    attributes->atomic_cap = p.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
    attributes->phys_port_cnt = static_cast<std::uint8_t>(p.ports);
    return 0;
  }

  int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes) override {
    const Profile& p = profile_of(context);
    const auto guard = lock();
    if (port == 0 || port > p.ports) return EINVAL;
    if (context_of(context).nic->removed) return EIO;
    *attributes = {};
    attributes->state = context_of(context).nic->is_port_down() ? IBV_PORT_DOWN : p.port_state;
    attributes->active_mtu = p.mtu;
    attributes->max_mtu = IBV_MTU_4096;
    attributes->gid_tbl_len = p.gid_table_length;
    attributes->max_msg_sz = p.max_message;
    attributes->lid = context_of(context).nic->lid(port);
    attributes->link_layer = p.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    attributes->flags = p.needs_grh ? IBV_QPF_GRH_REQUIRED : 0;
    return 0;
  }

  ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t most) override {
    const auto guard = lock();
    if (most * sizeof *entries > 0xffff) return -EINVAL;
    std::size_t count = 0;
    for (int port = 1; port <= profile_of(context).ports; ++port) {
      for (const ibv_gid_entry& entry : context_of(context).nic->gids(port)) {
        if (count == most) return -EINVAL;
        entries[count++] = entry;
      }
    }
    return static_cast<ssize_t>(count);
  }

  int get_async_event(ibv_context* raw, ibv_async_event* event) override {
    const auto guard = lock();
    Context& context = context_of(raw);
    if (context.events.empty()) {
      eventfd_t rings = 0;
      // A removed device's descriptor stays readable.
      if (!context.nic->removed) eventfd_read(raw->async_fd, &rings);
      errno = context.nic->removed ? EIO : EAGAIN;
      return -1;
    }
    *event = context.events.front();
    context.events.pop_front();
    reading_ = &context;
    ++context.unacknowledged;
    return 0;
  }

  void ack_async_event(ibv_async_event* /*event*/) override {
    const auto guard = lock();
    --reading_->unacknowledged;
    state_.changed.notify_all();
  }

  ibv_pd* alloc_pd(ibv_context* context) override {
    const auto guard = lock();
    if (const int code = state_.injected("alloc_pd")) return refuse(code);
    ++context_of(context).children;
    ++state_.counts.pds;
    return new Pd{{context, 0}, 0};
  }

  int dealloc_pd(ibv_pd* pd) override {
    const auto guard = lock();
    return destroy(pd, "dealloc_pd", static_cast<Pd*>(pd)->children, [this, pd] {
      --context_of(pd->context).children;
      --state_.counts.pds;
      delete static_cast<Pd*>(pd);
    });
  }

  ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) override {
    const auto guard = lock();
    const auto iova = std::bit_cast<std::uintptr_t>(address);
    std::byte* const on_gpu = state_.gpu.resolve ? state_.gpu.resolve(iova) : nullptr;
    if (on_gpu != nullptr && !profile_of(pd->context).peer_memory) return refuse(EFAULT);
    if (on_gpu != nullptr) ++state_.counts.peer_memory_mrs;
    return add_mr(pd, iova, on_gpu != nullptr ? on_gpu : static_cast<std::byte*>(address), length,
                  access, on_gpu != nullptr);
  }

  ibv_mr* register_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length,
                             std::uint64_t iova, int fd, unsigned access) override {
    const auto guard = lock();
    const Profile& p = profile_of(pd->context);
    if (!p.dmabuf) return refuse(EOPNOTSUPP);
    struct stat dmabuf {};
    if (fstat(fd, &dmabuf) != 0 || std::cmp_greater(offset + length, dmabuf.st_size) ||
        offset % page_bytes != iova % page_bytes) {
      return refuse(EINVAL);
    }
    ++state_.counts.dmabuf_mrs;
    if (p.pins_dmabufs) state_.gpu.pin_dmabuf(iova);
    if (p.ignores_dmabuf_offsets) offset %= page_bytes;
    // The offset alone says which bytes these are; the address is only a name for them.
    return add_mr(pd, iova, state_.gpu.resolve(state_.gpu.dmabuf_start(fd) + offset), length,
                  access, true);
  }

  int dereg_mr(ibv_mr* mr) override {
    const auto guard = lock();
    Nic& nic = *context_of(mr->context).nic;
    for (const auto& [number, qp] : nic.qps) {
      State::place(qp->bound_for_host, mr->lkey);
      // One that was never connected, and that the driver would not stop, can receive nothing.
      if (qp->asked_to_stop && qp->state < IBV_QPS_RTR) continue;
      state_.expect(qp->receives.empty() || qp->receives.front().entry.lkey != mr->lkey,
                    "memory was deregistered under a posted receive");
    }
    State::place(nic.bound_for_gpu, mr->lkey);
    nic.pushed = std::min(nic.pushed, nic.bound_for_gpu.size());
    return destroy(mr, "dereg_mr", static_cast<Mr*>(mr)->windows, [this, mr] {
      --static_cast<Pd*>(mr->pd)->children;
      state_.mrs.erase(std::uint32_t{mr->lkey});
    });
  }

  ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) override {
    const auto guard = lock();
    if (!profile_of(pd->context).windows || type != IBV_MW_TYPE_2) return refuse(EOPNOTSUPP);
    if (const int code = refusal(pd->context, "alloc_mw")) return refuse(code);
    const std::uint32_t key = 1U << 31U | ++state_.last_number << 8U;
    ++static_cast<Pd*>(pd)->children;
    return (state_.windows[key] = std::make_unique<Mw>(Mw{{pd->context, pd, key, 0, type}})).get();
  }

  int dealloc_mw(ibv_mw* raw) override {
    const auto guard = lock();
    return destroy(raw, "dealloc_mw", 0, [this, window = static_cast<Mw*>(raw)] {
      if (window->bound_to != nullptr) --window->bound_to->windows;
      --static_cast<Pd*>(window->pd)->children;
      state_.windows.erase(window->rkey & ~0xffU);
    });
  }

  ibv_comp_channel* create_comp_channel(ibv_context* context) override {
    const auto guard = lock();
    if (const int code = state_.injected("create_comp_channel")) return refuse(code);
    ++context_of(context).children;
    ++state_.counts.channels;
    return new Channel{{context, eventfd(0, EFD_CLOEXEC), 0}, {}};
  }

  int destroy_comp_channel(ibv_comp_channel* channel) override {
    const auto guard = lock();
    return destroy(channel, "destroy_comp_channel", channel->refcnt, [this, channel] {
      close(channel->fd);
      --context_of(channel->context).children;
      --state_.counts.channels;
      delete static_cast<Channel*>(channel);
    });
  }

  ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                    int vector) override {
    const auto guard = lock();
    if (const int code = refusal(context, "create_cq")) return refuse(code);
    if (entries < 1 || entries > profile_of(context).max_cqe ||
        vector >= context->num_comp_vectors) {
      state_.violation("a completion queue was asked for beyond the advertised limits");
      return refuse(EINVAL);
    }
    auto* cq = new Cq{};
    cq->context = context;
    cq->channel = channel;
    cq->cq_context = cq_context;
    cq->cqe = entries;
    if (channel != nullptr) ++channel->refcnt;
    ++context_of(context).children;
    ++state_.counts.cqs;
    return cq;
  }

  int destroy_cq(ibv_cq* raw) override {
    auto guard = lock();
    auto* cq = static_cast<Cq*>(raw);
    auto* channel = static_cast<Channel*>(cq->channel);
    // bnxt_re unmaps one of its pages at each try.
    state_.expect(!std::exchange(cq->asked_to_go, true) && cq->users == 0,
                  "a completion queue was destroyed twice, or before its queue pair");
    if (channel != nullptr) std::erase(channel->events, cq);
    state_.changed.wait(guard, [cq] { return cq->unacknowledged == 0; });
    return destroy(cq, "destroy_cq", cq->users, [this, cq] { reclaim(cq); });
  }

  int req_notify_cq(ibv_cq* cq) override {
    const auto guard = lock();
    if (cq->channel == nullptr) return EINVAL;
    static_cast<Cq*>(cq)->armed = true;
    return 0;
  }

  int get_cq_event(ibv_comp_channel* raw, ibv_cq** cq, void** cq_context) override {
    const auto guard = lock();
    auto& events = static_cast<Channel*>(raw)->events;
    if (events.empty()) {
      eventfd_t rings = 0;
      eventfd_read(raw->fd, &rings);
      errno = EAGAIN;
      return -1;
    }
    ++events.front()->unacknowledged;
    ++state_.counts.sleeps_ended;
    *cq = events.front();
    *cq_context = events.front()->cq_context;
    events.pop_front();
    return 0;
  }

  void ack_cq_events(ibv_cq* cq, unsigned count) override {
    const auto guard = lock();
    static_cast<Cq*>(cq)->unacknowledged -= count;
    state_.changed.notify_all();
  }

  int poll_cq(ibv_cq* raw, int most, ibv_wc* completions) override {
    const auto guard = lock();
    auto& entries = static_cast<Cq*>(raw)->entries;
    int count = 0;
    for (; count < most && !entries.empty(); entries.pop_front()) {
      const Cq::Entry& entry = entries.front();
      completions[count++] = entry.completion;
      ++state_.counts.completions;
      const auto& qps = context_of(raw->context).nic->qps;
      const auto qp = qps.find(entry.qpn);
      if (qp == qps.end()) continue;
      (entry.is_send ? qp->second->sends_freed : qp->second->receives_freed) = entry.frees;
    }
    return count;
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) override {
    const auto guard = lock();
    const Profile& p = profile_of(pd->context);
    ibv_qp_cap& cap = attributes->cap;
    if (const int code = refusal(pd->context, "create_qp")) return refuse(code);
    if (!p.has_rc || attributes->qp_type != IBV_QPT_RC) return refuse(EOPNOTSUPP);
    const std::uint32_t depth = std::max(cap.max_send_wr, cap.max_recv_wr);
    state_.expect(
        std::cmp_less_equal(depth, p.max_qp_wr) && std::cmp_less_equal(cap.max_send_sge, p.max_sge),
        "a queue pair was asked for beyond the advertised limits");
    if (depth > p.true_max_qp_wr || cap.max_inline_data > p.max_inline) return refuse(EINVAL);
    auto* cq = static_cast<Cq*>(attributes->send_cq);
    cq->promised += cap.max_send_wr + cap.max_recv_wr;
    state_.expect(std::cmp_less_equal(cq->promised, cq->cqe),
                  "a completion queue is too small for a flush");
    if (p.rounds_up) cap.max_send_wr = std::bit_ceil(cap.max_send_wr + 1);

    auto qp = std::make_unique<Qp>(Qp{});
    qp->context = pd->context;
    qp->pd = pd;
    qp->send_cq = qp->recv_cq = cq;
    qp->qp_context = attributes->qp_context;
    qp->serial = ++state_.last_number;
    Nic& nic = *(qp->nic = context_of(pd->context).nic);
    if (p.reuses_numbers) nic.last_qpn = 0;
    while (nic.qps.contains(qp->qp_num = ++nic.last_qpn)) {
    }
    qp->capacity = cap;
    qp->signals_all = attributes->sq_sig_all != 0;
    ++cq->users;
    ++static_cast<Pd*>(pd)->children;
    return (nic.qps[nic.last_qpn] = std::move(qp)).get();
  }

  int modify_qp(ibv_qp* raw, ibv_qp_attr* attributes, int mask) override {
    const auto guard = lock();
    Qp& qp = *static_cast<Qp*>(raw);
    if (attributes->qp_state == IBV_QPS_ERR && mask == IBV_QP_STATE) {
      qp.asked_to_stop = true;
      if (const int code = refusal(qp.context, "stop_qp")) return code;
      state_.enter_error(qp);
      return 0;
    }
    if (const int code = refusal(qp.context, "modify_qp")) return code;
    return move_to_next_state(state_, qp, *attributes, mask);
  }

  int query_ece(ibv_qp* raw, ibv_ece* ece) override {
    const auto guard = lock();
    return query_ece_of(*static_cast<Qp*>(raw), *ece);
  }

  int set_ece(ibv_qp* raw, ibv_ece* ece) override {
    const auto guard = lock();
    return set_ece_of(state_, *static_cast<Qp*>(raw), *ece);
  }

  int destroy_qp(ibv_qp* raw) override {
    auto guard = lock();
    Qp& qp = *static_cast<Qp*>(raw);
    state_.expect(qp.asked_to_stop || qp.peer_nic == nullptr,
                  "a queue pair was destroyed without being stopped first");
    Context& context = context_of(qp.context);
    state_.changed.wait(guard, [&] { return context.unacknowledged == 0; });
    auto* const cq = static_cast<Cq*>(qp.send_cq);
    const int code = destroy(&qp, "destroy_qp", 0, [this, &qp, &context, cq] {
      state_.kill(qp);
      state_.busy.erase(qp.serial);
      std::erase_if(context.events, [&](auto& e) {
        return e.event_type == IBV_EVENT_QP_FATAL && e.element.qp == &qp;
      });
      if (qp.nic->profile.purges)
        std::erase_if(cq->entries, [&](auto& e) { return e.qpn == qp.qp_num; });
      qp.nic->responder_slots_used -= qp.attributes.max_dest_rd_atomic;
      --cq->users;
      --static_cast<Pd*>(qp.pd)->children;
      qp.nic->qps.erase(std::uint32_t{qp.qp_num});
    });
    // Its completion queue has to stay too, until the device is closed if need be.
    if (code != 0 &&
        std::ranges::none_of(context.undestroyed, [cq](auto& e) { return e.first == cq; })) {
      context.undestroyed.emplace_back(cq, [this, cq] { reclaim(cq); });
    }
    return code;
  }

  int post_send(ibv_qp* raw, ibv_send_wr* chain, ibv_send_wr** refused) override {
    const auto guard = lock();
    Qp& qp = *static_cast<Qp*>(raw);
    ++state_.counts.doorbells;
    int code = 0;
    for (; chain != nullptr && code == 0; chain = chain->next) {
      code = queue_request(state_, qp, *chain);
      if (code != 0) *refused = chain;
    }
    if (qp.state == IBV_QPS_ERR) qp.nic->removed ? state_.kill(qp) : state_.enter_error(qp);
    state_.busy[qp.serial] = &qp;
    state_.changed.notify_all();
    return qp.nic->profile.negative_codes ? -code : code;
  }

  int post_recv(ibv_qp* raw, ibv_recv_wr* chain, ibv_recv_wr** refused) override {
    const auto guard = lock();
    Qp& qp = *static_cast<Qp*>(raw);
    for (; chain != nullptr; chain = chain->next) {
      *refused = chain;
      if (const int code = state_.injected("post_recv")) return code;
      if (qp.state == IBV_QPS_RESET || chain->num_sge != 1 ||
          qp.receives_posted - qp.receives_freed >= qp.capacity.max_recv_wr) {
        state_.violation("a receive was posted to a queue that is full or not ready");
        return ENOMEM;
      }
      ++qp.receives_posted;
      qp.receives.push_back({chain->wr_id, *chain->sg_list});
    }
    if (qp.state == IBV_QPS_ERR) qp.nic->removed ? state_.kill(qp) : state_.enter_error(qp);
    return 0;
  }

 private:
  std::unique_lock<std::mutex> lock() { return std::unique_lock(state_.mutex); }

  void reclaim(Cq* cq) {
    if (auto* channel = static_cast<Channel*>(cq->channel)) {
      std::erase(channel->events, cq);
      --channel->refcnt;
    }
    --context_of(cq->context).children;
    --state_.counts.cqs;
    delete cq;
  }

  /// In no useful order, as on a real host.
  std::vector<ibv_device*> present() const {
    std::vector<ibv_device*> devices;
    for (Nic* nic : state_.hosts[number_]) {
      if (!nic->removed && !nic->is_leaving) devices.insert(devices.begin(), nic);
    }
    return devices;
  }

  Profile profile_named(const std::string& device) {
    const auto guard = lock();
    return (*std::ranges::find(state_.hosts[number_], device, &Nic::name))->profile;
  }

  int refusal(ibv_context* context, const char* call) {
    return context_of(context).nic->removed ? EIO : state_.injected(call);
  }

  /// `users` are the objects that have to go first.
  template <class Object>
  int destroy(Object* object, const char* call, int users, const std::function<void()>& action) {
    auto& undestroyed = context_of(object->context).undestroyed;
    if (users > 0 && undestroyed.empty())
      state_.violation(std::string(call) + " came before that of its users");
    const auto earlier =
        std::ranges::find(undestroyed, object, [](auto& entry) { return entry.first; });
    if (const int code = users > 0 ? EBUSY : refusal(object->context, call)) {
      if (earlier == undestroyed.end()) undestroyed.emplace_back(object, action);
      return code;
    }
    if (earlier != undestroyed.end()) undestroyed.erase(earlier);
    action();
    return 0;
  }

  ibv_mr* add_mr(ibv_pd* pd, std::uint64_t iova, std::byte* backing, std::size_t length,
                 unsigned access, bool on_gpu) {
    const Profile& p = profile_of(pd->context);
    if (const int code = refusal(pd->context, "reg_mr")) return refuse(code);
    if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && !p.takes_atomic_flag) return refuse(EINVAL);
    if (length == 0 || iova % page_bytes + length > p.max_mr_size ||
        ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) {
      state_.violation("an MR was asked for with a wrong size or wrong rights");
      return refuse(EINVAL);
    }
    if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) ++state_.counts.relaxed_mrs;
    const std::uint32_t key = ++state_.last_number * 2;
    ++static_cast<Pd*>(pd)->children;
    const ibv_mr base{pd->context, pd, nullptr, length, 0, key, key + 1};
    state_.counts.registering_threads.insert(std::this_thread::get_id());
    const Mr made{base, iova, backing, access, on_gpu, on_gpu && state_.gpu.is_cached(iova)};
    return (state_.mrs[key] = std::make_unique<Mr>(made)).get();
  }

  std::shared_ptr<State> owner_;
  State& state_;
  /// One thread reads a host's events, and acknowledges each before the next.
  Context* reading_ = nullptr;
  const std::size_t number_;
};

}  // namespace

std::shared_ptr<rdma::Verbs> make_host(std::shared_ptr<State> state, std::size_t number) {
  return std::make_shared<Host>(std::move(state), number);
}

}  // namespace railio::sim
