#include "engine/core/regions.h"

#include "engine/base/checked.h"
#include "engine/base/host_memory.h"
#include "engine/base/mapped_files.h"
#include "engine/base/text.h"
#include "engine/core/core.h"
#include "engine/core/gpus.h"
#include "engine/core/server.h"
#include "engine/core/sessions.h"
#include "engine/core/slot_store.h"
#include "engine/mapped/exporter.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

Status check_arguments(const std::byte* address, std::size_t size, const RegionOptions& options) {
  if (address == nullptr || size == 0) {
    return fail(ErrorCode::invalid_argument, "the address is null or the size is 0");
  }
  if ((Checked(reinterpret_cast<std::uintptr_t>(address)) + size).overflowed()) {
    return fail(ErrorCode::invalid_argument, "the address plus the size overflows");
  }
  if (options.access > Access::write) return fail(ErrorCode::invalid_argument, "unknown access");
  if (options.name.size() > limits::name_bytes || options.info.size() > limits::info_bytes) {
    return fail(ErrorCode::invalid_argument, "a name may have {} bytes, and info {}",
                limits::name_bytes, limits::info_bytes);
  }
  return {};
}

}  // namespace

Result<RegionPtr> Regions::open(std::byte* address, std::size_t size, bool may_write,
                                const RegionOptions& options) {
  const auto refuse = [&](const Status& status) {
    const std::string name = options.name.substr(0, limits::name_bytes);
    return fail(about(name.empty() ? "cannot register" : fmt::format("cannot register '{}'", name),
                      status.error()));
  };
  Status status = check_arguments(address, size, options);
  if (status) {
    const auto lock = core_.lock();
    status = check_name(options.name);
    if (status) core_.begin_errand();
  }
  if (!status) return refuse(status);

  RegionPtr region;
  status = catching([&] {
    region = std::make_shared<RegionState>();
    region->name = options.name;
    region->leased = options.leased;
    region->nic_atomics = options.nic_atomics;
    region->info.assign(options.info.begin(), options.info.end());
    region->memory = {address, size, options.access, true, std::nullopt};
    return choose_backends(*region, options.backends).and_then([&] {
      return prepare(*region, may_write);
    });
  });
  if (status) {
    const auto lock = core_.lock();
    // Again, since the lock was let go.
    status = check_name(options.name);
    if (status) {
      region->id = ++last_id_;
      region->owner = options.owner;
      region->holds = 1;
      open_[region->id] = region;
      core_.placement.region_opened(region->home);
      if (!region->name.empty()) by_name_[region->name] = region;
      report_lost_rails(*region);
      core_.end_errand();
      return region;
    }
  }
  region.reset();
  {
    const auto lock = core_.lock();
    core_.end_errand();
  }
  return refuse(status);
}

Status Regions::check_name(const std::string& name) const {
  RAILIO_TRY(core_.check_open());
  if (by_name_.contains(name)) return fail(ErrorCode::invalid_argument, "the name is taken");
  if (open_.size() >= limits::regions) {
    return fail(ErrorCode::exhausted, "an engine holds at most {} regions", limits::regions);
  }
  return {};
}

// Each backend that is to register the region is left with an empty registration.
Status Regions::choose_backends(RegionState& region, const std::vector<std::string>& names) const {
  std::vector<std::string> known;
  for (const BackendSlot& slot : core_.backends) {
    known.push_back(slot.name);
    auto& registration = region.registrations.emplace_back();
    if (!names.empty() && std::ranges::count(names, lowered(slot.name), lowered) == 0) {
      registration = fail(ErrorCode::not_found, "it is registered only with {}", joined(names));
    } else if (slot.unavailable) {
      registration = fail(*slot.unavailable);
    }
    region.slots.emplace_back(fail(ErrorCode::not_found, "a region has nic_atomics"));
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, lowered(name), lowered) > 0) continue;
    return fail(ErrorCode::invalid_argument,
                "backends: this engine has no '{:.64}'; choose from {}", name, joined(known));
  }
  return {};
}

