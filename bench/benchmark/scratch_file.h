#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

namespace railio::bench {

/// A file with no name, in TMPDIR or else /var/tmp, so that a run which is killed leaves nothing.
class ScratchFile {
 public:
  ScratchFile();

  std::filesystem::path path() const;
  /// Reads as much as it has.
  void load(std::span<std::byte> bytes) const;
  /// Afterwards the bytes are on the disk, and not in the page cache.
  void store(std::span<const std::byte> bytes) const;

 private:
  std::shared_ptr<std::FILE> file_;
};

}  // namespace railio::bench
