#include "engine/base/nic_lists.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <set>

#include "engine/base/text.h"

namespace railio::detail {
namespace {

struct NicList {
  std::vector<std::string> patterns;
  bool excludes = false;
};

bool may_be_pattern(std::string_view entry) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-.:@*?[]!^").find(c) != std::string_view::npos;
  };
  return !entry.starts_with('^') && std::ranges::all_of(entry, is_plain) &&
         std::ranges::count(entry, '[') == std::ranges::count(entry, ']');
}

Result<NicList> read_nic_list(std::string_view option, const std::vector<std::string>& entries) {
  std::string whole = joined(entries, ",");
  std::erase_if(whole, [](char c) { return c == '"' || c == '\''; });
  if (whole.starts_with('[') && whole.ends_with(']')) whole = whole.substr(1, whole.size() - 2);
  NicList list{read_names(whole)};
  list.excludes = !list.patterns.empty() && list.patterns.front().starts_with('^');
  for (std::string& entry : list.patterns) {
    entry.erase(0, entry.find_first_not_of(list.excludes ? "^=" : "="));
    if (may_be_pattern(entry)) continue;
    return fail(ErrorCode::invalid_argument,
                "option {}: '{:.64}' cannot be a name; give names or shell patterns with commas "
                "between them, and a ^ only before the first",
                option, entry);
  }
  std::erase(list.patterns, "");
  return list;
}

Status check_devices(std::string_view option, const NicList& list) {
  for (const std::string& entry : list.patterns) {
    // A topology file may call a NIC by its PCI address, which ends in a number too.
    const std::size_t colon = entry.rfind(':');
    if (entry.find_first_not_of("0123456789") != std::string::npos &&
        (colon == std::string::npos || entry.find('_', colon) == std::string::npos))
      continue;
    return fail(ErrorCode::invalid_argument,
                "option {}: '{:.64}' cannot be a name; give devices, such as mlx5_0 or mlx5_0:1, "
                "with commas between them",
                option, entry);
  }
  return {};
}

// A number is never taken for the start of a longer one, as NCCL takes mlx5_1 for mlx5_10.
bool starts_name(const std::string& start, const std::string& name) {
  if (start.empty() || start.size() >= name.size() || !name.starts_with(start)) return false;
  return std::isdigit(static_cast<unsigned char>(start.back())) == 0 ||
         (name[start.size()] == '_' && start.find('_') == std::string::npos);
}

}  // namespace

Status normalise_nic_lists(Options& options) {
  const auto replace = [](Options::Names& option, const std::vector<std::string>& patterns) {
    if (*option != patterns) option = patterns;
  };
  RAILIO_TRY_GET(nics, read_nic_list("nics", *options.nics));
  RAILIO_TRY_GET(excluded, read_nic_list("exclude_nics", *options.exclude_nics));
  RAILIO_TRY_GET(for_host, read_nic_list("host_nics", *options.host_nics));
  RAILIO_TRY_GET(interfaces, read_nic_list("interfaces", *options.interfaces));
  RAILIO_TRY(check_devices("nics", nics));
  RAILIO_TRY(check_devices("exclude_nics", excluded));
  if (for_host.excludes)
    return fail(ErrorCode::invalid_argument, "option host_nics: it takes no ^; list those to use");
  if (nics.excludes) {
    for (const std::string& pattern : std::exchange(nics.patterns, {}))
      excluded.patterns.push_back(pattern);
  }
  for (std::string& pattern : interfaces.patterns)
    pattern.insert(0, interfaces.excludes ? "^" : "");
  replace(options.nics, nics.patterns);
  replace(options.exclude_nics, excluded.patterns);
  replace(options.host_nics, for_host.patterns);
  replace(options.interfaces, interfaces.patterns);
  return {};
}

bool names_rail(const std::string& pattern, const std::string& rail) {
  const auto matches = [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  const std::size_t colon = rail.rfind(':');
  return matches(rail) || starts_name(pattern, rail) ||
         (colon == std::string::npos
              ? pattern.find(':') != std::string::npos && matches(rail + ":1")
              : matches(rail.substr(0, colon)));
}

bool any_names_rail(const std::vector<std::string>& patterns, const std::string& rail) {
  return std::ranges::any_of(patterns, [&](auto& pattern) { return names_rail(pattern, rail); });
}

std::size_t position_by_name(std::span<const std::string> rails, const std::string& rail) {
  std::set<std::string_view> earlier;
  for (const std::string& other : rails) {
    if (strverscmp(other.c_str(), rail.c_str()) < 0) earlier.insert(other);
  }
  return earlier.size();
}

bool is_allowed(const std::string& rail, const Options& options) {
  return (options.nics->empty() || any_names_rail(*options.nics, rail)) &&
         !any_names_rail(*options.exclude_nics, rail);
}

bool allows_interface(const std::vector<std::string>& patterns, const std::string& interface) {
  const bool excludes = patterns.empty() || patterns.front().starts_with('^');
  return excludes != std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return names_rail(pattern.substr(excludes ? 1 : 0), interface);
         });
}

}  // namespace railio::detail
