#include "engine/transport/registrar.h"

#include "engine/base/host_memory.h"
#include "engine/base/text.h"
#include "engine/transport/data_path.h"

namespace railio::detail {
namespace {

Status check_arguments(const std::byte* address, std::size_t size, const RegionOptions& options) {
  if (size == 0) return fail(ErrorCode::invalid_argument, "the size is 0");
  if (address == nullptr) return fail(ErrorCode::invalid_argument, "the address is null");
  if ((Checked(reinterpret_cast<std::uintptr_t>(address)) + size).overflowed())
    return fail(ErrorCode::invalid_argument, "the address plus the size of {} overflows", size);
  if (options.access > Access::write)
    return fail(ErrorCode::invalid_argument, "unknown access {}", static_cast<int>(options.access));
  if (options.name.size() <= limits::name_bytes && options.info.size() <= limits::info_bytes)
    return {};
  return fail(ErrorCode::invalid_argument,
              "a name may have {} bytes, and info {}; they have {} and {}", limits::name_bytes,
              limits::info_bytes, options.name.size(), options.info.size());
}

}  // namespace

Result<RegionPtr> Registrar::open(std::byte* address, std::size_t size, bool may_write,
                                  const RegionOptions& options) {
  const auto refuse = [&](const Error& error) {
    const std::string name = options.name.substr(0, limits::name_bytes);
    return fail(
        about(name.empty() ? "cannot register" : fmt::format("cannot register '{}'", name), error));
  };
  Status status = check_arguments(address, size, options).and_then([&] {
    return runtime_.locked([&] {
      return regions_.check_room(options.name).map([this] { runtime_.background.add(); });
    });
  });
  if (!status) return refuse(status.error());

  RegionPtr region;
  status = catching([&]() -> Status {
    region = std::make_shared<RegionState>();
    region->name = options.name;
    region->leased = options.leased;
    region->nic_atomics = options.nic_atomics;
    region->info.assign(options.info.begin(), options.info.end());
    region->memory = {address, size, options.access, true, std::nullopt};
    RAILIO_TRY(choose_backends(*region, options.backends));
    RAILIO_TRY(inspect(*region, may_write));
    return prepare(*region);
  });
  if (status) {
    status = runtime_.locked([&] {
      // Again, since the lock was released.
      return regions_.check_room(options.name).map([&] {
        region->owner = options.owner;
        report_lost_rails(*region);
        regions_.add(region);
      });
    });
  }
  // Its registrations must go before the backends may.
  if (!status) region.reset();
  runtime_.locked([this] { runtime_.background.done(); });
  if (!status) return refuse(status.error());
  return region;
}

// Each backend that is to register the region is left with an empty registration.
Status Registrar::choose_backends(RegionState& region,
                                  const std::vector<std::string>& names) const {
  std::vector<std::string> known;
  for (const Transport& transport : transports_) {
    known.push_back(transport.name);
    auto& registration = region.backends.emplace_back().registration;
    if (!names.empty() && std::ranges::count(names, lowered(transport.name), lowered) == 0) {
      registration = as_expected("it is registered only with " + joined(names));
    } else if (transport.unavailable) {
      registration = tl::unexpected(*transport.unavailable);
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, lowered(name), lowered) > 0) continue;
    return fail(ErrorCode::invalid_argument,
                "backends: this engine has no '{:.64}'; choose from {}", name, joined(known));
  }
  return {};
}

Status Registrar::inspect(RegionState& region, bool may_write) {
  Memory& memory = region.memory;
  RAILIO_TRY_GET(gpu, gpus_.locate(memory.address, memory.size));
  memory.gpu = std::move(gpu);
  region.kind = MemoryKind(memory.gpu);
  region.reached_by = region.kind.gpu_bit();
  RAILIO_TRY_GET(host,
                 memory.gpu ? HostMemory() : inspect_host_memory(memory.address, memory.size));
  if (host.from_gpu_driver && !gpus_.has_runtime()) {
    return fail(ErrorCode::unsupported,
                "the memory is mapped from a GPU's driver, and this process has no runtime that "
                "railio can use; it needs ROCm 6 or later");
  }
  region.may_vanish = host.from_file && has_checked_copies();
  if (host.from_file && !region.may_vanish) {
    runtime_.log(
        LogLevel::warning,
        "'{}' is a mapped file, and this process may not call process_vm_writev; it will get "
        "SIGBUS if the file shrinks",
        region.name);
  }
  memory.writable = host.writable && may_write;
  if (!memory.writable && memory.access == Access::write) {
    return fail(ErrorCode::invalid_argument,
                "the memory is read-only; register it with access read or local");
  }
  if (region.nic_atomics && (memory.gpu || memory.access != Access::write))
    return fail(ErrorCode::invalid_argument, "nic_atomics is for host memory with access write");
  return {};
}

