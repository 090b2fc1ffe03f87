#include "engine/paths/mapped/mapped_path.h"

#include "engine/paths/mapped/mapped_binding.h"

namespace railio::detail {

std::shared_ptr<PeerMappings> PeerMappings::of(const PeerContext& peer) {
  const auto found = peer.paths.find(Path::mapped);
  return found == peer.paths.end() ? nullptr
                                   : std::static_pointer_cast<PeerMappings>(found->second);
}

bool PeerMappings::handle(const control::Message& message) {
  // Only the end that dialled offers regions.
  if (is_inbound_ ? holds_alternative<control::RegionsMapped>(message)
                  : holds_alternative<control::MapRegions>(message))
    return false;
  return dispatch(
             message,
             [this](const auto& body) -> decltype(importer->on(body)) { importer->on(body); }) ||
         dispatch(message,
                  [this](const auto& body) -> decltype(exporter->on(body)) { exporter->on(body); });
}

// A session that needs the copiers tries again, and reports the failure as its fallback.
void MappedPath::prepare(const Transport& /*transport*/, RegionState& region,
                         RegionState::OnBackend& entry) {
  if (region.memory.gpu && entry.registration && *context_.runtime.options.gpu_mapping)
    std::ignore = context_.gpus.copiers(*region.memory.gpu);
}

std::shared_ptr<PeerPath> MappedPath::attach(PeerContext& peer, bool is_inbound) {
  return std::make_shared<PeerMappings>(context_, peer.shared_from_this(), is_inbound);
}

std::unique_ptr<PathBinding> MappedPath::bind(BindRequest& request) {
  auto binding = std::make_unique<MappedBinding>(context_.runtime, request.peer, request.pairs);
  return binding->has_mappable_pairs() ? std::move(binding) : nullptr;
}

FindMapping MappedPath::mappings_of(const PeerContext& peer) const {
  return [&runtime = context_.runtime, mappings = PeerMappings::of(peer)](
             std::uint64_t source, MemoryKind destination) -> Result<MappingPtr> {
    if (!mappings) return fail(ErrorCode::closed, "the source was never mapped");
    return runtime.locked([&] { return mappings->importer->find(source, destination); });
  };
}

}  // namespace railio::detail
