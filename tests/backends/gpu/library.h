#pragma once

#include <map>
#include <string>

#include "tests/backends/gpu/machine.h"

/// What the parts of the stand-in library share.
namespace railio::test::library {

inline constexpr int invalid_value = 1;
inline constexpr int out_of_memory = 2;
inline constexpr int launch_failed = 719;
inline constexpr int not_supported = 801;

/// The machine, locked for one call.
struct Locked {
  Machine& machine = Machine::get();
  std::unique_lock<std::mutex> guard{machine.mutex};
  Machine* operator->() const { return &machine; }
};

using Table = std::map<std::string, void*, std::less<>>;

template <class Function>
void add(Table& table, std::initializer_list<const char*> names, Function function) {
  for (const char* name : names) table[name] = reinterpret_cast<void*>(+function);
}

/// For calls that store one value and succeed.
template <class T, class Value>
int give(T* place, Value value) {
  *place = value;
  return 0;
}

/// IPC, virtual memory and peer access.
void add_sharing(Table& table);
void add_streams(Table& table);

int copy_async(void* to, const void* from, std::size_t size, void* stream);
/// Whether the calling thread has said that its calls are no part of a graph capture.
bool is_relaxed();
/// For a call that a capture on any thread may not survive.
void spoil_captures_unless(Machine& machine, bool is_safe);

}  // namespace railio::test::library
