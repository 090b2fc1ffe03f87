#include "engine/transport/remote_region.h"

#include "engine/base/rail_keys.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

// `tried` is read first, since a helper thread may be adding keys.
control::KeyList to_list(const KeyTable& table) { return {table.tried(), table.by_rail()}; }

control::SlotTable to_table(const Available<SlotPools*>& slots) {
  if (!slots) return {.failure = slots.error().is_expected ? "" : slots.error().message};
  const SlotKeys& keys = (*slots)->lent->remote_keys();
  return {keys.count, keys.bytes, to_list(*keys.heads), to_list(*keys.payloads)};
}

void read_slots(const control::SlotTable& table, Available<SlotKeys>& slots) {
  if (!slots && !table.failure.empty()) {
    slots = unsupported(fmt::format("the peer: {:.512}", table.failure));
  } else if (!slots && (table.count == 0 || table.bytes == 0)) {
    slots = as_expected("the peer has no slots for its regions");
  } else if (!slots) {
    slots = SlotKeys{table.count, table.bytes, std::make_shared<KeyTable>(),
                     std::make_shared<KeyTable>()};
  }
  if (!slots) return;
  slots->heads->add(table.heads.tried, table.heads.rails, slots->count * SlotKeys::head_bytes);
  slots->payloads->add(table.payloads.tried, table.payloads.rails,
                       std::uint64_t{slots->count} * slots->bytes);
}

tl::unexpected<Error> wrongly_described(std::uint64_t region, std::string_view field,
                                        std::uint64_t value) {
  return protocol_error("region {} is described with {} {}", region, field, value);
}

}  // namespace

std::vector<control::RegionKeys> describe_keys(const RegionState& region) {
  std::vector<control::RegionKeys> all;
  for (const RegionState::OnBackend& entry : region.backends) {
    control::RegionKeys& keys = all.emplace_back();
    keys.slots = to_table(entry.slots);
    if (entry.registration || entry.slots) keys.costs = entry.costs;
    if (entry.registration) {
      keys.keys = to_list(*(*entry.registration)->remote);
    } else {
      keys.unavailable = to_wire(entry.registration.error());
      keys.is_left_out = entry.registration.error().is_expected;
    }
  }
  return all;
}

// Lanes may be using what is known already, so that stays as it is.
Status read_keys(const std::vector<control::RegionKeys>& backends, RemoteRegionState& region) {
  if (backends.size() != region.peer->introduction().backends.size())
    return wrongly_described(region.id, "a backend count of", backends.size());
  region.backends.resize(backends.size());
  for (std::size_t i = 0; i < backends.size(); ++i) {
    const control::RegionKeys& given = backends[i];
    RemoteRegionState::OnBackend& entry = region.backends[i];
    if (given.costs.size() > limits::rails)
      return wrongly_described(region.id, "a cost count of", given.costs.size());
    for (const RailKeys& rail : given.keys.rails) {
      if (!rail.keys.empty() && !covers(rail, region.size))
        return wrongly_described(region.id, "keys that do not cover its size of", region.size);
    }
    entry.costs = given.costs;
    read_slots(given.slots, entry.slots);
    if (const std::optional<Error> absent = error_of(given.unavailable); absent && !entry.keys) {
      entry.keys = tl::unexpected(
          Unavailable({ErrorCode::unsupported, to_string(*absent)}, given.is_left_out));
      continue;
    }
    if (!entry.keys) entry.keys = std::make_shared<KeyTable>();
    (*entry.keys)->add(given.keys.tried, given.keys.rails, region.size);
  }
  return {};
}

control::RegionInfo describe(const RegionState& region) {
  return {region.id,
          region.name,
          region.memory.size,
          static_cast<std::uint8_t>(region.memory.access),
          region.kind.code(),
          region.info,
          describe_keys(region),
          region.leased,
          region.address(),
          region.nic_atomics,
          region.is_shared,
          region.file ? region.file->description : "",
          region.file ? region.file->disk : std::uint8_t{0}};
}

Result<RemotePtr> read_description(const control::RegionInfo& info,
                                   std::shared_ptr<PeerContext> peer) {
  const auto wrong = std::bind_front(wrongly_described, info.id);
  const std::optional<MemoryKind> kind = MemoryKind::from_code(info.memory_kind);
  if (info.id == 0) return wrong("the id", 0);
  if (info.access > static_cast<std::uint8_t>(Access::write))
    return wrong("the access", info.access);
  if (!kind) return wrong("the kind of memory", info.memory_kind);
  if ((Checked(info.address) + info.size).overflowed())
    return wrong("the overflowing size", info.size);

  auto region = std::make_shared<RemoteRegionState>();
  region->peer = std::move(peer);
  region->id = info.id;
  region->kind = *kind;
  region->name = info.name;
  region->size = info.size;
  region->access = static_cast<Access>(info.access);
  region->leased = info.leased;
  region->address = info.address;
  region->nic_atomics = info.nic_atomics;
  region->is_shared = info.is_shared;
  region->file_io = info.file_io.substr(0, 64);
  region->disk = info.disk;
  region->info = info.info;
  RAILIO_TRY(read_keys(info.backends, *region));
  return region;
}

}  // namespace railio::detail
