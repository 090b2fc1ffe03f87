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

template <class Signature>
using Call = Signature*;

/// A symbol's address, or null. It converts to the function pointer that it initialises.
struct Symbol {
  void* address = nullptr;

  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }
};

/// Looks up a library's functions, and remembers the required ones that are missing.
class Binder {
 public:
  explicit Binder(Symbols symbols) : symbols_(std::move(symbols)) {}

  Symbol find(const std::string& name) const { return {symbols_(name.c_str())}; }
  Symbol require(const std::string& name);
  Status check(std::string_view library) const;

 private:
  Symbols symbols_;
  std::string missing_;
};

}  // namespace railio::detail
