#include "backends/rdma/discovery.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/rdma/errors.h"
#include "backends/rdma/loopback.h"
#include "engine/base/text.h"
#include "railio/limits.h"

namespace railio::rdma {
namespace {

using detail::joined;
using detail::names_rail;

/// Sorted by name. Each entry keeps libibverbs' list alive.
std::vector<std::shared_ptr<ibv_device>> list_devices(Verbs& verbs) {
  int count = 0;
  ibv_device** const list = verbs.get_device_list(&count);
  if (list == nullptr) return {};
  const std::shared_ptr<ibv_device*> owner(list,
                                           [&verbs](auto* own) { verbs.free_device_list(own); });
  std::vector<std::shared_ptr<ibv_device>> devices;
  for (ibv_device* device : std::span(list, list + count)) devices.emplace_back(owner, device);
  std::ranges::sort(devices, [](auto& a, auto& b) { return strverscmp(a->name, b->name) < 0; });
  return devices;
}

bool may_have_allowed_port(const std::string& device, const Options& options) {
  const auto names_device = [&](const std::string& pattern) {
    return names_rail(pattern.substr(0, pattern.rfind(':')), device);
  };
  const auto names_all_ports = [&](const std::string& pattern) {
    return pattern.find(':') == std::string::npos && names_rail(pattern, device);
  };
  return (options.nics->empty() || std::ranges::any_of(*options.nics, names_device)) &&
         std::ranges::none_of(*options.exclude_nics, names_all_ports);
}

/// libibverbs reports a file that it may not open as one that is not there.
Error explain_unopened(const ibv_device& device, const Error& error, Verbs& verbs) {
  for (const KernelDevice& known : verbs.kernel_devices()) {
    if (known.name == device.name && known.access_error != 0) return unlisted_error(known);
  }
  return error;
}

/// Why an entry of `nics` matches no usable port.
Error explain_unmatched(const std::string& wanted, const std::vector<FoundPort>& refused,
                        Verbs& verbs) {
  const auto port = std::ranges::find_if(refused, [&](const FoundPort& found) {
    return names_rail(wanted, found.name) || wanted.starts_with(found.name + ":");
  });
  if (port != refused.end()) return port->port.error();
  std::vector<std::string> names;
  const auto listed = list_devices(verbs);
  for (const KernelDevice& device : verbs.kernel_devices()) {
    names.push_back(device.name);
    if (!names_rail(wanted.substr(0, wanted.rfind(':')), device.name)) continue;
    if (std::ranges::none_of(listed, [&](auto& d) { return d->name == device.name; }))
      return unlisted_error(device);
    return {ErrorCode::not_found, "it has no such port, or exclude_nics lists it too"};
  }
  return detail::make_error(ErrorCode::not_found, "there is no such device; this node has {}",
                            names.empty() ? "none" : joined(names));
}

Error explain_none(const std::vector<FoundPort>& refused, Verbs& verbs, const Options& options) {
  std::vector<std::string> reasons;
  reasons.reserve(refused.size());
  for (const FoundPort& found : refused)
    reasons.push_back(detail::about(found.name, found.port.error()).message);
  if (!reasons.empty()) {
    return detail::make_error(ErrorCode::device, "no RDMA device can serve ({})",
                              joined(reasons, "; "));
  }
  const std::vector<KernelDevice> devices = verbs.kernel_devices();
  const auto hidden =
      std::ranges::find_if(devices, [&](auto& d) { return is_allowed(d.name, options); });
  if (hidden != devices.end()) return detail::about(hidden->name, unlisted_error(*hidden));
  return {ErrorCode::not_found, devices.empty()
                                    ? "this node has no RDMA device"
                                    : "the option exclude_nics lists every RDMA device"};
}

/// The class that the options give all ports, or else the one that the site has given NCCL.
std::optional<std::uint8_t> common_traffic_class(const BackendContext& backend, bool warns) {
  if (const auto given = *backend.options.traffic_class) return static_cast<std::uint8_t>(*given);
  const char* variable = std::getenv("NCCL_IB_TC");  // NOLINT(concurrency-mt-unsafe): only reads
  const std::string text(detail::trimmed(variable != nullptr ? variable : ""));
  if (text.empty() || text == "-1") return std::nullopt;
  char* end = nullptr;
  // NCCL takes hexadecimal too.
  const long number = std::strtol(text.c_str(), &end, 0);
  if (*end == '\0' && number >= 0 && number <= 255) return static_cast<std::uint8_t>(number);
  if (!warns) return std::nullopt;
  backend.log(LogLevel::warning,
              fmt::format("NCCL_IB_TC is ignored: '{:.64}' is not a number from 0 to 255", text));
  return std::nullopt;
}

/// A device may advertise a small max_res_rd_atom, which the first lanes would use up. Most do not
/// enforce it, which shows when three queue pairs each get the full read depth.
void limit_read_depth(const Port& port) {
  constexpr std::uint32_t lanes_to_allow_for = 16;
  const Options::Number& asked = port.device->options().read_depth;
  const auto in_all = static_cast<std::uint32_t>(port.device->attributes().max_res_rd_atom);
  const std::uint32_t share = std::max(in_all / lanes_to_allow_for, 1U);
  const auto wanted = std::min<std::uint64_t>(port.device->qp_limits().reads, *asked);
  if (in_all == 0 || share >= wanted || asked.given()) return;
  const std::array trials = {Loopback::create(port), Loopback::create(port),
                             Loopback::create(port)};
  if (std::ranges::all_of(trials, [&](auto& t) { return t && t->read_depth() == wanted; })) return;
  port.device->lower_qp_limits({.reads = share});
}

}  // namespace

Result<std::vector<FoundPort>> find_ports(const std::shared_ptr<Verbs>& verbs,
                                          const BackendContext& backend,
                                          const std::set<std::string>* open) {
  RAILIO_TRY_GET(rules, GidRules::parse(backend.options));
  const auto exclude = [&](const std::string& name) {
    if (open == nullptr)
      backend.skip(name, {ErrorCode::denied, "the option nics or exclude_nics keeps it out"});
  };
  const std::optional<std::uint8_t> traffic_class = common_traffic_class(backend, open == nullptr);
  std::vector<FoundPort> found;
  for (const auto& entry : list_devices(*verbs)) {
    if (open != nullptr && open->contains(entry->name)) continue;
    if (!may_have_allowed_port(entry->name, backend.options)) {
      exclude(entry->name);
      continue;
    }
    const auto device = Device::open(verbs, *entry, backend);
    if (!device)
      found.push_back({entry->name, fail(explain_unopened(*entry, device.error(), *verbs))});
    const unsigned ports = device ? (*device)->attributes().phys_port_cnt : 0;
    for (unsigned number = 1; number <= ports; ++number) {
      const std::string name = ports > 1 ? fmt::format("{}:{}", entry->name, number) : entry->name;
      if (is_allowed(name, backend.options)) {
        const auto own_class = verbs->kernel_port(entry->name, number).traffic_class;
        found.push_back({name, Port{*device, static_cast<std::uint8_t>(number), name, rules,
                                    traffic_class.value_or(own_class.value_or(0))}});
      } else {
        exclude(name);
      }
    }
  }
  return found;
}

Result<UsablePort> prepare_port(Port port) {
  RAILIO_TRY_GET(state, port.state());
  // No attribute says whether a device has RC, or whether this process may use it.
  RAILIO_TRY(QueuePair::create(port, {.send_depth = 2, .receive_depth = 1}));
  limit_read_depth(port);
  RAILIO_TRY_GET(scratch,
                 PinnedBuffer::create(*port.device, Port::scratch_bytes, IBV_ACCESS_REMOTE_WRITE));
  port.scratch = std::make_shared<PinnedBuffer>(std::move(scratch));
  return UsablePort{std::move(port), std::move(state)};
}

Result<Discovery> discover_ports(const std::shared_ptr<Verbs>& verbs,
                                 const BackendContext& backend) {
  RAILIO_TRY_GET(found, find_ports(verbs, backend));
  Discovery discovery;
  std::vector<UsablePort>& ports = discovery.usable;
  std::vector<FoundPort> refused;
  for (const auto& [name, port] : found) {
    auto prepared = port.and_then(prepare_port);
    if (ports.size() == limits::rails)
      prepared = fail(ErrorCode::unsupported, "an engine uses at most {} ports", limits::rails);
    if (prepared) {
      ports.push_back(std::move(*prepared));
    } else {
      backend.skip(name, prepared.error());
      if (port && may_become_usable(prepared.error())) discovery.unready.push_back(*port);
      refused.push_back({name, fail(prepared.error())});
    }
  }
  for (const std::string& wanted : *backend.options.nics) {
    if (std::ranges::none_of(ports, [&](auto& p) { return names_rail(wanted, p.port.name); })) {
      return fail(ErrorCode::invalid_argument, "option nics: {}: {}", wanted,
                  explain_unmatched(wanted, refused, *verbs).message);
    }
  }
  if (ports.empty()) discovery.why_none = explain_none(refused, *verbs, backend.options);
  return discovery;
}

}  // namespace railio::rdma