Status Regions::prepare(RegionState& region, bool may_write) {
  Memory& memory = region.memory;
  auto gpu = core_.gpus->locate(memory.address, memory.size);
  RAILIO_TRY(gpu);
  memory.gpu = std::move(*gpu);
  if (memory.gpu) region.reached_by = std::uint64_t{1} << memory.gpu->number;

  const auto host = memory.gpu ? HostMemory() : inspect_host_memory(memory.address, memory.size);
  RAILIO_TRY(host);
  if (host->from_gpu_driver && core_.platform.gpu_runtimes().empty()) {
    return fail(ErrorCode::unsupported,
                "the memory is mapped from a GPU's driver, and this process has no runtime that "
                "railio can use; it needs ROCm 6 or later");
  }
  region.may_vanish = host->from_file && has_checked_copies();
  if (host->from_file && !region.may_vanish) {
    core_.log(LogLevel::warning,
              "'{}' is a mapped file, and this process may not call process_vm_writev; it will get "
              "SIGBUS if the file shrinks",
              region.name);
  }
  memory.writable = host->writable && may_write;
  if (!memory.writable && memory.access == Access::write) {
    return fail(ErrorCode::invalid_argument,
                "the memory is read-only; register it with access read or local");
  }
  if (region.nic_atomics && (memory.gpu || memory.access != Access::write)) {
    return fail(ErrorCode::invalid_argument, "nic_atomics is for host memory with access write");
  }
  region.nic_atomics = region.nic_atomics && register_for_nic_atomics(region);
  if (!region.nic_atomics) RAILIO_TRY(register_with_backends(region));
  // Only now, since pinning is what brings untouched pages into being.
  region.home = core_.placement.home_of(memory);
  for (const BackendSlot& slot : core_.backends) {
    region.costs.push_back(core_.placement.locality().costs(region.home, slot.rails));
  }
  return {};
}

// On the nearest rail that can.
bool Regions::register_for_nic_atomics(RegionState& region) {
  Memory memory = region.memory;
  const Home home = core_.placement.home_of(memory);
  for (std::size_t backend = 0; backend < core_.backends.size(); ++backend) {
    const BackendSlot& slot = core_.backends[backend];
    if (slot.path != Path::direct || !region.registrations[backend]) continue;
    const topology::Costs costs = core_.placement.locality().costs(home, slot.rails);
    std::multimap<std::uint8_t, std::uint32_t> rails;
    for (std::uint32_t rail = 0; rail < costs.size(); ++rail) rails.emplace(costs[rail], rail);
    for (const auto& [cost, rail] : rails) {
      memory.atomic_rail = rail;
      auto registration = slot.backend->register_memory(memory);
      if (!registration || !(*registration)->atomics) continue;
      for (auto& other : region.registrations) {
        other = fail(ErrorCode::unsupported, "it has nic_atomics, so only {} serves it",
                     slot.rails[rail].name);
      }
      region.registrations[backend] = std::move(registration);
      return true;
    }
  }
  core_.log(LogLevel::warning, "no NIC takes atomics on '{}', so this process executes them",
            region.name);
  return false;
}

Status Regions::register_with_backends(RegionState& region) {
  std::vector<std::string> reasons;
  bool served = false;
  bool served_across_hosts = false;
  for (std::size_t backend = 0; backend < core_.backends.size(); ++backend) {
    const BackendSlot& slot = core_.backends[backend];
    auto& registration = region.registrations[backend];
    if (!registration) {
      if (slot.unavailable) reasons.push_back(about(slot.name, registration.error()).message);
      continue;
    }
    Memory memory = region.memory;
    topology::Costs costs;
    if (slot.rails.size() > 1) {
      memory.rail_costs = costs =
          core_.placement.locality().costs(core_.placement.home_of(memory), slot.rails);
    }
    registration = slot.backend->register_memory(memory);
    if (registration && (*registration)->lost_nearest && !*core_.options.fallback) {
      return fail(ErrorCode::unsupported,
                  "{}: its nearest NIC cannot serve it: {}; fallback is off", slot.name,
                  joined((*registration)->lost_rails, "; "));
    }
    if (registration && slot.path == Path::packed && memory.gpu) {
      // Whatever the cause, other backends can still serve the region.
      if (const Status prepared = prepare_gpu(region, slot); !prepared) {
        registration = fail(ErrorCode::unsupported, "{}", prepared.error().message);
      }
    }
    // Slots also serve GPU memory that no NIC can register, which is a fall-back unless asked for.
    const bool may_pack =
        registration || (region.memory.gpu && registration.error().code == ErrorCode::unsupported &&
                         (*core_.options.fallback || *core_.options.packing == true));
    if (slot.path == Path::direct && may_pack) {
      region.slots[backend] = core_.slots->prepare(backend, memory, registration.has_value());
    }
    const bool serves = registration || region.slots[backend];
    if (!serves) {
      const Error error = about(slot.name, registration.error());
      const bool first_choice_is_required =
          !served_across_hosts && !slot.shares_memory && !*core_.options.fallback;
      if (error.code != ErrorCode::unsupported || first_choice_is_required) return fail(error);
      reasons.push_back(error.message);
    }
    served |= serves;
    served_across_hosts |= serves && !slot.shares_memory;
  }
  if (!served) return fail(ErrorCode::unsupported, "{}", joined(reasons, "; "));
  return {};
}

