#pragma once

#include "calls.h"

namespace railio::python {

nb::dict dict_of(const Stats& stats);

}  // namespace railio::python
