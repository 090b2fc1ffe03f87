#include "engine/transport/remote_region.h"

#include "engine/base/rail_keys.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

control::SlotTable to_table(const Available<SlotPools*>& slots) {
  if (!slots) return {.failure = slots.error().is_expected ? "" : slots.error().message};
  const SlotKeys& keys = (*slots)->lent->remote_keys();
  control::SlotTable table{keys.count, keys.bytes};
  for (const RailKeys& rail : keys.heads) table.heads.push_back(detail::to_table(rail));
  for (const RailKeys& rail : keys.payloads) table.payloads.push_back(detail::to_table(rail));
  return table;
}

Available<SlotKeys> read_slots(const control::SlotTable& table) {
  if (!table.failure.empty())
    return fail(ErrorCode::unsupported, "the peer: {:.512}", table.failure);
  if (table.count == 0) return as_expected("the peer has no slots for its regions");
  SlotKeys keys{table.count, table.bytes};
  for (const control::KeyTable& rail : table.heads) keys.heads.push_back(to_keys(rail));
  for (const control::KeyTable& rail : table.payloads) keys.payloads.push_back(to_keys(rail));
  return keys;
}

}  // namespace

control::RegionInfo describe(const RegionState& region) {
  control::RegionInfo info{region.id,
                           region.name,
                           region.memory.size,
                           static_cast<std::uint8_t>(region.memory.access),
                           region.kind.code(),
                           region.info,
                           {},
                           region.leased,
                           region.address(),
                           region.nic_atomics};
  for (const auto& [registration, slots, costs] : region.backends) {
    control::RegionKeys& keys = info.backends.emplace_back();
    keys.slots = to_table(slots);
    if (registration || slots) keys.costs = to_bytes(costs);
    if (registration) {
      for (const RailKeys& rail : (*registration)->remote)
        keys.rails.push_back(detail::to_table(rail));
    } else {
      keys.unavailable = to_verdict(registration.error());
      keys.is_left_out = registration.error().is_expected;
    }
  }
  return info;
}

Result<RemotePtr> read_description(const control::RegionInfo& info,
                                   std::shared_ptr<PeerContext> peer) {
  const auto wrong = [&](std::string_view field, std::uint64_t value) {
    return protocol_error(fmt::format("region {} is described with {} {}", info.id, field, value));
  };
  const std::optional<MemoryKind> kind = MemoryKind::from_code(info.memory_kind);
  if (info.id == 0) return wrong("the id", 0);
  if (info.access > static_cast<std::uint8_t>(Access::write))
    return wrong("the access", info.access);
  if (!kind) return wrong("the kind of memory", info.memory_kind);
  if (info.backends.size() != peer->introduction().backends.size())
    return wrong("a backend count of", info.backends.size());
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
  region->info = info.info;
  for (const control::RegionKeys& given : info.backends) {
    auto& [keys, slots, costs] = region->backends.emplace_back();
    slots = read_slots(given.slots);
    costs = to_costs(given.costs);
    for (const control::KeyTable& rail : given.rails) {
      keys->push_back(to_keys(rail));
      if (!rail.keys.empty() && !covers(keys->back(), info.size))
        return wrong("keys that do not cover its size of", info.size);
    }
    if (const std::optional<Error> absent = error_of(given.unavailable))
      keys = tl::unexpected(
          Unavailable({ErrorCode::unsupported, to_string(*absent)}, given.is_left_out));
  }
  return region;
}

}  // namespace railio::detail
