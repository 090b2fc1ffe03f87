#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "railio/error.h"

namespace railio::detail {

/// A library's symbols, by name; null for one that it lacks. Tests put a stand-in here.
using Symbols = std::function<void*(const char* name)>;

/// Loads the first of `files` that it can. Libraries are never unloaded: drivers do not survive it.
Result<Symbols> load_library(const std::vector<std::string>& files);
/// The first of `files` that the process has loaded already.
std::optional<Symbols> loaded_library(const std::vector<std::string>& files);
/// The loaded libraries whose file names start with `prefix`, as load_library() takes them.
std::vector<std::string> loaded_files(std::string_view prefix);

/// Fills in function pointers, and remembers those that are missing.
class Binder {
 public:
  explicit Binder(const Symbols& symbols) : symbols_(symbols) {}

  template <class Function>
  Function* find(const std::string& name) const {
    return reinterpret_cast<Function*>(symbols_(name.c_str()));
  }

  template <class Function>
  Function* require(const std::string& name) {
    auto* const pointer = find<Function>(name);
    if (pointer == nullptr) missing_ += (missing_.empty() ? "" : ", ") + name;
    return pointer;
  }

  template <class Function>
  void operator()(Function*& pointer, const std::string& name) {
    pointer = require<Function>(name);
  }

  template <class Function>
  bool optional(Function*& pointer, const std::string& name) const {
    return (pointer = find<Function>(name)) != nullptr;
  }

  Status check(std::string_view library) const;

 private:
  const Symbols& symbols_;
  std::string missing_;
};

}  // namespace railio::detail
