#include "engine/core/transfer_meter.h"

#include <bit>

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/transfer_state.h"

namespace railio::detail {
namespace {

void add_time(Histogram& histogram, Duration time) {
  const auto us = std::chrono::ceil<std::chrono::microseconds>(time).count();
  const std::size_t bucket = us <= 1 ? 0 : std::bit_width(static_cast<std::uint64_t>(us - 1));
  ++histogram.counts[std::min(bucket, Histogram::bounded_buckets)];
  histogram.sum += time;
}

std::string range_name(const TransferState& transfer) {
  const Job& job = transfer.job;
  const std::string& peer = transfer.peer->introduction().name;
  if (transfer.atomic) return fmt::format("railio atomic at {}", peer);
  if (!transfer.session) return fmt::format("railio message to {}", peer);
  const bool reads = job.op == Op::read;
  return fmt::format("railio {} {} B {} {}", reads ? "read" : "write", job.plan.bytes,
                     reads ? "from" : "to", peer);
}

}  // namespace

Status TransferMeter::start() {
  const std::string& name = *core_.options.trace;
  if (name.empty() || !core_.platform.load_tracer) return {};
  const auto tracer = core_.platform.load_tracer(name);
  if (!tracer) return fail(about("option trace", tracer.error()));
  tracer_ = *tracer;
  return {};
}

void TransferMeter::submitted(TransferState& transfer, TimePoint now) {
  ++core_.counters.transfers_submitted;
  ++core_.counters.transfers_queued;
  transfer.record.submitted = now;
  if (tracer_) transfer.record.range = tracer_->start(range_name(transfer).c_str());
}

void TransferMeter::begin_moving(TransferRecord& record) {
  record.started = core_.now();
  --core_.counters.transfers_queued;
  ++core_.counters.transfers_moving;
}

void TransferMeter::ended(TransferState& transfer) {
  Stats& counters = core_.counters;
  TransferRecord& record = transfer.record;
  record.ended = core_.now();
  --(record.started == never ? counters.transfers_queued : counters.transfers_moving);
  record.started = std::min(record.started, record.ended);
  if (tracer_) tracer_->stop(record.range);
  if (transfer.failure) {
    ++counters.transfers_failed;
    ++counters.errors[transfer.failure->code];
    return;
  }
  ++counters.transfers_succeeded;
  if (record.path == nullptr) return;
  ++record.path->transfers;
  add_time(record.path->queued, record.started - record.submitted);
  add_time(record.path->moving, record.ended - record.started);
}

}  // namespace railio::detail
