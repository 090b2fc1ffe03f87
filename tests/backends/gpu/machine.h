#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "backends/library.h"
#include "tests/backends/gpu/stand_in.h"

namespace railio::test {

/// The inside of the stand-in GPUs. Device memory is one file, mapped once with no rights, which
/// gives the device addresses, and once more for the stand-in's own use.
struct Machine {
  static constexpr int devices = 2;
  static constexpr std::uintptr_t page_bytes = 4096;

  /// In the vendors' numbers.
  enum class Capture : std::uint8_t { none, active, spoiled };
  struct Stream {
    /// Each says whether it has ended.
    std::deque<std::function<bool()>> work;
    int device = 0;
    int priority = 0;
    Capture capture = Capture::none;
    bool has_kernels = false;
    int host_functions = 0;
  };
  struct Event {
    std::shared_ptr<Stream> stream;
    std::shared_ptr<bool> fired = std::make_shared<bool>(true);
    int device = 0;
  };
  /// Where an allocation lies, for any process.
  struct Origin {
    /// First, so that a descriptor of it is a dma-buf too.
    std::uintptr_t address = 0;
    int pid = 0;
    int file = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::int64_t device = 0;

    bool operator==(const Origin&) const = default;
  };
  struct Allocation {
    std::size_t size = 0;
    int device = 0;
    /// It is a part of virtual memory.
    bool is_virtual = false;
    /// For a mapping of another.
    std::optional<Origin> origin{};
    std::uint64_t id = 0;
    bool is_uncached = false;
    /// The driver has moved it to host memory.
    bool is_evicted = false;
  };

  explicit Machine(StandInGpu::Traits chosen);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  static Machine& get();
  /// The calling thread's stack of current devices.
  static std::vector<int>& current();

  /// The current device, which there must be.
  int device();
  /// Null if there is none. A default stream is the current device's.
  std::shared_ptr<Stream> stream(void* handle);
  void* add_stream(int on, int priority);
  /// Runs the stream's next piece of work, and says whether that has ended.
  static bool advance(Stream& stream);
  std::byte* resolve(std::uintptr_t address) const;
  /// Host memory is as it is.
  std::byte* reach(const void* address) const;
  const std::pair<const std::uintptr_t, Allocation>* allocation_at(std::uintptr_t address) const;
  /// The start and end of the pinned host memory at an address, or zeros.
  std::pair<std::uintptr_t, std::uintptr_t> pinned_at(std::uintptr_t address) const;
  /// Whether the device's kernels may touch the range.
  bool reaches(int from, std::uintptr_t start, std::size_t size) const;
  /// Device addresses that are free, with a free page at each side; or 0.
  std::uintptr_t find_room(std::size_t size) const;
  void free(std::uintptr_t start);

  const StandInGpu::Traits traits;
  std::size_t held_by_others = traits.freed_by_others;
  const std::size_t arena_bytes = traits.memory_bytes;
  int file = -1;
  std::uintptr_t device_base = 0;
  std::byte* backing = nullptr;

  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  /// These two give sizes.
  std::map<std::uintptr_t, std::size_t> reserved;
  std::map<std::uintptr_t, std::size_t> pinned;
  /// Each device with a peer that it has access to.
  std::set<std::pair<int, int>> peers;
  std::map<void*, std::shared_ptr<Stream>> streams;
  std::array<void*, devices> default_streams{};
  std::map<void*, std::unique_ptr<Event>> events;
  std::function<void()> on_flush;
  std::uint64_t last_allocation = 0;
  int failing_launches = 0;
  int refused_queries = 0;
  bool closes_held = false;
  bool kernels_held = false;
  StandInGpu::Counts counts;
  std::vector<std::string> violations;
};

/// The stand-in libraries of both vendors.
void* stand_in_symbol(const char* name);

/// The system's files, as far as the product reads them for a GPU.
std::optional<std::string> stand_in_file(const std::string& path);

struct CpuKernel {
  std::string_view name;
  unsigned threads = 0;
  /// Gives the work for a stream. `arguments` are as a launch gives them, and are read at the call.
  std::function<bool()> (*prepare)(Machine& machine, unsigned blocks, void** arguments) = nullptr;
};

/// Null if there is none.
const CpuKernel* find_kernel(std::string_view name);

}  // namespace railio::test
