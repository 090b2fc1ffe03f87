#pragma once

#include "engine/base/errors.h"
#include "engine/base/key_table.h"
#include "railio/backend.h"

namespace railio::detail {

/// Some memory's registrations with one backend. Each rail pins it anew, so it starts on the rails
/// that are expected to serve it, and is extended to others when they are needed.
class RegisteredMemory {
 public:
  RegisteredMemory(Backend& backend, Memory memory)
      : backend_(backend), memory_(std::move(memory)) {}

  /// Registers it on those of `rails` that have not been tried. Those that refuse it stay without
  /// keys, and `refusals` gets their reasons. It may block, and takes one call at a time.
  Status extend(RailSet rails, std::vector<std::string>& refusals) {
    memory_.rails = rails & ~remote->tried();
    if (memory_.rails == 0) return {};
    auto made = catching([this] { return backend_.register_memory(memory_); });
    if (!made) {
      for (KeyTable* table : {local.get(), remote.get()}) table->add(memory_.rails, {}, 0);
      refusals.push_back(made.error().message);
      return fail(made.error());
    }
    const Registration& keys = *registrations_.emplace_back(std::move(*made));
    // The ports of one NIC share their keys, so a backend may give more than it was asked for.
    const RailSet given = rails_where(first_rails(keys.local.size()),
                                      [&](RailId rail) { return !keys.local[rail].keys.empty(); });
    local->add(memory_.rails | given, keys.local, memory_.size);
    remote->add(memory_.rails | given, keys.remote, memory_.size);
    refusals.insert(refusals.end(), keys.lost_rails.begin(), keys.lost_rails.end());
    return {};
  }

  /// For memory whose atomics one rail executes: the rail that later calls ask for.
  void set_atomic_rail(RailId rail) { memory_.atomic_rail = rail; }
  bool has_atomics() const { return !registrations_.empty() && registrations_.back()->atomics; }

  /// On the direct path: the keys for this engine's NICs, and those for peers.
  const KeyTablePtr local = std::make_shared<KeyTable>();
  const KeyTablePtr remote = std::make_shared<KeyTable>();

 private:
  Backend& backend_;
  Memory memory_;
  std::vector<std::unique_ptr<Registration>> registrations_;
};

}  // namespace railio::detail
