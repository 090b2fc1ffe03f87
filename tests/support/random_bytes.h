#pragma once

#include <cstdint>

#include "railio/types.h"

namespace railio::test {

Bytes random_bytes(std::size_t size, std::uint64_t seed);

}  // namespace railio::test
