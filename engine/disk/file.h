#pragma once

#include <memory>
#include <string>

#include "engine/disk/open_file.h"

namespace railio::detail {

class DiskQueue;
class Disks;

/// The file behind a region.
struct File : OpenFile {
  Disks* disks = nullptr;
  DiskQueue* queue = nullptr;
  /// The engine's number for its device, from 1. Past 255 devices, some share one.
  std::uint8_t disk = 0;
  std::uint64_t id = 0;
  /// Only for this engine's own caller and log.
  std::string path{};
  /// What peers may know it by.
  std::string label{};
  /// For Session::explain(), at either end.
  std::string description{};
  /// Where offset 0 lies for the check of overlaps: above all memory, and the same for all regions
  /// of one file.
  std::uint64_t address = 0;
  /// No other file gets that address while this is held.
  std::shared_ptr<const void> address_hold{};
  /// Under the mutex of `disks`.
  std::uint64_t failed_syncs = 0;

  /// Once no job is left. Lanes may still look at the rest.
  void close() { cached = {}, direct = {}, address_hold.reset(); }
};

}  // namespace railio::detail
