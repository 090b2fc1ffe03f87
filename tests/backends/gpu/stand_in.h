#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/vendor.h"

namespace railio::test {

/// Two GPUs behind stand-ins for the HIP and CUDA libraries, so that all of the product's GPU code
/// runs where there is none. The CPU cannot touch its device pointers. Its streams run late, and
/// only when asked about; the copy kernel runs from its real source, thread by thread. One exists
/// at a time.
class StandInGpu {
 public:
  struct Traits {
    /// "hip" or "cuda".
    std::string vendor = "cuda";
    /// What CUDA's attributes say; HIP always needs a read.
    GpuFlush flush = GpuFlush::nic_read;
    /// As on Grace, where the CPU reaches the GPU by NVLink and a NIC may reach it by PCIe.
    bool shares_host_page_tables = false;
    bool exports_dmabuf = true;
    bool has_compiler = true;
    /// False for a driver that is older than the build's compiler, or a GPU that it did not know.
    bool loads_embedded_code = true;
    /// Whether one device can reach the other's memory.
    bool peer_access = true;
    /// Whether that access leaves out what is allocated, as it does memory from a pool.
    bool allocates_from_pools = false;
    /// The kind of handle that virtual memory was made with, in the vendors' numbers; 0 for none.
    int virtual_handles = 1;
    /// Only a peer that is frozen excuses that.
    bool may_free_mapped_memory = true;
    int hip_version = 60'300'000;
    /// By device number, which variables such as CUDA_VISIBLE_DEVICES would change.
    std::vector<std::string> pci_addresses = {"0000:1A:00.0", "0000:9A:00.0"};
    /// As HIP does. Otherwise a test can do with one process.
    bool refuses_handles_of_own_pid = false;
    /// What /boot has of the kernel's configuration, and whether sysfs has amdgpu's counts.
    std::optional<std::string> kernel_configuration{};
    bool has_sysfs = true;
    /// Host memory that another process gives back just after the first look at those counts.
    std::size_t freed_by_others = 0;
    /// The GPUs' memory together, and the most that can be pinned at once.
    std::size_t memory_bytes = std::size_t{1} << 30U;
  };

  struct Counts {
    /// Of the copy kernel.
    std::uint64_t launches = 0;
    /// Those of the runtime's own, and not of a kernel.
    std::uint64_t plain_copies = 0;
    std::uint64_t compilations = 0;
    std::uint64_t modules_loaded = 0;
    std::uint64_t event_waits = 0;
    std::uint64_t dmabufs = 0;
    /// Calls that wait in hipIpcCloseMemHandle now.
    unsigned closing = 0;
    /// A bit for each device that has been given a context, or whose streams have been used.
    unsigned devices_used = 0;
    unsigned most_blocks = 0;
    /// IPC handles and parts of virtual memory that have been mapped.
    std::uint64_t imports = 0;
    std::uint64_t flush_calls = 0;
    std::uint64_t made_synchronous = 0;
    /// Where the thread that last allocated pinned memory could run.
    std::vector<unsigned> pinning_cpus;
    /// Streams, events, modules and memory that exist now.
    std::size_t objects = 0;
  };

  explicit StandInGpu(Traits traits);
  StandInGpu(const StandInGpu&) = delete;
  StandInGpu& operator=(const StandInGpu&) = delete;
  ~StandInGpu();

  /// The product's runtime, on the stand-in library.
  const std::shared_ptr<GpuRuntime>& runtime() const { return runtime_; }
  const std::shared_ptr<gpu::Vendor>& vendor() const { return vendor_; }

  /// Drops this hold on the runtime, which frees what it has kept for later use.
  void unload() { runtime_.reset(); }

  /// As an application would use them. They last as long as this does.
  static void* make_stream();
  static void* default_stream(int device);
  static void* record_event(void* stream);
  /// Holds up the stream until the function that it returns is called.
  static std::function<void()> block(void* stream);
  /// As PyTorch's expandable segments are: parts of whole pages, end to end.
  static std::shared_ptr<void> allocate_virtual(int device, std::size_t parts,
                                                std::size_t part_bytes);
  /// The calling thread's current device, or -1.
  static int current_device();

  // The bus, for a simulated NIC.
  static std::byte* resolve(std::uintptr_t address);
  static std::uintptr_t dmabuf_start(int fd);
  /// A NIC that cannot follow memory that moves has imported the dma-buf at this address.
  static void pin_dmabuf(std::uintptr_t address);
  /// Whether a NIC's read there may be answered before its earlier writes have landed.
  static bool is_cached(std::uintptr_t address);
  static void on_flush(std::function<void()> action);

  static void fail_next_launch(int count = 1);
  /// While they are held, copies do not run. Whoever has to wait for one lets them go.
  static void hold_kernels(bool held);
  /// As HIP's call does while any stream is busy, closing an IPC handle then waits.
  static void hold_closes(bool held);
  /// As ROCm 7.0 to 7.2.0 may while another thread captures a graph.
  static void refuse_queries(int count);
  static bool is_evicted(const void* address);
  static Counts counts();
  static std::vector<std::string> violations();

 private:
  gpu::KernelCompiler compiler_;
  std::shared_ptr<gpu::Vendor> vendor_;
  std::shared_ptr<GpuRuntime> runtime_;
};

}  // namespace railio::test
