#include "backends/rdma/errors.h"

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

namespace railio::rdma {
namespace {

struct Explanation {
  std::string_view what;
  std::string_view hint;
};

Explanation explain(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return {"the peer's NIC did not acknowledge (retries exceeded)",
              "check that the peer is alive, and that these two ports reach each other: cabling, "
              "subnet, GIDs, the switches' MTU and flow control"};
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return {"the peer had no receive posted", "check that both sides run the same protocol"};
    case IBV_WC_REM_ACCESS_ERR:
      return {"the peer's NIC refused the key or the range (remote access error)",
              "check that the peer's memory is still allocated and registered"};
    case IBV_WC_REM_INV_REQ_ERR:
      return {"the peer's NIC found the request invalid",
              "check the MTU along the path, and try a lower read_depth"};
    case IBV_WC_REM_OP_ERR:
      return {"the peer's NIC could not carry out the request",
              "check the peer's kernel log; for GPU memory, check its IOMMU and PCIe ACS settings"};
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
      return {"the NIC could not reach local memory (protection error)",
              "check that it is still allocated; for GPU memory, check the IOMMU and PCIe ACS "
              "settings"};
    case IBV_WC_LOC_LEN_ERR:
      return {"a message was longer than the port or the buffer takes",
              "check that both sides run the same protocol, and try a lower chunk_bytes"};
    case IBV_WC_WR_FLUSH_ERR:
      return {"the queue pair went into the error state, and its work was flushed",
              "check the other side's log, the kernel log and the port's state; if the interface "
              "drops packets, raise qp_timeout"};
    default:
      return {"the NIC reported a failure", "check the kernel log, the driver and the firmware"};
  }
}

}  // namespace

Error call_error(std::string_view call, int code) {
  code = std::abs(code);
  const bool denied = code == EACCES || code == EPERM;
  return detail::make_error(
      code == ENOMEM || code == EMFILE ? ErrorCode::exhausted : ErrorCode::device,
      "{} failed: {}{}", call, std::generic_category().message(code),
      denied ? "; give this user access to /dev/infiniband (mode 0666, or docker's --device)" : "");
}

Error pinning_error(std::string_view call, int code, std::size_t bytes) {
  code = std::abs(code);
  rlimit limit{};
  if ((code != ENOMEM && code != EPERM && code != EAGAIN) ||
      getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
    return call_error(call, code);
  }
  return detail::make_error(
      ErrorCode::exhausted, "{} failed{}: {}, under a locked-memory limit of {} KiB; {}", call,
      bytes > 0 ? fmt::format(" for {} bytes", bytes) : "", std::generic_category().message(code),
      limit.rlim_cur / 1024, raise_memlock);
}

Error fork_error() {
  return {ErrorCode::unsupported,
          "after a fork(), this kernel may leave the NIC with stale copies of registered host "
          "memory; if this process forks, set RDMAV_FORK_SAFE=1, or use Linux 5.12 or later"};
}

Error removed_error() {
  return {ErrorCode::device, "its device has failed or has been removed; check the kernel log"};
}

Error no_rc_error() {
  return {ErrorCode::unsupported,
          "it has no reliable connections (RC), as with EFA; use another NIC, or the tcp backend"};
}

Error unlisted_error(const KernelDevice& device) {
  const auto because = [&](const std::string& cause) {
    return Error{device.access_error != 0 ? ErrorCode::denied : ErrorCode::device,
                 "it is in sysfs, but " + cause};
  };
  if (device.device_file.empty())
    return because("it has no device file under /dev/infiniband; load the module ib_uverbs");
  if (device.access_error == ENOENT) {
    return because(fmt::format("{} is missing; give a container --device /dev/infiniband",
                               device.device_file));
  }
  if (device.access_error != 0) {
    return because(fmt::format(
        "this user may not open {} ({}); give it mode 0666, as rdma-core's udev rules do",
        device.device_file, std::generic_category().message(device.access_error)));
  }
  return because(
      fmt::format("libibverbs has no provider that fits its driver{}; install ibverbs-providers, "
                  "or the vendor's library of the same version as the driver",
                  device.driver.empty() ? "" : ", " + device.driver));
}

Error completion_error(ibv_wc_status status, std::uint32_t vendor_code) {
  const auto [what, hint] = explain(status);
  return detail::make_error(ErrorCode::device, "{} [status {}, vendor code {:#x}]; {}", what,
                            static_cast<int>(status), vendor_code, hint);
}

}  // namespace railio::rdma
