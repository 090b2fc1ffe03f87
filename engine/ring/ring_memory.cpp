#include "engine/ring/ring_memory.h"

#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "engine/base/host_memory.h"
#include "engine/ring/credit_ring.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

/// The largest page size in use. A ring starts on one, so that its key reaches nothing else.
constexpr std::size_t ring_alignment = 64 << 10;

static_assert(sizeof(RingCounts) == 640, "docs/wire-protocol.md gives the layout");

std::size_t ring_span(Geometry geometry) {
  return divide_up(geometry.capacity(), ring_alignment) * ring_alignment;
}

}  // namespace

std::size_t RingPair::bytes_for(Geometry geometry) {
  return ring_alignment + 2 * ring_span(geometry);
}

RingPair RingPair::over(std::shared_ptr<std::byte> memory, Geometry geometry, bool dialler) {
  const auto ring = [start = memory.get(), geometry](std::size_t index) {
    return RingView{reinterpret_cast<RingCounts*>(start) + index,
                    start + ring_alignment + index * ring_span(geometry)};
  };
  return {std::move(memory), geometry, ring(dialler ? 0 : 1), ring(dialler ? 1 : 0)};
}

Result<RingPair> RingPair::allocate(Geometry geometry) {
  auto memory = allocate_pages(bytes_for(geometry));
  if (!memory) {
    return fail(ErrorCode::exhausted, "there is no memory for two rings of {} bytes",
                geometry.ring_bytes);
  }
  return over(std::move(*memory), geometry, true);
}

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
