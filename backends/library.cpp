#include "backends/library.h"

#include <dlfcn.h>
#include <link.h>

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

std::optional<Symbols> open(const std::string& file, int flags) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  if (handle == nullptr) return std::nullopt;
  return [handle](const char* name) { return dlsym(handle, name); };
}

}  // namespace

std::optional<Symbols> loaded_library(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (auto symbols = open(file, RTLD_NOLOAD)) return symbols;
  }
  return std::nullopt;
}

std::vector<std::string> loaded_files(std::string_view prefix) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  std::erase_if(paths, [&](std::string_view path) {
    return !path.substr(path.rfind('/') + 1).starts_with(prefix);
  });
  return paths;
}

Result<Symbols> load_library(const std::vector<std::string>& files) {
  // A second copy beside the application's own would know nothing of its devices.
  if (auto symbols = loaded_library(files)) return *symbols;
  std::string reason;
  for (const std::string& file : files) {
    if (auto symbols = open(file, 0)) return *symbols;
    const char* text = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread
    const std::string why = text != nullptr ? text : file;
    // A library that is there and cannot load says more than those that are not there.
    if (reason.empty() || !why.starts_with(file + ": cannot open")) reason = why;
  }
  return fail(ErrorCode::not_found, "{}", reason);
}

Symbol Binder::require(const std::string& name) {
  const Symbol symbol = find(name);
  if (symbol.address == nullptr) missing_ += (missing_.empty() ? "" : ", ") + name;
  return symbol;
}

Status Binder::check(std::string_view library) const {
  if (missing_.empty()) return {};
  return fail(ErrorCode::unsupported, "{} is too old: it lacks {}", library, missing_);
}

}  // namespace railio::detail
