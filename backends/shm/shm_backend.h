#pragma once

#include "railio/backend.h"

namespace railio::shm {

BackendFactory backend_factory();

}  // namespace railio::shm
