#pragma once

#include <cstddef>

#include "railio/error.h"

namespace railio::detail {

/// Whether this process may write all of the range. It is an error if it cannot even read it, which
/// would otherwise show as a crash at the first transfer.
Result<bool> is_writable(const void* address, std::size_t size);

}  // namespace railio::detail
