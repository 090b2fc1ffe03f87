#include "engine/transport/remote_region.h"

#include "engine/base/rail_keys.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

control::SlotTable to_table(const Available<SlotPools*>& slots) {
  if (!slots) return {.failure = slots.error().is_expected ? "" : slots.error().message};
  const SlotKeys& keys = (*slots)->lent->remote_keys();
  return {keys.count, keys.bytes, keys.heads, keys.payloads};
}

Available<SlotKeys> read_slots(const control::SlotTable& table) {
  if (!table.failure.empty())
    return fail(ErrorCode::unsupported, "the peer: {:.512}", table.failure);
  if (table.count == 0) return as_expected("the peer has no slots for its regions");
  return SlotKeys{table.count, table.bytes, table.heads, table.payloads};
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
    if (registration || slots) keys.costs = costs;
    if (registration) {
      keys.rails = (*registration)->remote;
    } else {
      keys.unavailable = to_wire(registration.error());
      keys.is_left_out = registration.error().is_expected;
    }
  }
  return info;
}

Result<RemotePtr> read_description(const control::RegionInfo& info,
                                   std::shared_ptr<PeerContext> peer) {
  const auto wrong = [&](std::string_view field, std::uint64_t value) {
    return protocol_error("region {} is described with {} {}", info.id, field, value);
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
    if (given.costs.size() > limits::rails) return wrong("a cost count of", given.costs.size());
    auto& [keys, slots, costs] = region->backends.emplace_back();
    slots = read_slots(given.slots);
    costs = given.costs;
    keys = given.rails;
    for (const RailKeys& rail : given.rails) {
      if (!rail.keys.empty() && !covers(rail, info.size))
        return wrong("keys that do not cover its size of", info.size);
    }
    if (const std::optional<Error> absent = error_of(given.unavailable))
      keys = tl::unexpected(
          Unavailable({ErrorCode::unsupported, to_string(*absent)}, given.is_left_out));
  }
  return region;
}

}  // namespace railio::detail
