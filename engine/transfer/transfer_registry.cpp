#include "engine/transfer/transfer_registry.h"

namespace railio::detail {
namespace {

void add_time(Histogram& histogram, Duration time) {
  const auto us = std::chrono::ceil<std::chrono::microseconds>(time).count();
  const std::size_t bucket = us <= 1 ? 0 : std::bit_width(static_cast<std::uint64_t>(us - 1));
  ++histogram.counts[std::min(bucket, Histogram::bounded_buckets)];
  histogram.sum += time;
}

}  // namespace

Status TransferRegistry::check_room() const {
  if (unfinished_ < *runtime.options.max_transfers) return {};
  return fail(ErrorCode::exhausted,
              "{} transfers are under way; wait for some, or raise max_transfers", unfinished_);
}

std::uint64_t TransferRegistry::submitted(TransferRecord& record) {
  ++unfinished_;
  ++runtime.counters->transfers_submitted;
  ++runtime.counters->transfers_queued;
  record.submitted = runtime.now();
  return ++last_id_;
}

void TransferRegistry::moves(TransferRecord& record) {
  if (record.started != never) return;
  record.started = runtime.now();
  --runtime.counters->transfers_queued;
  ++runtime.counters->transfers_moving;
}

void TransferRegistry::ended(TransferRecord& record, const std::optional<Error>& failure) {
  Stats& counters = *runtime.counters;
  --unfinished_;
  record.ended = runtime.now();
  --(record.started == never ? counters.transfers_queued : counters.transfers_moving);
  record.started = std::min(record.started, record.ended);
  if (tracer) tracer->stop(record.range);
  if (failure) {
    ++counters.transfers_failed;
    ++counters.errors[failure->code];
    return;
  }
  ++counters.transfers_succeeded;
  if (record.path == nullptr) return;
  ++record.path->transfers;
  add_time(record.path->queued, record.started - record.submitted);
  add_time(record.path->moving, record.ended - record.started);
}

}  // namespace railio::detail
