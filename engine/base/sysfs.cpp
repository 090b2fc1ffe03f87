#include "engine/base/sysfs.h"

#include <fnmatch.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "engine/base/text.h"

namespace railio::detail {

std::vector<std::string> read_words(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  std::array<char, 4096> text;
  const std::size_t size = file ? std::fread(text.data(), 1, text.size(), file.get()) : 0;
  return read_names({text.data(), size});
}

double read_number(const std::string& path) {
  double number = -1;
  const std::vector<std::string> words = read_words(path);
  if (!words.empty()) std::from_chars(words[0].data(), words[0].data() + words[0].size(), number);
  return number;
}

std::string pci_above(const std::string& device) {
  std::string address;
  std::error_code error;
  for (const std::filesystem::path& part : std::filesystem::canonical(device, error)) {
    if (fnmatch("[0-9a-f]*:??:??.[0-7]", part.c_str(), 0) == 0) address = part;
  }
  return address;
}

}  // namespace railio::detail
