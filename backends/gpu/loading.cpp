#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "backends/gpu/runtimes.h"
#include "engine/base/mutex.h"
#include "engine/base/text.h"

namespace railio::gpu {
namespace {

using Files = std::vector<std::string>;

// Frameworks ship HIP under names of their own. Binding it refuses a ROCm 5.
Files loaded_hip_files() { return detail::loaded_files("libamdhip64"); }
// Always with a version: the bare name may be a link-time stub.
Files cuda_files() { return {"libcuda.so.1"}; }

/// The files by name, and then in the toolkit's own folder, which is often not on the search path.
Files with_toolkit_paths(Files files, const char* variable, const char* usual,
                         std::string_view folder) {
  const char* root = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): only reads
  for (const std::string& file : Files(files))
    files.push_back(fmt::format("{}/{}/{}", root != nullptr ? root : usual, folder, file));
  return files;
}

Result<detail::Symbols> load_compiler(const Files& files, std::string_view name) {
  return detail::load_library(files).map_error([&](const Error& error) {
    return detail::make_error(ErrorCode::unsupported,
                              "this build has no copy kernel that this GPU's driver loads, and "
                              "compiling one needs {}, which is missing: {}",
                              name, error.message);
  });
}

/// NVRTC asks the loader for its builtins by name, which fails where no toolkit is on the search
/// path, as with the packages on PyPI. They lie beside it.
void load_nvrtc_builtins(const detail::Symbols& compiler) {
  int (*version)(int*, int*) = detail::Symbol{compiler("nvrtcVersion")};
  int major = 0;
  int minor = 0;
  Dl_info library{};
  if (version == nullptr || version(&major, &minor) != 0 ||
      dladdr(reinterpret_cast<void*>(version), &library) == 0) {
    return;
  }
  const std::string name = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  std::ignore =
      detail::load_library({std::filesystem::path(library.dli_fname).replace_filename(name)});
}

std::optional<std::string> read_system_file(const std::string& path) {
  std::ostringstream text;
  if (text << std::ifstream(path).rdbuf()) return text.str();
  return std::nullopt;
}

// Each compiler serves all the engines of the process, which may close while static objects are
// being destroyed.
Result<std::shared_ptr<Vendor>> bind_hip(const detail::Symbols& runtime) {
  static auto* const compiler = new KernelCompiler(hiprtc, load_hiprtc);
  return make_hip(runtime, *compiler, read_system_file);
}

Result<std::shared_ptr<Vendor>> bind_cuda(const detail::Symbols& driver) {
  static auto* const compiler = new KernelCompiler(nvrtc, load_nvrtc);
  return make_cuda(driver, *compiler);
}

struct VendorLibrary {
  /// The names under which the process may have loaded the library.
  Files (*files)();
  Result<detail::Symbols> (*load)();
  Result<std::shared_ptr<Vendor>> (*bind)(const detail::Symbols&);
};

constexpr std::array vendor_libraries = {VendorLibrary{loaded_hip_files, load_hip, bind_hip},
                                         VendorLibrary{cuda_files, load_cuda, bind_cuda}};

}  // namespace

Result<detail::Symbols> load_hip() {
  if (auto loaded = detail::loaded_library(loaded_hip_files())) return *loaded;
  return detail::load_library(with_toolkit_paths({"libamdhip64.so.7", "libamdhip64.so.6"},
                                                 "ROCM_PATH", "/opt/rocm", "lib"));
}

Result<detail::Symbols> load_hiprtc() {
  // The runtime's own copy is sure to match it.
  if (auto runtime = load_hip(); runtime && (*runtime)("hiprtcCreateProgram") != nullptr)
    return runtime;
  return load_compiler(
      with_toolkit_paths({"libhiprtc.so.7", "libhiprtc.so.6"}, "ROCM_PATH", "/opt/rocm", "lib"),
      "hipRTC");
}

Result<detail::Symbols> load_cuda() { return detail::load_library(cuda_files()); }

Result<detail::Symbols> load_nvrtc() {
  Files files = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
  // A driver cannot load what a compiler of a later major version has made.
  const auto driver = detail::loaded_library(cuda_files());
  int (*driver_version)(int*) = detail::Symbol{driver ? (*driver)("cuDriverGetVersion") : nullptr};
  if (int version = 0; driver_version != nullptr && driver_version(&version) == 0)
    files.erase(files.begin(), files.begin() + std::clamp(13 - version / 1000, 0, 2));
  auto compiler =
      load_compiler(with_toolkit_paths(files, "CUDA_HOME", "/usr/local/cuda", "lib64"), "NVRTC");
  if (compiler) load_nvrtc_builtins(*compiler);
  return compiler;
}

Result<std::shared_ptr<Vendor>> load_any_vendor() {
  std::vector<std::string> reasons;
  for (const VendorLibrary& library : vendor_libraries) {
    auto vendor = library.load().and_then(library.bind);
    const Result<int> devices = vendor.and_then([](const auto& v) { return v->device_count(); });
    if (devices.value_or(0) > 0) return vendor;
    reasons.push_back(devices ? fmt::format("{} has no device", (*vendor)->name())
                              : devices.error().message);
  }
  return detail::fail(ErrorCode::not_found, "no GPU: {}", detail::joined(reasons, "; "));
}

std::function<std::vector<std::shared_ptr<GpuRuntime>>()> loaded_runtimes() {
  struct State {
    detail::Mutex mutex;
    std::array<bool, vendor_libraries.size()> found RAILIO_GUARDED_BY(mutex){};
    std::vector<std::shared_ptr<GpuRuntime>> runtimes RAILIO_GUARDED_BY(mutex);
  };
  return [state = std::make_shared<State>()] {
    const detail::MutexLock lock(state->mutex);
    for (std::size_t i = 0; i < vendor_libraries.size(); ++i) {
      if (state->found[i]) continue;
      const auto symbols = detail::loaded_library(vendor_libraries[i].files());
      if (!symbols) continue;
      state->found[i] = true;
      if (auto vendor = vendor_libraries[i].bind(*symbols))
        state->runtimes.push_back(make_runtime(*vendor));
    }
    return state->runtimes;
  };
}

}  // namespace railio::gpu
