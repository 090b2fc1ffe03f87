#pragma once

#include <string>

#include "backends/library.h"
#include "railio/types.h"

namespace railio::gpu {

inline constexpr const char* kernel_name = "railio_copy";
/// As the kernel's launch bounds have it.
inline constexpr unsigned kernel_threads = 512;

/// How one vendor's run-time compiler names things. NVRTC and hipRTC are otherwise the same.
struct CompilerDialect {
  std::string_view prefix;
  /// Follows "Get" in the calls that fetch the result.
  std::string_view code;
  std::string_view architecture_flag;
};

inline constexpr CompilerDialect nvrtc{"nvrtc", "CUBIN", "--gpu-architecture="};
inline constexpr CompilerDialect hiprtc{"hiprtc", "Code", "--offload-arch="};

/// Compiles the copy kernel, for example for "sm_90" or "gfx942". It needs no GPU.
Result<Bytes> compile_kernel(const detail::Symbols& compiler, const CompilerDialect& dialect,
                             const std::string& architecture);

}  // namespace railio::gpu
