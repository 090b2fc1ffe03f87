#include "backends/builtin.h"

#include "backends/shm/shm_backend.h"
#include "backends/tcp/tcp_backend.h"
#include "engine/base/errors.h"

#if RAILIO_WITH_RDMA
#include "backends/rdma/rdma_backend.h"
#endif
#if RAILIO_WITH_GPU
#include "backends/gpu/runtimes.h"
#endif

namespace railio {

std::vector<BackendFactory> detail::builtin_backends() {
#if RAILIO_WITH_RDMA
  const BackendFactory rdma = rdma::backend_factory(rdma::load_system_verbs);
#else
  const BackendFactory rdma{"rdma", [](const BackendContext&) -> Result<std::unique_ptr<Backend>> {
                              return fail(ErrorCode::not_found, "this build has no RDMA support");
                            }};
#endif
  return {shm::backend_factory(), rdma, tcp::backend_factory()};
}

std::function<std::vector<std::shared_ptr<GpuRuntime>>()> detail::loaded_gpu_runtimes() {
#if RAILIO_WITH_GPU
  return gpu::loaded_runtimes();
#else
  return [] { return std::vector<std::shared_ptr<GpuRuntime>>(); };
#endif
}

Result<std::shared_ptr<GpuRuntime>> load_gpu_runtime() {
#if RAILIO_WITH_GPU
  return gpu::load_any_vendor().map(gpu::make_runtime);
#else
  return detail::fail(ErrorCode::not_found, "this build has no GPU support");
#endif
}

}  // namespace railio
