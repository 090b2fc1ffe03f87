#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/rdma/sysfs.h"
#include "railio/error.h"
#include "railio/options.h"

/// A port's addresses: which of them may be used, and which suit a peer's. Pure.
namespace railio::rdma {

struct Gid {
  /// The prefix is 0 where the subnet is not known.
  Subnet subnet{};
  ibv_gid_type type = IBV_GID_TYPE_IB;

  // These are not sent to peers. An index is local, and changes when the link flaps.
  std::uint8_t index = 0;
  std::string interface {};
  unsigned bond_members = 0;
  /// The address belongs to another network namespace: the host's, or another container's.
  bool foreign = false;

  bool is_ipv4() const;
  /// Never on InfiniBand, where fe80:: is the usual prefix.
  bool is_link_local() const;
};

/// "3: 10.0.0.1/24 (RoCE v2, eth0)"
std::string to_string(const Gid& gid);
std::string to_string(std::span<const Gid> table);

unsigned common_prefix(const Gid& a, const Gid& b);
/// False for link-local addresses, whose subnet is the same on every link.
bool same_subnet(const Gid& a, const Gid& b);

struct GidPair {
  const Gid* ours = nullptr;
  const Gid* theirs = nullptr;
};
/// The two that are likeliest to reach each other, if any can.
std::optional<GidPair> best_pair(std::span<const Gid> ours, std::span<const Gid> theirs);

/// The options `gid` and `gid_index`.
class GidRules {
 public:
  static Result<GidRules> parse(const Options& options);

  /// The entries of a rail's table that may be used, best first. The error shows the table.
  Result<std::vector<Gid>> select(const std::string& rail, const std::vector<Gid>& table) const;

 private:
  /// A rule has one of an index, a subnet and an interface.
  struct Rule {
    std::string text;
    /// Empty if the rule applies to all rails.
    std::string rail;
    std::optional<unsigned> index{};
    std::optional<Subnet> subnet{};
    std::string interface {};

    bool matches(const Gid& gid) const;
  };

  static Result<Rule> parse_rule(const std::string& text);

  std::vector<Rule> rules_;
  std::optional<std::uint64_t> index_;
};

}  // namespace railio::rdma
