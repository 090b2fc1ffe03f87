#pragma once

#include "engine/base/tracer.h"
#include "engine/events/notification_manager.h"
#include "engine/lease/claims.h"
#include "engine/memory/gpu_events.h"

namespace railio::detail {

/// What is measured of each operation.
struct TransferRecord {
  TimePoint submitted{};
  TimePoint started = never;
  TimePoint ended{};
  /// Where its latest chunk ended.
  PathStats* path = nullptr;
  std::uint64_t range = 0;

  TransferTimes times() const { return {started - submitted, ended - started}; }
};

/// What the operations with all peers share: their ids, their limit, their events and statistics.
class TransferRegistry {
 public:
  TransferRegistry(Runtime& engine, NotificationManager& engine_events,
                   GpuEvents& engine_gpu_events)
      : runtime(engine), events(engine_events), gpu_events(engine_gpu_events) {}

  Status check_room() const;
  /// Gives the operation's id.
  std::uint64_t submitted(TransferRecord& record);
  /// Called whenever part of the operation is sent.
  void moves(TransferRecord& record);
  void ended(TransferRecord& record, const std::optional<Error>& failure);
  bool is_idle() const { return unfinished_ == 0; }
  std::uint64_t last_id() const { return last_id_; }

  Runtime& runtime;
  NotificationManager& events;
  GpuEvents& gpu_events;
  FailedLeases failed_leases{limits::remembered_failures};
  /// From the option `trace`.
  std::optional<Tracer> tracer;
  /// Sessions that take only some of the rails take them in turn.
  std::size_t session_turn = 0;

 private:
  std::uint64_t last_id_ = 0;
  std::uint64_t unfinished_ = 0;
};

}  // namespace railio::detail
