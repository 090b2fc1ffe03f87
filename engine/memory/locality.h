#pragma once

#include <map>

#include "railio/backend.h"
#include "topology/ranking.h"

namespace railio::detail {

/// The cost of a rail that some memory must not use.
inline constexpr std::uint8_t forbidden = 255;

/// Where some memory lies.
struct MemoryLocation {
  /// For GPU memory, if the runtime says.
  std::optional<topology::PciAddress> gpu{};
  /// In rising order. Empty if they are not known.
  std::vector<int> nodes{};
  bool on_host = false;
};

/// A machine and the user's choice of NICs for GPUs and for the host: all that decides what a rail
/// costs some memory.
class Locality {
 public:
  /// `names` are all that `gpu_nics` and `host_nics` may name. They include ports that were
  /// skipped, or one bad cable would stop every process of a node.
  static Result<Locality> create(topology::Machine machine, const Options& options,
                                 const std::vector<std::string>& names);

  const topology::Machine& machine() const { return machine_; }
  MemoryLocation locate(const std::optional<topology::PciAddress>& gpu) const;
  /// With the lesser of its PCI link's speed and its port's.
  topology::Place place_of(const RailInfo& rail) const;
  /// For the rails of one backend.
  topology::Costs costs(const MemoryLocation& location, const std::vector<RailInfo>& rails) const;
  /// The same for rails that carry streams, which the options for RDMA NICs leave alone.
  topology::Costs stream_costs(const MemoryLocation& location,
                               const std::vector<RailInfo>& rails) const;
  /// Empty unless `host_nics` picks one of these rails.
  topology::Costs pinned(const std::vector<RailInfo>& rails) const;

 private:
  Status add_mapping(std::string_view entry, const std::vector<std::string>& names);
  /// Empty unless the map gives this GPU one of these rails.
  topology::Costs mapped(const std::optional<topology::PciAddress>& gpu,
                         const std::vector<RailInfo>& rails) const;
  topology::Costs ranked(const MemoryLocation& location, const std::vector<RailInfo>& rails,
                         std::span<const topology::Place> nics) const;
  std::vector<topology::Place> places_of(const std::vector<RailInfo>& rails) const;

  topology::Machine machine_;
  std::map<topology::PciAddress, std::vector<std::string>> mapped_;
  std::vector<std::string> host_nics_;
};

/// What hwloc has `seen`, corrected by the file that the option `topology` names.
Result<topology::Machine> machine_for(const Options& options, topology::Machine seen);

}  // namespace railio::detail
