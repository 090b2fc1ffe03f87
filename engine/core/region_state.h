#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/base/errors.h"
#include "engine/base/gate.h"
#include "engine/core/outcome.h"
#include "engine/routing/locality.h"
#include "railio/backend.h"

namespace railio::detail {

class Exporter;
struct SessionState;
struct SlotPools;
struct StagePools;

/// The sessions that use a region, without keeping them alive.
class SessionList {
 public:
  void add(const std::shared_ptr<SessionState>& session) {
    if (!sessions_.empty() && sessions_.back().lock() == session) return;
    if (sessions_.size() == sessions_.capacity()) {
      std::erase_if(sessions_, [](const auto& old) { return old.expired(); });
    }
    sessions_.push_back(session);
  }

  std::vector<std::shared_ptr<SessionState>> alive() const {
    std::vector<std::shared_ptr<SessionState>> alive;
    for (const auto& weak : sessions_) {
      if (auto session = weak.lock()) alive.push_back(std::move(session));
    }
    return alive;
  }

 private:
  std::vector<std::weak_ptr<SessionState>> sessions_;
};

inline std::string region_label(std::string_view name, std::uint64_t id) {
  return name.empty() ? fmt::format("region {}", id) : fmt::format("region '{}'", name);
}

/// A region of this engine. Its outcome is its closing.
struct RegionState : Outcome {
  // Fixed while it is open.
  std::uint64_t id = 0;
  std::string name;
  Memory memory;
  Bytes info;
  bool leased = false;
  /// It is a mapped file, so the CPU touches it only through the checked copies.
  bool may_vanish = false;
  /// One NIC serves it, and executes peers' atomics.
  bool nic_atomics = false;
  std::shared_ptr<void> owner;
  /// For each backend: its hold on the memory, or why it cannot serve it.
  std::vector<Result<std::unique_ptr<Registration>>> registrations;
  /// For each backend: the slots that it is packed through, or why there are none. The code
  /// `not_found` says that none were meant to be.
  std::vector<Result<SlotPools*>> slots;
  /// For GPU memory that a stream can serve.
  StagePools* stages = nullptr;
  Home home;
  /// For each backend: what each of its rails costs this memory.
  std::vector<topology::Costs> costs;

  Gate gate;
  /// A bit for the number of each GPU that is known to reach it.
  std::atomic<std::uint64_t> reached_by = 0;

  // Guarded by the engine's lock.
  bool closing = false;
  /// The caller asked for that, and so has its own way to hear of the end.
  bool closed_by_caller = false;
  /// The caller's handle, and each session that has a handle or a transfer.
  std::size_t holds = 0;
  SessionList sessions;
  /// Those of the peers that may have it mapped.
  std::vector<std::weak_ptr<Exporter>> exporters;

  /// Whether whoever drops a hold must wait for it, since they may free the memory next.
  bool is_abandoned() const { return holds == 0 && !closed_by_caller && !done(); }

  int gpu() const { return memory.gpu ? static_cast<int>(memory.gpu->number) : -1; }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(memory.address); }
  std::string label() const { return region_label(name, id); }
  Error closed_error() const { return make_error(ErrorCode::closed, "{} is closed", label()); }
};

}  // namespace railio::detail
