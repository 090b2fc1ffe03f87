#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <vector>

namespace railio::topology {

/// A value, or the reason why there is none.
template <class T>
using Expected = tl::expected<T, std::string>;

struct PciAddress {
  std::uint32_t domain = 0;
  std::uint8_t bus = 0;
  std::uint8_t device = 0;
  std::uint8_t function = 0;

  /// "0000:05:00.0", in either case, with a domain of up to eight digits or none.
  static std::optional<PciAddress> parse(std::string_view text);
  auto operator<=>(const PciAddress&) const = default;
};

std::string to_string(const PciAddress& address);

inline constexpr int unknown = -1;

/// The location of a device, or of a NUMA node's memory, in a machine.
struct Place {
  std::optional<PciAddress> pci{};
  /// The PCI-to-PCI bridges above it.
  std::vector<PciAddress> bridges{};
  int host_bridge = unknown;
  int numa = unknown;
  int package = unknown;
  /// The speed of its PCI link, or 0 if that is not known.
  double bytes_per_second = 0;
};

struct Nic {
  std::string name;
  Place place;
};

struct NumaNode {
  Place place;
  std::vector<unsigned> cpus;
};

/// Each list is in the order of PCI addresses or of node numbers, wherever it was read from.
struct Machine {
  std::vector<Place> gpus;
  std::vector<Nic> nics;
  /// Devices that an NCCL file places without saying what they are.
  std::vector<Place> others;
  std::vector<NumaNode> nodes;

  const Place* find(const PciAddress& address) const;
  const NumaNode* node(int number) const;
  void put_in_order();
};

/// False if `seen` has PCI devices, and the file has none of them.
bool describes(const Machine& file, const Machine& seen);
/// `seen`, with the places that `file` gives in place of its own.
Machine corrected(Machine seen, const Machine& file);

/// The nearest thing that two places share.
enum class Distance : std::uint8_t { pci_switch, host_bridge, numa, package, machine };

std::string_view to_string(Distance distance);
Distance distance(const Place& a, const Place& b);
/// Among places behind one switch, the nearer share more.
std::size_t shared_bridges(const Place& a, const Place& b);

/// This machine, whole, whatever the process's cpuset. hwloc is asked once in a process.
const Expected<Machine>& this_machine();

/// hwloc's XML, of version 1 to 3, or NCCL's. An error starts with the path.
Expected<Machine> read_file(const std::string& path);
Expected<Machine> read_xml(std::string_view text);

}  // namespace railio::topology
