#include "engine/ring/credit_ring.h"

#include <bit>
#include <cstring>

#include "engine/base/errors.h"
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

void RingWriter::commit(std::size_t placed, std::size_t size) {
  if (wraps(placed)) {
    gap_ = committed_;
    add_record(RecordHeader::gap, capacity_ - offset_);
  }
  add_record(static_cast<std::uint32_t>(size), record_bytes(size));
}

void RingWriter::add_record(std::uint32_t size, std::uint64_t bytes) {
  const RecordHeader header{size, static_cast<std::uint32_t>(committed_)};
  std::memcpy(bytes_ + offset_, &header, sizeof header);
  committed_ += bytes;
  offset_ = offset_ + bytes == capacity_ ? 0 : offset_ + bytes;
}

void RingReader::arrive(std::uint64_t committed) {
  if (committed < arrived_ || committed > released_ + capacity_) {
    fault_ = "its position in the ring goes back, or past its credit";
  } else {
    arrived_ = committed;
  }
}

bool RingReader::read_header(std::uint64_t position, std::uint64_t offset, std::uint32_t& size) {
  if (fault_ != nullptr || arrived_ < position + sizeof(RecordHeader)) return false;
  // Exactly once, so that what is checked is what is used.
  const auto header = std::bit_cast<RecordHeader>(
      std::uint64_t{*reinterpret_cast<const volatile std::uint64_t*>(bytes_ + offset)});
  size = header.size;
  const bool fits = size == RecordHeader::gap
                        ? offset != 0
                        : size <= max_message_ && offset + record_bytes(size) <= capacity_;
  if (header.position != static_cast<std::uint32_t>(position)) {
    fault_ = "a message is not where it should be";
  } else if (!fits) {
    fault_ = "a message has an impossible length";
  }
  return fault_ == nullptr;
}

bool RingReader::find_next() {
  std::uint64_t position = taken_;
  std::uint64_t offset = offset_;
  std::uint32_t size = 0;
  if (!read_header(position, offset, size)) return false;
  if (size == RecordHeader::gap) {
    position += capacity_ - std::exchange(offset, 0);
    if (!read_header(position, offset, size)) return false;
  }
  const std::uint64_t end = position + record_bytes(size);
  if (end > arrived_) return false;
  next_ = {offset, size, static_cast<std::uint32_t>(end - taken_)};
  return true;
}

RingReader::Record RingReader::take() {
  const Next next = std::exchange(next_, {});
  taken_ += next.bytes;
  offset_ = next.offset + record_bytes(next.size);
  if (offset_ == capacity_) offset_ = 0;
  held_.push({next.bytes, false});
  return {{bytes_ + next.offset + sizeof(RecordHeader), next.size}, held_.tail() - 1};
}

void RingReader::release(std::uint64_t number) {
  held_[number].released = true;
  for (; !held_.empty() && held_.front().released; held_.pop()) released_ += held_.front().bytes;
}

}  // namespace railio::detail
