#include "engine/ring/credit_ring.h"

#include "railio/limits.h"

namespace railio::detail {

Status Geometry::check() const {
  if (ring_bytes < limits::least_ring_bytes || ring_bytes > limits::most_ring_bytes) {
    return fail(ErrorCode::invalid_argument, "ring_bytes is {}, and must be from 4 KiB to 1 GiB",
                ring_bytes);
  }
  if (max_message == 0 || max_message > ring_bytes / 2) {
    return fail(ErrorCode::invalid_argument,
                "max_message is {}, and must be from 1 to half the ring, which is {}", max_message,
                ring_bytes / 2);
  }
  return {};
}

}  // namespace railio::detail
