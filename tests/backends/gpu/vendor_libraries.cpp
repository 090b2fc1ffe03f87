// What the real HIP and CUDA libraries can show with no GPU at hand.
#include <cstdlib>

#include "backends/gpu/runtimes.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

constexpr unsigned machine_cuda = 190;
constexpr unsigned machine_amdgpu = 224;

void check_code(const Result<Bytes>& compiled, unsigned machine) {
  REQUIRE_OK(compiled);
  const std::string_view code = as_text(*compiled);
  REQUIRE((code.size() > 64 && code.starts_with("\177ELF")));
  CHECK(static_cast<unsigned char>(code[18]) == machine);
  CHECK(has(code, gpu::copy_kernel_name));
}

TEST_CASE("hipRTC compiles the kernel for gfx942", "[real-hip]") {
  gpu::KernelCompiler compiler(gpu::hiprtc, gpu::load_hiprtc);
  const auto& compiled = compiler.compile(gpu::copy_kernel_code(), "gfx942:sramecc+:xnack-");
  check_code(compiled, machine_amdgpu);
  CHECK(has(as_text(*compiled), "gfx942"));
}

TEST_CASE("hipRTC's silence about its temporary folder is explained", "[real-hip]") {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
  setenv("TMPDIR", "/proc/none", 1);
  gpu::KernelCompiler compiler(gpu::hiprtc, gpu::load_hiprtc);
  CHECK_ERROR(unsupported, "TMPDIR", compiler.compile(gpu::copy_kernel_code(), "gfx942"));
  unsetenv("TMPDIR");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST_CASE("the real HIP runtime binds, and takes host memory for what it is", "[real-hip]") {
  const detail::Symbols library = must(gpu::load_hip());
  CHECK(library("hsa_amd_portable_export_dmabuf") != nullptr);
  CHECK(library("hsa_amd_vmem_retain_alloc_handle") != nullptr);
  const auto runtimes = gpu::loaded_runtimes()();
  REQUIRE((!runtimes.empty() && runtimes[0]->name() == "hip"));
  CHECK_OK(runtimes[0]->device_count());
  Bytes host(4096);
  const IOEngine engine = must(IOEngine::create("engine", {.backends = {"tcp"}}));
  CHECK(!must(engine.register_memory(host)).on_gpu());
}

TEST_CASE("NVRTC compiles the kernel for sm_90", "[real-nvrtc]") {
  gpu::KernelCompiler compiler(gpu::nvrtc, gpu::load_nvrtc);
  check_code(compiler.compile(gpu::copy_kernel_code(), "sm_90"), machine_cuda);
  CHECK_ERROR(unsupported, "sm_1 (error", compiler.compile(gpu::copy_kernel_code(), "sm_1"));
}

}  // namespace
}  // namespace railio::test
