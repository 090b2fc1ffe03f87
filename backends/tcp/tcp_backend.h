#pragma once

#include "railio/backend.h"

namespace railio::tcp {

BackendFactory backend_factory();

}  // namespace railio::tcp
