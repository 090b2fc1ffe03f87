#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "backends/rdma/sysfs.h"
#include "engine/base/errors.h"

/// Turns verbs failures into errors that say what to check.
namespace railio::rdma {

using detail::fail;

/// A call that gave `code`, an errno of either sign.
Error call_error(std::string_view call, int code);
/// Success if `code` is 0, and otherwise its call_error().
inline Status check_call(std::string_view call, int code) {
  return code == 0 ? Status() : fail(call_error(call, code));
}
/// As call_error(), for a call that pins memory; `bytes` is how much, if that is known.
Error pinning_error(std::string_view call, int code, std::size_t bytes = 0);
Error completion_error(ibv_wc_status status, std::uint32_t vendor_code);
Error no_rc_error();
Error removed_error();
/// For when libibverbs says IBV_FORK_DISABLED.
Error fork_error();
/// Why libibverbs does not list or open a device that the kernel has. A file error is `denied`.
Error unlisted_error(const KernelDevice& device);

inline constexpr std::string_view raise_memlock =
    "raise it (ulimit -l unlimited, LimitMEMLOCK=infinity or docker's --ulimit memlock=-1)";

}  // namespace railio::rdma
