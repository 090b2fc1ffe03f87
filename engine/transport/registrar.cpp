#include "engine/transport/registrar.h"

#include <set>

#include "engine/base/host_memory.h"
#include "engine/base/text.h"
#include "engine/transport/data_path.h"

namespace railio::detail {
namespace {

Status check_range(const std::byte* address, std::size_t size) {
  if (size == 0) return fail(ErrorCode::invalid_argument, "the size is 0");
  if (address == nullptr) return fail(ErrorCode::invalid_argument, "the address is null");
  if ((Checked(reinterpret_cast<std::uintptr_t>(address)) + size).overflowed())
    return fail(ErrorCode::invalid_argument, "the address plus the size of {} overflows", size);
  return {};
}

Status check_options(const RegionOptions& options) {
  if (options.access > Access::write)
    return fail(ErrorCode::invalid_argument, "unknown access {}", static_cast<int>(options.access));
  if (options.name.size() <= limits::name_bytes && options.info.size() <= limits::info_bytes)
    return {};
  return fail(ErrorCode::invalid_argument,
              "a name may have {} bytes, and info {}; they have {} and {}", limits::name_bytes,
              limits::info_bytes, options.name.size(), options.info.size());
}

RailSet rails_at(const topology::Costs& costs, std::uint8_t cost) {
  return rails_where(first_rails(costs.size()), [&](RailId rail) { return costs[rail] == cost; });
}

}  // namespace

Result<RegionPtr> Registrar::open(std::byte* address, std::size_t size, bool may_write,
                                  const RegionOptions& options, const SharedMemory& shared) {
  const std::string subject =
      options.name.empty() ? "" : fmt::format(" '{}'", options.name.substr(0, limits::name_bytes));
  return open(subject, options, [&](RegionState& region) -> Status {
    RAILIO_TRY(check_range(address, size));
    region.allocation = shared.bytes;
    region.shared_file = shared.file;
    region.is_shared = shared.file != nullptr;
    region.memory = {address, size, options.access, true, std::nullopt};
    return inspect(region, may_write);
  });
}

Result<RegionPtr> Registrar::open(Files& files, const std::filesystem::path& path,
                                  const FileOptions& options) {
  const RegionOptions common{.name = options.name,
                             .access = options.access,
                             .leased = options.leased,
                             .info = options.info,
                             .backends = options.backends};
  return open(fmt::format(" '{:.4096}'", path.native()), common, [&](RegionState& region) {
    return files.open(path, options).map([&](std::shared_ptr<File> file) {
      region.kind = MemoryKind::file();
      region.memory = {nullptr, file->size, options.access, file->is_writable, std::nullopt};
      region.file = std::move(file);
    });
  });
}

Result<RegionPtr> Registrar::open(std::string_view subject, const RegionOptions& options,
                                  const std::function<Status(RegionState&)>& fill) {
  const auto refuse = [&](const Error& error) {
    return fail(about(fmt::format("cannot register{}", subject), error));
  };
  Status status = check_options(options).and_then([&] {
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
    RAILIO_TRY(choose_backends(*region, options.backends));
    RAILIO_TRY(fill(*region));
    return prepare(*region);
  });
  if (status) {
    status = runtime_.locked([&] {
      // Again, since the lock was released.
      return regions_.check_room(options.name).map([&] {
        region->owner = options.owner;
        for (RegionState::OnBackend& entry : region->backends) report_refusals(entry);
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
    RegionState::OnBackend& entry = region.backends.emplace_back();
    entry.is_wanted =
        names.empty() || std::ranges::count(names, lowered(transport.name), lowered) > 0;
    if (!entry.is_wanted) {
      entry.registration = as_expected("it is registered only with " + joined(names));
    } else if (const Unavailable* why = transport.unavailable()) {
      entry.registration = tl::unexpected(*why);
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
  region.may_vanish = host.from_file;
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
  place_pages(region);
  region.location = placement_.locate(region.memory);
  // A rail that comes from here on is left to LateRegistrar, which sees it by the costs' length.
  for (const Transport& transport : transports_) {
    RegionState::OnBackend& entry = region.backends[transport.index];
    if (entry.registration) entry.costs = costs(region.location, transport);
  }
  region.nic_atomics = region.nic_atomics && register_for_nic_atomics(region);
  return region.nic_atomics ? Status() : register_with_backends(region);
}

// Pages that were never touched lie nowhere yet, so no NIC is nearest. Pinning would fault them in
// anyway.
void Registrar::place_pages(const RegionState& region) const {
  const auto pins = [&](const Transport& transport) {
    return transport.is_one_sided && region.backends[transport.index].registration;
  };
  if (region.kind == MemoryKind() && placement_.locality().machine().nodes.size() > 1 &&
      std::ranges::any_of(transports_, pins))
    populate_pages(region.memory.address, region.memory.size, region.memory.writable);
}

// On the nearest rail that can.
bool Registrar::register_for_nic_atomics(RegionState& region) {
  for (const Transport& transport : transports_) {
    RegionState::OnBackend& entry = region.backends[transport.index];
    if (!transport.is_one_sided || !entry.registration) continue;
    std::multimap<std::uint8_t, RailId> rails;
    for (const std::uint8_t cost : entry.costs) rails.emplace(cost, rails.size());
    for (const auto& [cost, rail] : rails) {
      auto registered = std::make_shared<RegisteredMemory>(*transport.backend, region.memory);
      registered->set_atomic_rail(rail);
      std::vector<std::string> refusals;
      if (!registered->extend(first_rails(rails.size()), refusals) || !registered->has_atomics())
        continue;
      region.atomic_port = transport.rails[rail].info.name;
      for (RegionState::OnBackend& other : region.backends) {
        other.is_wanted = &other == &entry;
        other.registration = unsupported(
            fmt::format("it has nic_atomics, so only {} serves it", region.atomic_port));
      }
      entry.registration = std::move(registered);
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
    RegionState::OnBackend& entry = region.backends[transport.index];
    const auto& registration = entry.registration;
    if (!registration) {
      if (transport.absence) reasons.push_back(about(transport.name, registration.error()).message);
      continue;
    }
    register_nearest(region, transport, entry);
    if (registration && !entry.lost_nearest.empty() && !may_fall_back) {
      return fail(ErrorCode::unsupported,
                  "{}: its nearest NIC cannot serve it: {}; fallback is off", transport.name,
                  joined(entry.refusals, "; "));
    }
    for (DataPath* path : transport.paths) path->prepare(transport, region, entry);
    if (registration || entry.slots) {
      served = true;
      served_across_hosts |= !transport.shares_memory;
      continue;
    }
    const Error error =
        about(transport.name, region.file ? entry.slots.error() : registration.error());
    // With packing off, a file is left to the streams.
    if (region.file && entry.slots.error().is_expected) {
      reasons.push_back(error.message);
      continue;
    }
    const bool is_required = !served_across_hosts && !transport.shares_memory && !may_fall_back;
    if (error.code != ErrorCode::unsupported || is_required) return fail(error);
    reasons.push_back(error.message);
  }
  return served ? Status() : fail(ErrorCode::unsupported, "{}", joined(reasons, "; "));
}

// If none of the nearest rails supports the memory, the next nearest are tried.
void Registrar::register_nearest(const RegionState& region, const Transport& transport,
                                 RegionState::OnBackend& entry) {
  std::set<std::uint8_t> tiers(entry.costs.begin(), entry.costs.end());
  tiers.erase(forbidden);
  const auto registered =
      entry.registration && *entry.registration
          ? *entry.registration
          : std::make_shared<RegisteredMemory>(*transport.backend, region.memory);
  if (region.file) {
    // A NIC reaches only its slots, and a stream needs nothing.
    entry.registration = registered;
    if (transport.is_one_sided) entry.registration = as_expected("it is a file");
    if (!tiers.empty()) entry.asked_rails |= rails_at(entry.costs, *tiers.begin());
    return;
  }
  std::vector<std::string> refusals;
  std::optional<Error> first_error;
  for (const std::uint8_t tier : tiers) {
    const RailSet rails = transport.is_one_sided ? rails_at(entry.costs, tier) : all_rails;
    const Status status = registered->extend(rails, refusals);
    if (!status && !first_error) first_error = status.error();
    const bool is_nearest = tier == *tiers.begin();
    if (status && (!transport.is_one_sided || (registered->local->keyed() & rails) != 0)) {
      if (is_nearest || !refusals.empty()) entry.lost_nearest = is_nearest ? "" : refusals.front();
      entry.asked_rails |= rails;
      entry.registration = registered;
      entry.refusals = std::move(refusals);
      return;
    }
    if (!transport.is_one_sided ||
        (is_nearest && !status && status.error().code != ErrorCode::unsupported))
      break;
  }
  // Slots may still serve it.
  if (!tiers.empty()) entry.asked_rails |= rails_at(entry.costs, *tiers.begin());
  if (entry.registration && *entry.registration) return void(entry.refusals = std::move(refusals));
  entry.registration = tl::unexpected(from_backend(
      first_error.value_or(Error{ErrorCode::unsupported, "no rail has given it keys"})));
}

void Registrar::extend(RegionState& region, const Transport& transport,
                       RegionState::OnBackend& entry, RailSet rails) {
  const bool has_new_rails = entry.costs.size() < transport.rails.size();
  if (has_new_rails) entry.costs = costs(region.location, transport);
  if (region.nic_atomics) {
    // A port that has been reset takes over its old self's atomics.
    entry.registration.value()->set_atomic_rail(transport.rails.newest(region.atomic_port).value());
    std::vector<std::string> refusals;
    std::ignore = entry.registration.value()->extend(first_rails(entry.costs.size()), refusals);
    entry.asked_rails = first_rails(entry.costs.size());
    return;
  }
  if (has_new_rails) register_nearest(region, transport, entry);
  // One by one, so that a rail which refuses it takes no other along.
  for (RailId rail = 0; entry.registration && !region.file && rail < limits::rails; ++rail) {
    if (has_rail(rails, rail))
      std::ignore = (*entry.registration)->extend(only_rail(rail), entry.refusals);
  }
  entry.asked_rails |= rails;
  for (DataPath* path : transport.paths) path->prepare(transport, region, entry);
}

void Registrar::report_refusals(RegionState::OnBackend& entry) {
  const std::vector<std::string> refusals = std::exchange(entry.refusals, {});
  if (refusals.empty()) return;
  const bool falls_back = !entry.lost_nearest.empty();
  runtime_.counters->fallbacks += falls_back ? 1 : 0;
  if (std::exchange(falls_back ? *logged_lost_nearest_ : *logged_lost_rail_, true)) return;
  runtime_.log(LogLevel::warning, "{} will not use {}",
               falls_back ? "falling back to a farther NIC, since some memory" : "some memory",
               joined(refusals, "; "));
}

}  // namespace railio::detail
