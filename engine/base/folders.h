#pragma once

#include <dirent.h>

#include <memory>
#include <string>
#include <vector>

namespace railio::detail {

/// None if it cannot be read. std::filesystem's iterator ends the process if memory runs out.
inline std::vector<std::string> names_in_folder(const char* folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder), closedir);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the listing is this call's own
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

}  // namespace railio::detail
