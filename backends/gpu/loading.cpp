#include <array>
#include <cstdlib>
#include <mutex>

#include "backends/gpu/runtimes.h"
#include "engine/base/text.h"

namespace railio::gpu {
namespace {

using Files = std::vector<std::string>;

// Always with a version: the bare name may be a ROCm 5 or a link-time stub.
Files hip_files() { return {"libamdhip64.so.7", "libamdhip64.so.6"}; }
Files cuda_files() { return {"libcuda.so.1"}; }

/// The files by name, and then in the toolkit's own folder, which is often not on the search path.
Files also_under(Files files, const char* variable, const char* usual, std::string_view folder) {
  const char* root = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): only reads
  for (const std::string& file : Files(files)) {
    files.push_back(fmt::format("{}/{}/{}", root != nullptr ? root : usual, folder, file));
  }
  return files;
}

Result<detail::Symbols> load_compiler(const Files& files, std::string_view name) {
  return detail::load_library(files).map_error([&](const Error& error) {
    return detail::make_error(ErrorCode::unsupported,
                              "the copy kernel needs {}, which is missing: {}", name,
                              error.message);
  });
}

struct Kind {
  Files (*files)();
  Result<detail::Symbols> (*load)();
  Result<detail::Symbols> (*load_compiler)();
  Result<std::shared_ptr<Vendor>> (*make)(const detail::Symbols&, LazySymbols);

  Result<std::shared_ptr<GpuRuntime>> bind(const detail::Symbols& symbols) const {
    return make(symbols, load_compiler).map(make_runtime);
  }
};

constexpr std::array kinds = {Kind{hip_files, load_hip, load_hiprtc, make_hip},
                              Kind{cuda_files, load_cuda, load_nvrtc, make_cuda}};

}  // namespace

Result<detail::Symbols> load_hip() {
  return detail::load_library(also_under(hip_files(), "ROCM_PATH", "/opt/rocm", "lib"));
}

Result<detail::Symbols> load_hiprtc() {
  // The runtime's own copy is sure to match it.
  if (auto runtime = load_hip(); runtime && (*runtime)("hiprtcCreateProgram") != nullptr)
    return runtime;
  return load_compiler(
      also_under({"libhiprtc.so.7", "libhiprtc.so.6"}, "ROCM_PATH", "/opt/rocm", "lib"), "hipRTC");
}

Result<detail::Symbols> load_cuda() { return detail::load_library(cuda_files()); }

Result<detail::Symbols> load_nvrtc() {
  Files files = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
  // A driver cannot load what a compiler of a later major version has made.
  int (*driver_version)(int*) = nullptr;
  int version = 0;
  const auto driver = detail::loaded_library(cuda_files());
  if (driver && detail::Binder(*driver).optional(driver_version, "cuDriverGetVersion") &&
      driver_version(&version) == 0) {
    files.erase(files.begin(), files.begin() + std::clamp(13 - version / 1000, 0, 2));
  }
  return load_compiler(also_under(files, "CUDA_HOME", "/usr/local/cuda", "lib64"), "NVRTC");
}

Result<std::shared_ptr<GpuRuntime>> load_any_runtime() {
  std::vector<std::string> reasons;
  for (const Kind& kind : kinds) {
    auto runtime = kind.load().and_then([&](const auto& symbols) { return kind.bind(symbols); });
    const Result<int> devices = runtime.and_then([](const auto& r) { return r->device_count(); });
    if (devices.value_or(0) > 0) return runtime;
    reasons.push_back(devices ? fmt::format("{} has no device", (*runtime)->name())
                              : devices.error().message);
  }
  return detail::fail(ErrorCode::not_found, "no GPU: {}", detail::joined(reasons, "; "));
}

struct LoadedRuntimes::State {
  std::mutex mutex;
  std::array<bool, kinds.size()> found{};
  std::vector<std::shared_ptr<GpuRuntime>> runtimes;
};

LoadedRuntimes::LoadedRuntimes() : state_(std::make_shared<State>()) {}

std::vector<std::shared_ptr<GpuRuntime>> LoadedRuntimes::operator()() const {
  const std::lock_guard lock(state_->mutex);
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (state_->found[i]) continue;
    const auto symbols = detail::loaded_library(kinds[i].files());
    if (!symbols) continue;
    state_->found[i] = true;
    if (auto runtime = kinds[i].bind(*symbols)) state_->runtimes.push_back(std::move(*runtime));
  }
  return state_->runtimes;
}

}  // namespace railio::gpu
