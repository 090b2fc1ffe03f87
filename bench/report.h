#pragma once

#include <string>

#include "initiator.h"
#include "stream.h"

namespace railio::bench {

std::string text_report(const Workload& workload, const Measurement& measurement);
/// docs/benchmark.md describes the format.
std::string json_report(const Workload& workload, const Schedule& schedule,
                        const Measurement& measurement);
std::string text_report(const Stream& stream, const StreamMeasurement& measurement);
std::string json_report(const Stream& stream, const StreamMeasurement& measurement);

}  // namespace railio::bench
