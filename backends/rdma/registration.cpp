#include <algorithm>

#include "backends/rdma/errors.h"
#include "backends/rdma/rail.h"
#include "engine/base/rail_set.h"

namespace railio::rdma {
namespace {

/// Below this size, starting a thread takes longer than pinning.
constexpr std::size_t min_parallel_bytes = 1 << 20;

struct RdmaRegistration final : Registration {
  /// From Device::keep().
  std::vector<std::shared_ptr<void>> mrs;
};

class RegistrationBuilder {
 public:
  RegistrationBuilder(const std::vector<std::shared_ptr<Rail>>& rails, const Memory& memory)
      : rails_(rails), memory_(memory), exported_(memory), errors_(rails.size()) {
    registration_->local.resize(rails.size());
    registration_->remote.resize(rails.size());
    registration_->atomics = memory.atomic_rail.has_value();
    for (std::uint32_t rail = 0; rail < rails.size(); ++rail) {
      if (!is_asked_for(rail)) continue;
      if (!rails[rail]) {
        errors_[rail] = Error{ErrorCode::unsupported, removed_error().message};
      } else if (std::ranges::count(devices_, rails[rail]->port().device) == 0) {
        devices_.push_back(rails[rail]->port().device);
      }
    }
    registration_->mrs.resize(devices_.size());
  }

  Result<std::unique_ptr<Registration>> run() {
    std::vector<std::function<void()>> tasks;
    for (std::size_t i = 0; i < devices_.size(); ++i)
      tasks.emplace_back([this, i] { register_on_device(i); });
    if (memory_.size >= min_parallel_bytes && !tasks.empty()) {
      devices_.front()->backend().run_all(tasks);
    } else {
      for (const auto& task : tasks) task();
    }
    for (const std::optional<Error>& error : errors_) {
      if (error && error->code != ErrorCode::unsupported) return fail(*error);
      if (error) registration_->lost_rails.push_back(error->message);
    }
    if (std::ranges::any_of(registration_->local,
                            [](const RailKeys& rail) { return !rail.keys.empty(); }))
      return std::move(registration_);
    return fail(ErrorCode::unsupported, "{}",
                registration_->lost_rails.empty() ? removed_error().message
                                                  : registration_->lost_rails.front());
  }

 private:
  bool is_asked_for(std::uint32_t rail) const {
    return detail::has_rail(memory_.rails, rail) && memory_.atomic_rail.value_or(rail) == rail;
  }

  void register_on_device(std::size_t number) {
    Device& device = *devices_[number];
    const bool relaxed = *device.options().relaxed_ordering;
    std::optional<Result<DeviceMemory>> keys;
    const auto serve = [&](std::uint32_t id) -> Status {
      Rail& rail = *rails_[id];
      if (!keys) {
        keys = memory_.gpu ? rail.gpu_access().register_memory(memory_, exported_, relaxed)
                           : register_by_address(device, memory_, relaxed);
      }
      RAILIO_TRY(*keys);
      if (memory_.gpu) RAILIO_TRY(rail.prepare_flush(*memory_.gpu));
      registration_->local[id] = (*keys)->local;
      registration_->remote[id] = (*keys)->remote;
      return {};
    };
    // The ports of one device share its MRs, so those that were not asked for get them for nothing.
    for (const bool asked : {true, false}) {
      for (std::uint32_t id = 0; id < rails_.size(); ++id) {
        if (!rails_[id] || rails_[id]->port().device.get() != &device ||
            is_asked_for(id) != asked || (!asked && memory_.atomic_rail))
          continue;
        if (const Status served = serve(id); !served && asked) {
          errors_[id] = detail::about(rails_[id]->port().name,
                                      device.is_removed()
                                          ? Error{ErrorCode::unsupported, removed_error().message}
                                          : served.error());
        }
      }
    }
    if (keys && *keys) registration_->mrs[number] = device.keep(std::move((*keys)->mrs));
  }

  const std::vector<std::shared_ptr<Rail>>& rails_;
  const Memory& memory_;
  DmaBufs exported_;
  std::vector<std::shared_ptr<Device>> devices_;
  std::vector<std::optional<Error>> errors_;
  std::unique_ptr<RdmaRegistration> registration_ = std::make_unique<RdmaRegistration>();
};

}  // namespace

Result<std::unique_ptr<Registration>> register_on_rails(
    const std::vector<std::shared_ptr<Rail>>& rails, const Memory& memory) {
  const Rail* const rail = memory.atomic_rail ? rails.at(*memory.atomic_rail).get() : nullptr;
  if (rail != nullptr && !rail->port().device->has_atomics())
    return fail(ErrorCode::unsupported, "{} has no atomics", rail->port().name);
  return RegistrationBuilder(rails, memory).run();
}

}  // namespace railio::rdma
