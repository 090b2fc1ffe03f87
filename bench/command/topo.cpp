#include "command/topo.h"

#include "command/common/json.h"
#include "command/common/table.h"

namespace railio::bench {
namespace {

constexpr int topology_format = 1;

std::string numa_text(const std::optional<int>& numa) { return numa ? std::to_string(*numa) : "?"; }

std::string abbreviated(const std::string& distance) {
  if (distance == "switch") return "SW";
  if (distance == "host_bridge") return "HB";
  if (distance == "numa") return "NU";
  return distance == "package" ? "PK" : "--";
}

Row matrix_row(const Topology& topology, const Topology::Memory& memory) {
  Row row{memory.pci.empty() ? "host" : memory.pci, numa_text(memory.numa)};
  std::string chosen;
  for (std::size_t i = 0; i < memory.links.size(); ++i) {
    const Topology::Link& link = memory.links[i];
    row.push_back(abbreviated(link.distance) + (link.chosen ? "*" : ""));
    if (link.chosen) chosen += (chosen.empty() ? "" : ", ") + topology.nics[i].name;
  }
  row.push_back(chosen.empty() ? "none" : chosen);
  return row;
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(const std::optional<int>& number) { return number ? Json(*number) : Json(); }

Json memory_json(const Topology& topology, const Topology::Memory& memory) {
  Json json;
  if (!memory.pci.empty()) json["pci"] = memory.pci;
  json["numa"] = or_null(memory.numa);
  json["nics"] = Json::array();
  for (std::size_t i = 0; i < memory.links.size(); ++i) {
    if (!memory.links[i].chosen) continue;
    const Topology::Nic& nic = topology.nics[i];
    json["nics"].push_back(
        {{"name", nic.name}, {"pci", or_null(nic.pci)}, {"distance", memory.links[i].distance}});
  }
  return json;
}

}  // namespace

std::string text_report(const Topology& topology) {
  std::vector<Row> nics{{"NIC", "name", "PCI", "NUMA", "Gb/s"}};
  std::vector<Row> matrix{{"memory", "NUMA"}};
  for (const Topology::Nic& nic : topology.nics) {
    const std::string number = std::to_string(nics.size() - 1);
    matrix.front().push_back(number);
    nics.push_back(
        {number, nic.name, nic.pci.empty() ? "none" : nic.pci, numa_text(nic.numa),
         nic.bytes_per_second > 0 ? fmt::format("{:.0f}", nic.bytes_per_second * 8e-9) : "?",
         nic.slow ? "slow: only a spare" : ""});
  }
  matrix.front().emplace_back("chosen");
  for (const auto* memories : {&topology.gpus, &topology.numa_nodes}) {
    for (const Topology::Memory& memory : *memories) matrix.push_back(matrix_row(topology, memory));
  }

  std::string text = topology.nics.empty()
                         ? "No RDMA NIC can serve, so sessions between hosts use TCP.\n"
                         : tabulate(nics);
  for (const auto& [name, reason] : topology.skipped)
    text += fmt::format("Skipped {}: {}\n", name, reason);
  if (topology.gpus.empty()) text += "There is no GPU.\n";
  text += '\n' + tabulate(matrix);
  if (topology.nics.empty()) return text;
  return text +
         "\nShared: SW a PCI switch, HB a host bridge, NU a NUMA node, PK a package, -- only "
         "the machine. * is chosen.\n";
}

std::string json_report(const Topology& topology) {
  Json json = {{"format", topology_format},
               {"gpus", Json::array()},
               {"numa_nodes", Json::array()},
               {"nics", Json::array()},
               {"skipped", Json::array()}};
  for (const auto& gpu : topology.gpus) json["gpus"].push_back(memory_json(topology, gpu));
  for (const auto& node : topology.numa_nodes)
    json["numa_nodes"].push_back(memory_json(topology, node));
  for (std::size_t i = 0; i < topology.nics.size(); ++i) {
    const Topology::Nic& nic = topology.nics[i];
    Json distances = Json::object();
    for (const auto& gpu : topology.gpus) distances[gpu.pci] = gpu.links[i].distance;
    json["nics"].push_back(
        {{"name", nic.name},
         {"pci", or_null(nic.pci)},
         {"numa", or_null(nic.numa)},
         {"bytes_per_second", nic.bytes_per_second > 0 ? Json(nic.bytes_per_second) : Json()},
         {"slow", nic.slow},
         {"distances", distances}});
  }
  for (const auto& [name, reason] : topology.skipped) {
    json["skipped"].push_back({{"name", name}, {"reason", reason}});
  }
  return to_text(json);
}

}  // namespace railio::bench
