#pragma once

#include <deque>
#include <list>
#include <map>
#include <mutex>

#include "backends/library.h"
#include "tests/gpu/stand_in.h"

namespace railio::test {

/// The inside of the stand-in GPUs. Device memory is one file, mapped once with no rights, which
/// gives the device addresses, and once more for the stand-in's own use.
struct Machine {
  static constexpr std::size_t arena_bytes = std::size_t{1} << 30U;
  static constexpr int devices = 2;

  struct Stream {
    /// Each says whether it has ended.
    std::deque<std::function<bool()>> work;
    int device = 0;
  };
  struct Event {
    std::shared_ptr<Stream> stream;
    std::shared_ptr<bool> fired = std::make_shared<bool>(true);
    int device = 0;
  };
  struct Allocation {
    std::size_t size = 0;
    int device = 0;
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
  std::shared_ptr<Stream> stream(void* handle);
  /// Runs the stream's next piece of work, and says whether that has ended.
  static bool advance(Stream& stream);
  std::byte* resolve(std::uintptr_t address) const;
  /// Host memory is as it is.
  std::byte* reach(const void* address) const;
  const std::pair<const std::uintptr_t, Allocation>* allocation_at(std::uintptr_t address) const;

  const StandInGpu::Traits traits;
  std::uintptr_t device_base = 0;
  std::byte* backing = nullptr;

  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  std::map<void*, std::shared_ptr<Stream>> streams;
  std::map<void*, std::unique_ptr<Event>> events;
  std::function<void()> on_flush;
  bool fail_next_launch = false;
  StandInGpu::Counts counts;
  std::vector<std::string> violations;
};

/// The stand-in libraries of both vendors.
void* stand_in_symbol(const char* name);

/// Runs the kernel's source on the CPU. `arguments` are as a launch gives them, read at the call.
std::function<bool()> prepare_kernel(Machine& machine, unsigned blocks, unsigned threads,
                                     void** arguments);

}  // namespace railio::test
