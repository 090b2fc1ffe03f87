#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "engine/base/time.h"
#include "engine/runtime/platform.h"
#include "railio/completion.h"
#include "railio/stats.h"

namespace railio::detail {

class Core;
struct TransferState;

/// One rail's, by Path.
using PathCounters = std::array<PathStats, 3>;

/// What the meter keeps with each transfer.
struct TransferRecord {
  TimePoint submitted{};
  TimePoint started = never;
  TimePoint ended{};
  /// Where its latest chunk ended.
  PathStats* path = nullptr;
  std::uint64_t range = 0;

  TransferTimes times() const { return {started - submitted, ended - started}; }
};

/// Times and counts transfers, and shows them to a profiler. Guarded by the engine's lock.
class TransferMeter {
 public:
  explicit TransferMeter(Core& core) : core_(core) {}

  /// Loads the library that the option `trace` names.
  Status start();

  void submitted(TransferState& transfer, TimePoint now);
  /// Whenever some of it leaves.
  void moves(TransferRecord& record) {
    if (record.started == never) begin_moving(record);
  }
  void ended(TransferState& transfer);

 private:
  void begin_moving(TransferRecord& record);

  Core& core_;
  std::optional<Tracer> tracer_;
};

}  // namespace railio::detail
