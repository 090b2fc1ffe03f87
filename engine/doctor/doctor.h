#pragma once

#include "engine/api/platform.h"
#include "railio/topology.h"

/// The public checks, on any platform.
namespace railio::detail {

/// Each engine needs a platform of its own.
using PlatformSource = std::function<Result<Platform>()>;

Result<Topology> inspect_topology(const Options& options, const Platform& platform);
Result<std::vector<Finding>> check_node(const Options& options, const PlatformSource& platforms,
                                        const Result<std::shared_ptr<GpuRuntime>>& gpu);
Result<PeerReport> check_peer(std::string_view endpoint, const Options& options,
                              const PlatformSource& platforms);

/// For backends that start with no engine around them. The options are resolved.
BackendContext bare_context(const Options& options, const Platform& platform);
/// An engine that only runs checks: it logs nothing, and nobody else can reach it.
Result<IOEngine> private_engine(Options options, const PlatformSource& platforms);

/// Writes to an engine's own memory and reads it back, and names the path that was used. The far
/// end is on the GPU `device` if there is a `gpu`.
Result<std::string> loop_back(const Options& options, const PlatformSource& platforms,
                              const std::shared_ptr<GpuRuntime>& gpu = nullptr, int device = 0);

}  // namespace railio::detail
