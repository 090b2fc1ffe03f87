#pragma once

// The whole public interface.
#include "railio/engine.h"
#include "railio/limits.h"
