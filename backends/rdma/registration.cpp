#include <algorithm>

#include "backends/rdma/errors.h"
#include "backends/rdma/rail.h"

namespace railio::rdma {
namespace {

/// Below this size, starting a thread takes longer than pinning.
constexpr std::size_t min_parallel_bytes = 1 << 20;

struct RdmaRegistration final : Registration {
  std::vector<DeviceMemory> devices;
};

class RegistrationBuilder {
 public:
  RegistrationBuilder(std::deque<Rail>& rails, const Memory& memory)
      : rails_(rails), memory_(memory), exported_(memory), errors_(rails.size()) {
    registration_->local.resize(rails.size());
    registration_->remote.resize(rails.size());
    registration_->atomics = memory.atomic_rail.has_value();
    for (std::uint32_t rail = 0; rail < rails.size(); ++rail) {
      if (memory.atomic_rail.value_or(rail) != rail) continue;
      // Ports of one device follow each other, and share its MRs.
      if (devices_.empty() || &device_of(devices_.back().front()) != &device_of(rail))
        devices_.emplace_back();
      devices_.back().push_back(rail);
    }
    registration_->devices.resize(devices_.size());
  }

  Result<std::unique_ptr<Registration>> run() {
    // The nearest go first, since locked memory or the GPU's BAR may not last for all.
    register_where(true);
    for (std::uint32_t rail = 0; rail < rails_.size(); ++rail) {
      const std::optional<Error>& error = errors_[rail];
      if (error && error->code != ErrorCode::unsupported && is_nearest(rail)) return fail(*error);
    }
    register_where(false);
    bool served = false;
    bool served_nearby = false;
    for (std::uint32_t rail = 0; rail < rails_.size(); ++rail) {
      if (errors_[rail]) registration_->lost_rails.push_back(errors_[rail]->message);
      const bool serves = !registration_->local[rail].keys.empty();
      served |= serves;
      served_nearby |= serves && is_nearest(rail);
    }
    if (!served) return fail(ErrorCode::unsupported, "{}", registration_->lost_rails.front());
    registration_->lost_nearest = !served_nearby;
    return std::move(registration_);
  }

 private:
  const Device& device_of(std::uint32_t rail) const { return *rails_[rail].port().device; }

  bool is_nearest(std::uint32_t rail) const {
    const std::span<const std::uint8_t> costs = memory_.rail_costs;
    return rail >= costs.size() || costs[rail] == std::ranges::min(costs);
  }

  void register_where(bool nearest) {
    std::vector<std::function<void()>> tasks;
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      if (std::ranges::any_of(devices_[i], [&](auto rail) { return is_nearest(rail); }) ==
          nearest) {
        tasks.emplace_back([this, i] { register_on_device(i); });
      }
    }
    if (memory_.size >= min_parallel_bytes) return device_of(0).backend().run_all(tasks);
    for (const auto& task : tasks) task();
  }

  void register_on_device(std::size_t number) {
    Rail& first = rails_[devices_[number].front()];
    const Device& device = *first.port().device;
    const bool relaxed = *device.options().relaxed_ordering;
    auto keys = memory_.gpu ? first.gpu_access().register_memory(memory_, exported_, relaxed)
                            : register_by_address(device, memory_, relaxed);
    for (const std::uint32_t rail : devices_[number]) {
      const Status usable = keys.and_then([&](const DeviceMemory&) {
        return memory_.gpu ? rails_[rail].prepare_flush(*memory_.gpu) : Status();
      });
      if (usable) {
        registration_->local[rail] = keys->local;
        registration_->remote[rail] = keys->remote;
        continue;
      }
      errors_[rail] =
          detail::about(rails_[rail].port().name,
                        device.is_removed() ? Error{ErrorCode::unsupported, removed_error().message}
                                            : usable.error());
    }
    if (keys) registration_->devices[number] = std::move(*keys);
  }

  std::deque<Rail>& rails_;
  const Memory& memory_;
  DmaBufs exported_;
  /// The rails of each device.
  std::vector<std::vector<std::uint32_t>> devices_;
  std::vector<std::optional<Error>> errors_;
  std::unique_ptr<RdmaRegistration> registration_ = std::make_unique<RdmaRegistration>();
};

}  // namespace

Result<std::unique_ptr<Registration>> register_on_rails(std::deque<Rail>& rails,
                                                        const Memory& memory) {
  if (memory.atomic_rail && !rails.at(*memory.atomic_rail).port().device->has_atomics()) {
    return fail(ErrorCode::unsupported, "{} has no atomics",
                rails[*memory.atomic_rail].port().name);
  }
  return RegistrationBuilder(rails, memory).run();
}

}  // namespace railio::rdma
