#include "topology/numa.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>

namespace railio::topology {
namespace {

/// Room for the most CPUs that a kernel can be built for.
using CpuMask = std::array<cpu_set_t, 8>;

}  // namespace

// hwloc would ask about every page, and a cache has millions.
std::vector<int> nodes_of_pages(const void* address, std::size_t size) {
  constexpr std::size_t max_samples = 256;
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(address) / page_bytes;
  const std::size_t pages = std::max<std::size_t>(1, size / page_bytes);
  const std::size_t count = std::min(pages, max_samples);
  std::array<std::uintptr_t, max_samples> samples{};
  std::array<int, max_samples> found{};
  // Samples are jittered, or they could alias with the stride of interleaved memory.
  std::minstd_rand random;  // Unseeded, so that each call takes the same sample.
  for (std::size_t i = 0; i < count; ++i)
    samples[i] = (first + i * pages / count + random() % (pages / count)) * page_bytes;
  if (syscall(SYS_move_pages, 0, count, samples.data(), nullptr, found.data(), 0) != 0) return {};

  std::map<int, std::size_t> shares;
  std::size_t largest = 0;
  for (const int node : std::span(found).first(count)) {
    if (node >= 0) largest = std::max(largest, ++shares[node]);
  }
  std::vector<int> nodes;
  for (const auto& [node, share] : shares) {
    if (share * 4 >= largest) nodes.push_back(node);
  }
  return nodes;
}

Cpus allowed_cpus() {
  CpuMask mask{};
  Cpus cpus;
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  for (unsigned cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

Cpus cpus_near(const Machine& machine, std::span<const int> nodes, const Cpus& allowed) {
  Cpus near;
  std::ranges::copy_if(allowed, std::back_inserter(near), [&](unsigned cpu) {
    return std::ranges::any_of(nodes, [&](int number) {
      const NumaNode* node = machine.node(number);
      return node != nullptr && std::ranges::binary_search(node->cpus, cpu);
    });
  });
  return near.empty() ? allowed : near;
}

void bind_thread(pthread_t thread, const Cpus& cpus) {
  CpuMask mask{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  pthread_setaffinity_np(thread, sizeof mask, mask.data());
}

}  // namespace railio::topology
