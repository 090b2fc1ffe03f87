#pragma once

#include <string>

#include "benchmark/series.h"

namespace railio::bench {

/// With a column for each parameter that varies, or for a matrix of one point, as a grid.
std::string text_report(const Records& records);
std::string json_report(const Records& records);
std::string csv_report(const Records& records);

}  // namespace railio::bench