Status Registrar::prepare(RegionState& region) {
  region.nic_atomics = region.nic_atomics && register_for_nic_atomics(region);
  if (!region.nic_atomics) RAILIO_TRY(register_with_backends(region));
  // Only now, since pinning is what faults untouched pages in.
  region.location = placement_.locate(region.memory);
  for (const Transport& transport : transports_)
    region.backends[transport.index].costs = costs(region.location, transport);
  return {};
}

// On the nearest rail that can.
bool Registrar::register_for_nic_atomics(RegionState& region) {
  Memory memory = region.memory;
  const MemoryLocation location = placement_.locate(memory);
  for (const Transport& transport : transports_) {
    if (!transport.is_one_sided || !region.backends[transport.index].registration) continue;
    std::multimap<std::uint8_t, RailId> rails;
    for (const std::uint8_t cost : costs(location, transport)) rails.emplace(cost, rails.size());
    for (const auto& [cost, rail] : rails) {
      memory.atomic_rail = rail;
      auto registration = transport.backend->register_memory(memory);
      if (!registration || !(*registration)->atomics) continue;
      for (auto& other : region.backends) {
        other.registration = unsupported(fmt::format("it has nic_atomics, so only {} serves it",
                                                     transport.rails[rail].info.name));
      }
      region.backends[transport.index].registration = std::move(*registration);
      return true;
    }
  }
  runtime_.log(LogLevel::warning, "no NIC takes atomics on '{}', so this process executes them",
               region.name);
  return false;
}

Status Registrar::register_with_backends(RegionState& region) {
  const bool may_fall_back = *runtime_.options.fallback;
  std::vector<std::string> reasons;
  bool served = false;
  bool served_across_hosts = false;
  for (const Transport& transport : transports_) {
    auto& [registration, slots, rail_costs] = region.backends[transport.index];
    if (!registration) {
      if (transport.unavailable)
        reasons.push_back(about(transport.name, registration.error()).message);
      continue;
    }
    Memory memory = region.memory;
    if (transport.rails.size() > 1)
      memory.rail_costs = rail_costs = costs(placement_.locate(memory), transport);
    registration = transport.backend->register_memory(memory).map_error(from_backend);
    if (registration && (*registration)->lost_nearest && !may_fall_back) {
      return fail(ErrorCode::unsupported,
                  "{}: its nearest NIC cannot serve it: {}; fallback is off", transport.name,
                  joined((*registration)->lost_rails, "; "));
    }
    for (DataPath* path : transport.paths) path->prepare(transport, region, memory);
    if (registration || slots) {
      served = true;
      served_across_hosts |= !transport.shares_memory;
      continue;
    }
    const Error error = about(transport.name, registration.error());
    const bool is_required = !served_across_hosts && !transport.shares_memory && !may_fall_back;
    if (error.code != ErrorCode::unsupported || is_required) return fail(error);
    reasons.push_back(error.message);
  }
  return served ? Status() : fail(ErrorCode::unsupported, "{}", joined(reasons, "; "));
}

void Registrar::report_lost_rails(const RegionState& region) {
  for (const auto& [registration, slots, costs] : region.backends) {
    if (!registration || (*registration)->lost_rails.empty()) continue;
    const bool falls_back = (*registration)->lost_nearest;
    runtime_.counters->fallbacks += falls_back ? 1 : 0;
    if (std::exchange(falls_back ? *logged_lost_nearest_ : *logged_lost_rail_, true)) continue;
    runtime_.log(LogLevel::warning, "{} will not use {}",
                 falls_back ? "falling back to a farther NIC, since some memory" : "some memory",
                 joined((*registration)->lost_rails, "; "));
  }
}

}  // namespace railio::detail
