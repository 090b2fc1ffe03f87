#include "tests/sim/fabric.h"

#include <fmt/core.h>

#include "tests/sim/state.h"

namespace railio::sim {

std::vector<ibv_gid_entry> Nic::gids(int port) const {
  const auto entry = [&](std::uint32_t index, ibv_gid_type type, bool link_local) {
    ibv_gid_entry made{{}, index, static_cast<std::uint32_t>(port), type, 0};
    auto& raw = made.gid.raw;
    if (link_local) {
      raw[0] = 0xfe;
      raw[1] = 0x80;
    } else {
      raw[10] = raw[11] = 0xff;
      raw[12] = 198;
    }
    raw[13] = static_cast<std::uint8_t>(port);
    raw[14] = static_cast<std::uint8_t>(number >> 8U);
    raw[15] = static_cast<std::uint8_t>(number);
    return made;
  };
  if (profile.infiniband) return {entry(0, IBV_GID_TYPE_IB, true)};
  return {entry(0, IBV_GID_TYPE_ROCE_V1, true), entry(1, IBV_GID_TYPE_ROCE_V2, true),
          entry(6, IBV_GID_TYPE_ROCE_V1, false), entry(7, IBV_GID_TYPE_ROCE_V2, false)};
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
  std::vector<Nic*> own;
  for (const Profile& profile : nics) {
    Nic& nic = state_->nics.emplace_back(Nic{});
    nic.profile = profile;
    nic.number = static_cast<std::uint16_t>(state_->nics.size());
    nic.transport_type = profile.transport;
    fmt::format("sim{}", own.size()).copy(nic.name, sizeof nic.name - 1);
    own.push_back(&nic);
  }
  return make_host(state_, own);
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

void Fabric::corrupt_next_completion() {
  const std::lock_guard lock(state_->mutex);
  state_->corrupt_next = true;
}

Fabric::Counts Fabric::counts() const {
  const std::lock_guard lock(state_->mutex);
  Counts counts = state_->counts;
  counts.mrs = state_->mrs.size();
  counts.qps = state_->qps.size();
  return counts;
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
