#pragma once

#include <string>

#include "benchmark/initiator.h"
#include "benchmark/stream.h"
#include "command/common/json.h"

namespace railio::bench {

/// By nearest rank.
double percentile(std::vector<double> values, double share);
double median(std::vector<double> values);

std::string text_report(const Workload& workload, const Measurement& measurement);
/// docs/benchmark.md describes the format.
Json record_of(const Workload& workload, const Schedule& schedule, const Measurement& measurement);
Json workload_json(const Workload& workload);
/// A record's main figure, for a progress line.
std::string summary_of(const Json& record);
std::string text_report(const Stream& stream, const StreamMeasurement& measurement);
Json record_of(const Stream& stream, const StreamMeasurement& measurement);

}  // namespace railio::bench
