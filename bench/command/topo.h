#pragma once

#include <string>

#include "railio/topology.h"

namespace railio::bench {

std::string text_report(const Topology& topology);
std::string json_report(const Topology& topology);

}  // namespace railio::bench
