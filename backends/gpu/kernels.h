#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "backends/library.h"
#include "engine/base/mutex.h"
#include "railio/types.h"

namespace railio::gpu {

/// Kernels as scripts/embed_kernel.py embeds them.
struct KernelCode {
  struct Image {
    /// It fits each GPU whose target starts with this.
    std::string_view target;
    std::string_view code;
  };

  std::string_view source;
  /// None, if the build found no GPU compiler.
  std::vector<Image> images;
};

const KernelCode& copy_kernel_code();
inline constexpr const char* copy_kernel_name = "railio_copy";

/// How one vendor's run-time compiler names things. NVRTC and hipRTC are otherwise the same.
struct CompilerDialect {
  std::string_view prefix;
  /// Follows "Get" in the calls that fetch the result.
  std::string_view code;
  std::string_view architecture_flag;
};

inline constexpr CompilerDialect nvrtc{"nvrtc", "CUBIN", "--gpu-architecture="};
inline constexpr CompilerDialect hiprtc{"hiprtc", "Code", "--offload-arch="};

/// Compiles at run time, for GPUs that no embedded image fits. That takes seconds, so it keeps each
/// result, a failure too. It needs no GPU, and is safe from any thread.
class KernelCompiler {
 public:
  using Load = std::function<Result<detail::Symbols>()>;

  /// `load` is called only once something has to be compiled.
  KernelCompiler(CompilerDialect dialect, Load load) : dialect_(dialect), load_(std::move(load)) {}

  /// For example for "sm_90" or "gfx942". The result lasts as long as this does.
  const Result<Bytes>& compile(const KernelCode& code, const std::string& target);

 private:
  const CompilerDialect dialect_;
  const Load load_;
  detail::Mutex mutex_;
  std::map<std::pair<const KernelCode*, std::string>, Result<Bytes>> results_
      RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::gpu
