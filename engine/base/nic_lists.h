#pragma once

#include <span>
#include <string>
#include <vector>

#include "railio/error.h"
#include "railio/options.h"

/// The options that list NICs and network interfaces.
namespace railio::detail {

/// Turns those lists, as people paste them, into plain patterns: it drops quotes, JSON's brackets
/// and NCCL's `=`. NCCL's `^` moves `nics` to `exclude_nics`, and goes before each of `interfaces`.
Status normalise_nic_lists(Options& options);

/// Whether `pattern`, in which `*`, `?` and `[]` work as in a shell, names a rail or its device.
/// A device with several ports has the rails "device:1", "device:2" and so on, and "device:1" also
/// names a device with one port. As in NCCL, "mlx5" and "eth" name "mlx5_0" and "eth0".
bool names_rail(const std::string& pattern, const std::string& rail);
bool any_names_rail(const std::vector<std::string>& patterns, const std::string& rail);

/// The position of `rail` when a node's rails are sorted by name, whatever the order in which they
/// were found. A port that has been reset is among `rails` twice, and counts once.
std::size_t position_by_name(std::span<const std::string> rails, const std::string& rail);

/// By `nics` and `exclude_nics`.
bool is_allowed(const std::string& rail, const Options& options);
/// `patterns` are the option `interfaces`.
bool allows_interface(const std::vector<std::string>& patterns, const std::string& interface);

}  // namespace railio::detail
