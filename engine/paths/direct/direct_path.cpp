#include "engine/paths/direct/direct_path.h"

#include <algorithm>
#include <bit>

#include "engine/base/rail_keys.h"
#include "engine/paths/packed/slot_binding.h"

namespace railio::detail {

std::unique_ptr<PathBinding> DirectPath::bind(BindRequest& request) {
  const char* const forced = why_packing_is_forced(request, options_);
  request.obstacle =
      forced != nullptr ? as_expected(forced).value() : error_of(request.check_registered());
  if (request.obstacle) return nullptr;
  auto binding = std::make_unique<DirectBinding>(options_);
  for (const auto& [local, remote] : request.pairs) {
    binding->keys[local_side].push_back(
        (*local->backends[request.transport.index].registration)->local.get());
    binding->keys[remote_side].push_back(remote->backends[request.offer].keys->get());
  }
  request.keyed_rails = {keyed_rails(binding->keys[local_side]),
                         keyed_rails(binding->keys[remote_side])};
  return binding;
}

std::optional<ChunkRule> DirectBinding::rule_for(const Job& job, const RailSpeed& /*speed*/) const {
  std::uint64_t bytes = *options.chunk_bytes;
  // Each chunk costs a turn under the engine's lock. This many still end evenly on eight NICs.
  constexpr std::uint64_t enough_chunks = 256;
  constexpr std::uint64_t most_grown_bytes = 1 << 20;
  if (!options.chunk_bytes.given())
    bytes = std::clamp(std::bit_floor(job.plan.bytes / enough_chunks), bytes, most_grown_bytes);
  if (*options.max_chunks != 0)
    bytes = std::max(bytes, divide_up(job.plan.largest_page, *options.max_chunks));
  return ChunkRule{.binding = this, .max_bytes = bytes, .needs_claim = true};
}

std::unique_ptr<LaneDriver> DirectPath::make_target(AnyLane lane, const DriverSetting& setting,
                                                    std::unique_ptr<TargetHost> host) {
  return make_direct_target(
      std::move(lane.direct), setting.generation, setting.peer.id(), std::move(host),
      std::bind_front(&PackedPath::slots_to_lend, &packed_, std::cref(setting.transport)));
}

}  // namespace railio::detail
