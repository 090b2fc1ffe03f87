#include "backends/shm/shm_backend.h"
#include "backends/tcp/tcp_backend.h"
#include "backends/tracers.h"
#include "engine/base/errors.h"
#include "engine/runtime/platform.h"

#if RAILIO_WITH_RDMA
#include "backends/rdma/rdma_backend.h"
#endif
#if RAILIO_WITH_GPU
#include "backends/gpu/runtimes.h"
#endif

namespace railio {

void detail::add_builtins(Platform& platform) {
  platform.load_tracer = load_tracer;
  platform.backends.push_back(shm::backend_factory());
#if RAILIO_WITH_RDMA
  platform.backends.push_back(rdma::backend_factory(rdma::load_system_verbs));
#else
  platform.backends.push_back(
      {"rdma", [](const BackendContext&) -> Result<std::unique_ptr<Backend>> {
         return fail(ErrorCode::not_found, "this build has no RDMA support");
       }});
#endif
  platform.backends.push_back(tcp::backend_factory());
#if RAILIO_WITH_GPU
  platform.gpu_runtimes = gpu::LoadedRuntimes();
#else
  platform.gpu_runtimes = [] { return std::vector<std::shared_ptr<GpuRuntime>>(); };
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
