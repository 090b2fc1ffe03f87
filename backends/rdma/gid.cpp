#include "backends/rdma/gid.h"

#include <algorithm>
#include <tuple>

#include "engine/base/errors.h"
#include "engine/base/nic_lists.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

using detail::common_bits;
using detail::ipv4_offset;
using detail::parse_subnet;

}  // namespace

bool Gid::is_ipv4() const { return type != IBV_GID_TYPE_IB && detail::is_ipv4(subnet.address); }

bool Gid::is_link_local() const {
  return type != IBV_GID_TYPE_IB && detail::is_link_local(subnet.address);
}

std::string to_string(const Gid& gid) {
  const bool ipv4 = gid.is_ipv4();
  const unsigned prefix = gid.subnet.prefix;
  constexpr std::array types = {"InfiniBand", "RoCE v1", "RoCE v2"};
  return fmt::format("{}: {}{} ({}{}{})", gid.index, detail::ip_text(gid.subnet.address),
                     prefix == 0 ? "" : fmt::format("/{}", prefix - (ipv4 ? ipv4_offset : 0)),
                     types.at(gid.type), gid.interface.empty() ? "" : ", ", gid.interface);
}

std::string to_string(std::span<const Gid> table) {
  std::vector<std::string> entries;
  for (const Gid& gid : table) entries.push_back(to_string(gid));
  return entries.empty() ? "empty" : detail::joined(entries);
}

unsigned common_prefix(const Gid& a, const Gid& b) {
  return common_bits(a.subnet.address, b.subnet.address);
}

bool same_subnet(const Gid& a, const Gid& b) {
  const unsigned prefix = std::max(a.subnet.prefix, b.subnet.prefix);
  return prefix > 0 && common_prefix(a, b) >= prefix && !a.is_link_local();
}

std::optional<GidPair> best_pair(std::span<const Gid> ours, std::span<const Gid> theirs) {
  const auto rank = [](const GidPair& pair) {
    const Gid& a = *pair.ours;
    const Gid& b = *pair.theirs;
    return std::tuple(a.type == IBV_GID_TYPE_ROCE_V2, a.is_link_local() == b.is_link_local(),
                      !a.is_link_local(), same_subnet(a, b), a.is_ipv4());
  };
  std::optional<GidPair> best;
  for (const Gid& a : ours) {
    for (const Gid& b : theirs) {
      if (a.type != b.type || a.is_ipv4() != b.is_ipv4()) continue;
      if (!best || rank({&a, &b}) > rank(*best)) best = {&a, &b};
    }
  }
  return best;
}

Result<GidRules> GidRules::parse(const Options& options) {
  GidRules rules;
  rules.index_ = *options.gid_index;
  for (const std::string& text : *options.gid) {
    RAILIO_TRY_GET(rule, parse_rule(text));
    rules.rules_.push_back(std::move(rule));
  }
  return rules;
}

Result<GidRules::Rule> GidRules::parse_rule(const std::string& text) {
  const std::size_t equals = text.find('=');
  const std::string value = text.substr(equals + 1);
  Rule rule{text, equals == std::string::npos ? "" : text.substr(0, equals)};
  const auto is_only = [&](const char* signs) {
    return value.find_first_not_of(signs) == std::string::npos;
  };
  if (is_only("0123456789")) {
    const std::uint64_t index = detail::read_size(value).value_or(256);
    if (index <= 255) rule.index = static_cast<unsigned>(index);
  } else if (is_only("0123456789.-") || value.find_first_of("/:=") != std::string::npos) {
    rule.subnet = parse_subnet(value);
  } else {
    rule.interface = value;
  }
  if (equals != 0 && (rule.index || rule.subnet || !rule.interface.empty())) return rule;
  return detail::fail(ErrorCode::invalid_argument,
                      "option gid: '{}' is not an index up to 255, a subnet or an interface, with "
                      "or without a device, as in mlx5_0=3, 10.1.0.0/16 or eth2",
                      text);
}

bool GidRules::Rule::matches(const Gid& gid) const {
  if (index) return gid.index == *index;
  if (subnet) return common_bits(subnet->address, gid.subnet.address) >= subnet->prefix;
  return detail::names_rail(interface, gid.interface);
}

Result<std::vector<Gid>> GidRules::select(const std::string& rail,
                                          const std::vector<Gid>& table) const {
  std::vector<Rule> rules;
  std::ranges::copy_if(rules_, std::back_inserter(rules),
                       [&](const Rule& rule) { return detail::names_rail(rule.rail, rail); });
  if (rules.empty())
    std::ranges::copy_if(rules_, std::back_inserter(rules), [](auto& r) { return r.rail.empty(); });
  std::vector<Gid> usable;
  std::ranges::copy_if(table, std::back_inserter(usable), [&](const Gid& gid) {
    if (rules.empty()) return !index_ || gid.index == *index_;
    return std::ranges::any_of(rules, [&](const Rule& rule) { return rule.matches(gid); });
  });
  // Another container's address would work, until that container goes.
  if (std::ranges::any_of(usable,
                          [](const Gid& gid) { return !gid.foreign && !gid.is_link_local(); })) {
    std::erase_if(usable, [](const Gid& gid) { return gid.foreign; });
  }
  std::ranges::stable_sort(usable, std::greater(), [](const Gid& gid) {
    return std::tuple(gid.type == IBV_GID_TYPE_ROCE_V2, !gid.is_link_local(), gid.is_ipv4());
  });
  if (!usable.empty()) return usable;
  if (table.empty()) {
    return detail::fail(ErrorCode::device,
                        "its GID table is empty; give its network interface an address");
  }
  const std::string wanted = rules.empty() ? fmt::format("at index {}", index_.value_or(0))
                                           : fmt::format("that fits '{}'", rules.front().text);
  return detail::fail(ErrorCode::device, "it has no GID {} (its table: {}); correct the option {}",
                      wanted, to_string(table), rules.empty() ? "gid_index" : "gid");
}

}  // namespace railio::rdma
