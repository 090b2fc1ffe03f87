// The stand-in as a library that is loaded in place of NVIDIA's driver, or under HIP's name in
// place of that, so that unchanged programs run on it. A process that has misused it fails as it
// ends.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#include "tests/backends/gpu/machine.h"

namespace {

using railio::test::StandInGpu;

[[gnu::constructor]] void start() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(start), &self);
  const bool is_hip =
      std::string_view(self.dli_fname).find("libamdhip64") != std::string_view::npos;
  // It is never destroyed, since engines may close while static objects are being destroyed.
  new StandInGpu({.vendor = is_hip ? "hip" : "cuda",
                  .flush = railio::GpuFlush::none,
                  .memory_bytes = std::size_t{128} << 30U});
}

[[gnu::destructor]] void report() {
  // With no lock, which a forked child may have inherited as taken.
  const std::vector<std::string>& violations = railio::test::Machine::get().violations;
  if (violations.empty()) return;
  std::ignore = std::fprintf(stderr, "the stand-in GPU was misused: %s\n", violations[0].c_str());
  _exit(1);
}

}  // namespace

// Each is looked up when a program asks for it.
using Call = void (*)();
#define STAND_IN_CALL(name)                                              \
  extern "C" Call find_##name() {                                        \
    return reinterpret_cast<Call>(railio::test::stand_in_symbol(#name)); \
  }                                                                      \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("find_" #name)]] void name();
#include "stand_in_calls.h"