// Now, since allocating and loading code can hold up the application's own GPU work later.
Status Regions::prepare_gpu(RegionState& region, const BackendSlot& slot) {
  const Memory::Gpu& gpu = *region.memory.gpu;
  const auto stages = core_.gpus->stages(gpu, [&](const auto& allocate) {
    core_.placement.run_near(core_.placement.home_of(region.memory), allocate);
  });
  RAILIO_TRY(stages);
  region.stages = *stages;
  // A session that needs these tries again, and reports the failure as its fall-back.
  if (slot.shares_memory && *core_.options.gpu_mapping) std::ignore = core_.gpus->copiers(gpu);
  return {};
}

void Regions::report_lost_rails(const RegionState& region) {
  for (const auto& registration : region.registrations) {
    if (!registration || (*registration)->lost_rails.empty()) continue;
    const bool falls_back = (*registration)->lost_nearest;
    core_.counters.fallbacks += falls_back ? 1 : 0;
    if (std::exchange(falls_back ? logged_lost_nearest_ : logged_lost_rail_, true)) continue;
    core_.log(LogLevel::warning, "{} will not use {}",
              falls_back ? "falling back to a farther NIC, since some memory" : "some memory",
              joined((*registration)->lost_rails, "; "));
  }
}

Result<RegionPtr> Regions::find(std::uint64_t id) const {
  const auto found = open_.find(id);
  if (found == open_.end()) {
    return id <= last_id_ ? fail(ErrorCode::closed, "region {} is closed", id)
                          : fail(ErrorCode::not_found, "there is no region {}", id);
  }
  if (found->second->memory.access == Access::local) {
    return fail(ErrorCode::denied, "{} is for its owner's own use", found->second->label());
  }
  return found->second;
}

Result<RegionPtr> Regions::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found != by_name_.end()) return find(found->second->id);
  return fail(ErrorCode::not_found, "there is no open region '{}'",
              name.substr(0, limits::name_bytes));
}

std::vector<RegionPtr> Regions::named() const {
  std::vector<RegionPtr> regions;
  for (const auto& [name, region] : by_name_) {
    if (region->memory.access != Access::local) regions.push_back(region);
  }
  return regions;
}

void Regions::release(const RegionPtr& region) {
  if (--region->holds == 0) close({region});
}

void Regions::close(std::vector<RegionPtr> regions) {
  std::erase_if(regions,
                [](const RegionPtr& region) { return std::exchange(region->closing, true); });
  std::vector<Condition> awaited;
  for (const RegionPtr& region : regions) {
    ++closing_;
    region->gate.seal();
    by_name_.erase(region->name);
    open_.erase(region->id);
    core_.placement.region_closed(region->home);
    awaited.push_back(core_.sessions->end_all(region->sessions, region->closed_error()));
    awaited.push_back(core_.server->recall(region->id));
    awaited.push_back(recall_mappings(core_, *region));
  }
  // One trigger for all, since each trigger is looked at whenever the lock is released.
  core_.monitor.when(
      [awaited = std::move(awaited)]() mutable {
        while (!awaited.empty() && awaited.back()()) awaited.pop_back();
        return awaited.empty();
      },
      [this, regions = std::move(regions)] {
        for (const RegionPtr& region : regions) finish_closing(region);
      });
}

void Regions::finish_closing(const RegionPtr& region) {
  if (!region->gate.shut()) {
    // A lane is in the middle of one copy, and leaves without taking the lock.
    core_.timers.at(core_.now() + std::chrono::microseconds(100),
                    [this, region] { finish_closing(region); });
    return;
  }
  core_.offload(
      [region] {
        region->registrations.clear();
        region->owner.reset();
      },
      [this, region] {
        --closing_;
        region->finish();
      });
}

void Regions::seal_all() const {
  for (const auto& [id, region] : open_) region->gate.seal();
}

void Regions::drop_all() {
  for (const auto& [id, region] : open_) {
    region->registrations.clear();
    region->owner.reset();
  }
}

void Regions::close_all() {
  std::vector<RegionPtr> all;
  all.reserve(open_.size());
  for (const auto& [id, region] : open_) all.push_back(region);
  close(std::move(all));
}

}  // namespace railio::detail
