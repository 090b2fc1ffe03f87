#include "benchmark/usage.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <string>

namespace railio::bench {
namespace {

std::uint64_t status_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::uint64_t kib = 0; word == field && status >> kib) return kib << 10U;
  }
  return 0;
}

}  // namespace

std::uint64_t resident_bytes() { return status_bytes("VmRSS:"); }

std::uint64_t peak_memory_beyond(std::uint64_t others) {
  return std::max(status_bytes("VmHWM:"), others) - others;
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace railio::bench
