#pragma once

#include <atomic>
#include <memory>

#include "engine/base/rail_keys.h"
#include "engine/base/rail_set.h"

namespace railio::detail {

/// Some memory's keys, on the rails that it has been registered on so far. A rail's entry is made
/// once and never moves, so any thread may read while one adds.
class KeyTable {
 public:
  RailSet tried() const { return tried_; }
  RailSet keyed() const { return keyed_; }
  /// The rails that cannot serve the memory.
  RailSet lost() const {
    const RailSet all = tried_;
    return all & ~keyed_;
  }

  /// For a rail that is keyed.
  const RailKeys& operator[](RailId rail) const {
    const Entry* entry = newest_;
    while (entry->rail != rail) entry = entry->older.get();
    return entry->keys;
  }

  /// Takes the entries of `by_rail` for those of `rails` that have none yet. A rail whose keys do
  /// not cover `size` bytes is lost.
  void add(RailSet rails, std::span<const RailKeys> by_rail, std::uint64_t size) {
    for (RailId rail = 0; rail < by_rail.size(); ++rail) {
      if (!has_rail(rails & ~tried_, rail) || !covers(by_rail[rail], size)) continue;
      auto entry = std::make_unique<Entry>(Entry{rail, by_rail[rail], nullptr});
      entry->older = std::move(entries_);
      newest_ = (entries_ = std::move(entry)).get();
      keyed_ |= only_rail(rail);
    }
    tried_ |= rails;
  }

  std::vector<RailKeys> by_rail() const {
    std::vector<RailKeys> all;
    for (const Entry* entry = newest_; entry != nullptr; entry = entry->older.get()) {
      all.resize(std::max<std::size_t>(all.size(), entry->rail + 1));
      all[entry->rail] = entry->keys;
    }
    return all;
  }

 private:
  struct Entry {
    RailId rail = 0;
    RailKeys keys;
    std::unique_ptr<Entry> older;
  };

  std::unique_ptr<Entry> entries_;
  std::atomic<const Entry*> newest_ = nullptr;
  std::atomic<RailSet> keyed_ = 0;
  std::atomic<RailSet> tried_ = 0;
};

using KeyTablePtr = std::shared_ptr<KeyTable>;

/// The rails that all of the tables have keys for.
inline RailSet keyed_rails(std::span<const KeyTable* const> tables) {
  RailSet rails = all_rails;
  for (const KeyTable* table : tables) rails &= table->keyed();
  return rails;
}

/// The rails that any of the tables has lost.
inline RailSet lost_rails(std::span<const KeyTable* const> tables) {
  RailSet rails = 0;
  for (const KeyTable* table : tables) rails |= table->lost();
  return rails;
}

}  // namespace railio::detail
