#include "backends/tcp/links.h"

#include <algorithm>

#include "engine/base/text.h"
#include "railio/limits.h"

namespace railio::tcp {
namespace {

using detail::Interface;
using detail::IpAddress;
using Addresses = std::vector<IpAddress>;

/// How an interface reaches an address, from the worst way to the best.
enum class Reach : std::uint8_t { none, default_route, own_route, same_subnet };

struct Link {
  Reach reach = Reach::none;
  IpAddress source{};
  IpAddress destination{};
};

/// By rail. Whatever is no address is passed over.
std::vector<Addresses> addresses_of(const PeerRails& peer) {
  constexpr std::size_t most_for_a_rail = 16;
  std::vector<Addresses> rails(1);
  for (const std::string& rail : detail::read_names(as_text(peer.description), ",")) {
    if (rails.size() == limits::rails) break;
    Addresses& addresses = rails.emplace_back();
    for (const std::string& text : detail::read_names(rail)) {
      const auto parsed = detail::parse_subnet(text);
      if (parsed && addresses.size() < most_for_a_rail) addresses.push_back(parsed->address);
    }
  }
  return rails;
}

bool is_ours(const Links& links, const IpAddress& address) {
  return std::ranges::any_of(links.interfaces, [&](const Interface& each) {
    return std::ranges::count(each.addresses, address, &detail::Subnet::address) > 0;
  });
}

Link link_to(const Links& links, const Interface& from, const IpAddress& to) {
  if (!from.is_running || is_ours(links, to)) return {};
  Link link{Reach::none, {}, to};
  const auto near = std::ranges::find_if(from.addresses, [&](auto& s) { return s.contains(to); });
  if (near != from.addresses.end()) return {Reach::same_subnet, near->address, to};
  const std::optional<IpAddress> alike = from.first_address(detail::is_ipv4(to));
  if (!alike) return {};
  link.source = *alike;
  // A default route with a higher metric is a standby, and may be slow or metered.
  std::optional<std::uint32_t> default_metric;
  for (const detail::IpRoute& route : links.routes) {
    if (!route.destination.contains(to)) continue;
    if (route.is_default && !default_metric) default_metric = route.metric;
    if (route.interface != from.index || (route.is_default && route.metric != default_metric))
      continue;
    link.reach = std::max(link.reach, route.is_default ? Reach::default_route : Reach::own_route);
    link.source = route.source.value_or(link.source);
  }
  return link;
}

Link best_link(const Links& links, const Interface& from, const Addresses& theirs,
               const IpAddress& reached) {
  const auto rank = [&](const Link& link) {
    return std::pair(link.reach, link.destination == reached);
  };
  Link best;
  for (const IpAddress& address : theirs)
    best = std::ranges::max(best, link_to(links, from, address), {}, rank);
  return best;
}

IpAddress ip_or_zero(const std::string& host) {
  return detail::parse_subnet(host).value_or(detail::Subnet()).address;
}

}  // namespace

std::vector<BackendNews::RailChange> Links::update(const std::vector<Interface>& present,
                                                   std::vector<detail::IpRoute> all_routes) {
  std::vector<BackendNews::RailChange> changes;
  for (std::uint32_t rail = 1; rail <= interfaces.size(); ++rail) {
    Interface& known = interfaces[rail - 1];
    const auto found = std::ranges::find(present, known.name, &Interface::name);
    const Interface before =
        std::exchange(known, found != present.end() ? *found : Interface{known.index, known.name});
    if (before.is_running && !known.is_running) {
      changes.push_back({rail, detail::make_error(ErrorCode::device, "{} is down", known.name)});
    } else if (known.is_running && (!before.is_running || before.addresses != known.addresses)) {
      changes.push_back({rail, std::nullopt});
    }
  }
  for (const Interface& each : present) {
    if (interfaces.size() + 1 == limits::rails ||
        std::ranges::count(interfaces, each.name, &Interface::name) > 0)
      continue;
    interfaces.push_back(each);
    changes.push_back({static_cast<std::uint32_t>(interfaces.size()), std::nullopt});
  }
  std::erase_if(all_routes, [this](const detail::IpRoute& route) {
    return std::ranges::count(interfaces, route.interface, &Interface::index) == 0;
  });
  if (std::exchange(routes, all_routes) != all_routes) changes.push_back({0, std::nullopt, true});
  return changes;
}

Bytes Links::describe() const {
  std::string text;
  for (const Interface& interface : interfaces) {
    for (const detail::Subnet& each : interface.addresses)
      text += detail::ip_text(each.address) + ' ';
    text += " ,";
  }
  const ByteView bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::vector<RailPair> Links::pairs(const PeerRails& peer, std::uint32_t lanes) const {
  std::vector<RailPair> found{{.lanes = lanes}};
  // Traffic that the kernel sends into a tunnel or a bridge must not go around it.
  if (!is_ours(*this, ip_or_zero(peer.local_host))) return found;
  const std::vector<Addresses> theirs = addresses_of(peer);
  const IpAddress reached = ip_or_zero(peer.host);
  // Behind a NAT, a proxy or a VPN, the addresses of its NICs mean nothing here.
  if (std::ranges::none_of(theirs,
                           [&](auto& rail) { return std::ranges::count(rail, reached) > 0; }))
    return found;
  for (std::uint32_t rail = 1; rail <= interfaces.size(); ++rail) {
    for (std::uint32_t peer_rail = 1; peer_rail < theirs.size(); ++peer_rail) {
      const Link link = best_link(*this, interfaces[rail - 1], theirs[peer_rail], reached);
      // A default route claims every address, the peer's private networks too.
      if (link.reach == Reach::none ||
          (link.reach == Reach::default_route && link.destination != reached))
        continue;
      const unsigned affinity = link.reach == Reach::same_subnet
                                    ? unsigned{rail == peer_rail}
                                    : detail::common_bits(link.source, link.destination);
      found.push_back({rail, peer_rail, lanes, link.reach == Reach::same_subnet, affinity});
    }
  }
  return found;
}

Result<ConnectionEnds> Links::connection_for(Route route, const PeerRails& peer) const {
  if (route.rail == 0) return ConnectionEnds();
  const Interface& from = interfaces[route.rail - 1];
  if (!from.is_running) return detail::fail(ErrorCode::device, "{} is down", from.name);
  std::vector<Addresses> theirs = addresses_of(peer);
  theirs.resize(limits::rails);
  const Link link = best_link(*this, from, theirs[route.peer_rail], ip_or_zero(peer.host));
  if (link.reach == Reach::none)
    return detail::fail(ErrorCode::device, "{} has no route to that interface", from.name);
  return ConnectionEnds{from.name, detail::ip_text(link.source), detail::ip_text(link.destination)};
}

}  // namespace railio::tcp
