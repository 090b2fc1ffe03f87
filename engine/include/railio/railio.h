#pragma once

// The whole public interface.
#include "railio/doctor.h"
#include "railio/engine.h"
#include "railio/limits.h"
#include "railio/topology.h"
