#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "topology/machine.h"
#include "topology/xml.h"

namespace railio::topology {
namespace {

constexpr std::size_t max_file_bytes = 64 << 20;
constexpr int max_nesting = 64;
constexpr std::size_t max_devices = 1024;
constexpr std::string_view known_formats =
    "give the output of 'lstopo --of xml', or an NCCL topology file";

struct NestingCheck final : pugi::xml_tree_walker {
  bool for_each(pugi::xml_node& /*node*/) override { return depth() < max_nesting; }
};

Expected<std::string> contents_of(const std::string& path) {
  const auto reason = [] { return tl::unexpected(std::generic_category().message(errno)); };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  if (!file) return reason();
  std::string text;
  std::array<char, 16 << 10> block;
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    if (text.append(block.data(), count).size() > max_file_bytes)
      return tl::unexpected(fmt::format("it has over {} MiB", max_file_bytes >> 20U));
  }
  if (std::ferror(file.get()) != 0) return reason();
  return text;
}

Expected<Machine> read_document(pugi::xml_document& document) {
  if (NestingCheck check; !document.traverse(check))
    return tl::unexpected(fmt::format("its elements nest over {} deep", max_nesting));
  const pugi::xml_node root = document.document_element();
  const std::string_view name = root.name();
  if (root.next_sibling(root.name()))
    return tl::unexpected<std::string>("it holds several machines");
  if (name == "topology") return read_hwloc(root);
  if (name == "system") return read_nccl(root);
  return tl::unexpected(fmt::format("its root element is <{:.64}>; {}", name, known_formats));
}

Expected<Machine> checked(Machine machine) {
  if (std::max({machine.gpus.size(), machine.nics.size(), machine.others.size(),
                machine.nodes.size()}) > max_devices) {
    return tl::unexpected(fmt::format("it has over {} devices of one kind", max_devices));
  }
  machine.put_in_order();
  const auto twice = std::ranges::adjacent_find(machine.gpus, {}, &Place::pci);
  if (twice != machine.gpus.end()) {
    return tl::unexpected("it lists the GPU " + to_string(twice->pci.value_or(PciAddress())) +
                          " twice");
  }
  return machine;
}

}  // namespace

Expected<Machine> read_xml(std::string_view text) {
  if (text.empty()) return tl::unexpected<std::string>("it is empty");
  pugi::xml_document document;
  const pugi::xml_parse_result parsed = document.load_buffer(
      text.data(), text.size(), pugi::parse_default | pugi::parse_wnorm_attribute);
  if (parsed.status == pugi::status_no_document_element)
    return tl::unexpected(fmt::format("it is not XML; {}", known_formats));
  if (!parsed) {
    const auto line =
        1 + std::ranges::count(text.substr(0, static_cast<std::size_t>(parsed.offset)), '\n');
    return tl::unexpected(fmt::format("it is not XML, or is damaged or cut short (line {}: {}); {}",
                                      line, parsed.description(), known_formats));
  }
  return read_document(document).and_then(checked);
}

Expected<Machine> read_file(const std::string& path) {
  return contents_of(path).and_then(read_xml).map_error(
      [&](const std::string& cause) { return path + ": " + cause; });
}

}  // namespace railio::topology
