#include "tests/sim/fabric.h"

#include <fmt/core.h>
#include <sys/eventfd.h>

#include "tests/sim/state.h"

namespace railio::sim {

std::vector<ibv_gid_entry> Nic::gids(int port) const {
  enum class Scope : std::uint8_t { link_local, ipv4, ipv6 };
  std::vector<ibv_gid_entry> table;
  const auto add = [&](int index, ibv_gid_type type, Scope scope) {
    rdma::IpAddress address = {0xfe, 0x80};
    if (scope == Scope::ipv4)
      address = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, profile.subnet};
    if (scope == Scope::ipv6) address = {0xfd, 0, 0, profile.subnet};
    const auto host = static_cast<unsigned>(number * 4 + port);
    address[14] = static_cast<std::uint8_t>(host >> 8U);
    address[15] = static_cast<std::uint8_t>(host);
    table.push_back(
        {{}, static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(port), type, number});
    std::ranges::copy(address, table.back().gid.raw);
  };
  add(0, profile.infiniband ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V1, Scope::link_local);
  if (profile.infiniband) return table;
  add(1, IBV_GID_TYPE_ROCE_V2, Scope::link_local);
  for (const auto& [index, scope] : {std::pair(4, Scope::ipv6), std::pair(6, Scope::ipv4)}) {
    if (profile.gid_shift < 0 || !(scope == Scope::ipv4 ? profile.ipv4 : profile.ipv6)) continue;
    add(index + profile.gid_shift, IBV_GID_TYPE_ROCE_V1, scope);
    add(index + profile.gid_shift + 1, IBV_GID_TYPE_ROCE_V2, scope);
  }
  return table;
}

rdma::NetInterface Nic::interface() const {
  rdma::NetInterface made{number, fmt::format("eth_{}", name), {}, profile.bond_members};
  for (int port = 1; port <= profile.ports; ++port) {
    for (const ibv_gid_entry& entry : gids(port)) {
      made.addresses.push_back({std::to_array(entry.gid.raw), entry.gid.raw[0] == 0 ? 112U : 64U});
    }
  }
  return made;
}

void Nic::raise(const ibv_async_event& event) const {
  for (Context* context : contexts) {
    if (removed) return;
    context->events.push_back(event);
    eventfd_write(context->async_fd, 1);
  }
}

void Nic::raise_for_ports(ibv_event_type type) const {
  for (int port = 1; port <= profile.ports; ++port)
    raise({.element = {.port_num = port}, .event_type = type});
}

Nic& State::nic(Fabric::NicId id) { return *hosts.at(id.host).at(id.nic); }

Nic& State::make_nic(const Profile& profile, const std::string& name) {
  Nic& nic = nics.emplace_back();
  nic.profile = profile;
  nic.number = static_cast<std::uint16_t>(nics.size());
  nic.transport_type = profile.transport;
  name.copy(nic.name, sizeof nic.name - 1);
  fmt::format("uverbs{}", nic.number).copy(nic.dev_name, sizeof nic.dev_name - 1);
  return nic;
}

void State::add_nic(std::size_t host, const Profile& profile) {
  std::vector<Nic*>& own = hosts.at(host);
  own.push_back(&make_nic(profile, profile.device_name.empty() ? fmt::format("sim{}", own.size())
                                                               : profile.device_name));
}

int State::injected(const std::string& call) {
  const auto found = failures.find(call);
  if (found == failures.end() || found->second.skip-- > 0) return 0;
  const int code = found->second.code;
  if (--found->second.count == 0) failures.erase(found);
  return code;
}

Fabric::Fabric(std::uint64_t seed, GpuBus gpu_bus)
    : state_(std::make_shared<State>(seed, std::move(gpu_bus))) {}

Fabric::~Fabric() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->changed.notify_all();
  if (pump_.joinable()) pump_.join();
}

std::shared_ptr<rdma::Verbs> Fabric::add_host(const std::vector<Profile>& nics) {
  const std::lock_guard lock(state_->mutex);
  const std::size_t host = state_->hosts.size();
  state_->hosts.emplace_back();
  for (const Profile& profile : nics) state_->add_nic(host, profile);
  return make_host(state_, host);
}

void Fabric::add_device(std::size_t host, const Profile& profile) {
  const std::lock_guard lock(state_->mutex);
  state_->add_nic(host, profile);
}

void Fabric::restore_device(NicId nic) {
  const std::lock_guard lock(state_->mutex);
  Nic*& place = state_->hosts.at(nic.host).at(nic.nic);
  place = &state_->make_nic(place->profile, place->name);
}

void Fabric::use_clock(std::function<detail::TimePoint()> clock) {
  state_->clock = std::move(clock);
}

detail::TimePoint Fabric::next_due() const {
  const std::lock_guard lock(state_->mutex);
  return state_->next_due();
}

bool Fabric::step() {
  const std::lock_guard lock(state_->mutex);
  return state_->step();
}

void Fabric::run_in_background() {
  pump_ = std::thread([&state = *state_] {
    while (true) {
      std::unique_lock lock(state.mutex);
      if (state.stopping) return;
      if (!state.step()) state.changed.wait(lock);
      lock.unlock();
      std::this_thread::yield();
    }
  });
}

void Fabric::flush_gpu_writes() {
  const std::lock_guard lock(state_->mutex);
  for (Nic& nic : state_->nics) {
    State::place(nic.bound_for_gpu);
    nic.pushed = 0;
  }
}

void Fabric::drop_writes() {
  const std::lock_guard lock(state_->mutex);
  state_->drops_writes = true;
}

void Fabric::hold(bool held) {
  const std::lock_guard lock(state_->mutex);
  state_->held = held;
  state_->changed.notify_all();
}

void Fabric::fail(const std::string& call, int code, int skip, int count) {
  const std::lock_guard lock(state_->mutex);
  state_->failures[call] = {code, skip, count};
  if (count == 0) state_->failures.erase(call);
}

void Fabric::move_gids(NicId nic, int shift) {
  const std::lock_guard lock(state_->mutex);
  state_->nic(nic).profile.gid_shift = shift;
  state_->nic(nic).raise_for_ports(IBV_EVENT_GID_CHANGE);
}

void Fabric::refuse_length(std::uint64_t length, int status) {
  const std::lock_guard lock(state_->mutex);
  state_->refused_length = {length, status};
}

void Fabric::clear_failures() {
  const std::lock_guard lock(state_->mutex);
  state_->failures.clear();
}

void Fabric::lose_next_tail() {
  const std::lock_guard lock(state_->mutex);
  state_->loses_next_tail = true;
}

void Fabric::set_link(NicId nic, Link link) {
  const std::lock_guard lock(state_->mutex);
  Nic& device = state_->nic(nic);
  if (link == Link::port_down) device.raise_for_ports(IBV_EVENT_PORT_ERR);
  if (device.link == Link::port_down && link == Link::up)
    device.raise_for_ports(IBV_EVENT_PORT_ACTIVE);
  device.link = link;
  if (link == Link::up) device.profile.port_state = IBV_PORT_ACTIVE;
}

void Fabric::set_rate(NicId nic, double bytes_per_second) {
  const std::lock_guard lock(state_->mutex);
  state_->nic(nic).profile.bytes_per_second = bytes_per_second;
}

void Fabric::kill_queue_pair(NicId nic) {
  const std::lock_guard lock(state_->mutex);
  std::vector<Qp*> connected;
  for (const auto& [number, qp] : state_->nic(nic).qps) {
    if (qp->state == IBV_QPS_RTS) connected.push_back(qp.get());
  }
  if (connected.empty()) return;
  Qp& qp = *connected[state_->random() % connected.size()];
  state_->kill(qp);
  qp.nic->raise({.element = {.qp = &qp}, .event_type = IBV_EVENT_QP_FATAL});
}

void Fabric::remove_device(NicId nic, bool silently) {
  const std::lock_guard lock(state_->mutex);
  Nic& device = state_->nic(nic);
  if (silently) return void(device.is_leaving = true);
  for (const auto& [number, qp] : device.qps) state_->kill(*qp);
  device.raise({.element = {}, .event_type = IBV_EVENT_DEVICE_FATAL});
  device.removed = true;
}

void Fabric::crash(std::size_t host) {
  const std::lock_guard lock(state_->mutex);
  for (Nic* nic : state_->hosts.at(host)) {
    for (const auto& [number, qp] : nic->qps) state_->kill(*qp);
  }
}

void Fabric::corrupt_next_completion() {
  const std::lock_guard lock(state_->mutex);
  state_->corrupt_next = true;
}

void Fabric::reset_traffic() {
  const std::lock_guard lock(state_->mutex);
  Counts& c = state_->counts;
  c.doorbells = c.requests = c.completions = c.gather_entries = c.messages = c.inline_messages =
      c.longest_request = 0;
}

Fabric::Counts Fabric::counts() const {
  const std::lock_guard lock(state_->mutex);
  Counts counts = state_->counts;
  counts.windows = state_->windows.size();
  counts.mrs = state_->mrs.size();
  for (const auto& [key, mr] : state_->mrs) counts.pinned_bytes += mr->length;
  for (const Nic& nic : state_->nics) {
    counts.qps += nic.qps.size();
    for (const auto& [number, qp] : nic.qps) counts.loopback_qps += qp->is_loopback() ? 1 : 0;
  }
  return counts;
}

std::vector<std::uintptr_t> Fabric::pinned_addresses() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<std::uintptr_t> addresses;
  for (const auto& [key, mr] : state_->mrs)
    addresses.push_back(reinterpret_cast<std::uintptr_t>(mr->backing));
  return addresses;
}

std::vector<Fabric::Connection> Fabric::connections() const {
  const std::lock_guard lock(state_->mutex);
  return state_->connections;
}

std::vector<std::string> Fabric::violations() const {
  const std::lock_guard lock(state_->mutex);
  return state_->violations;
}

}  // namespace railio::sim
