#pragma once

#include "railio/backend.h"
#include "railio/limits.h"

namespace railio::detail {

/// What holds some memory: the host, a file, or a GPU, by its owner's number for it. Memory of one
/// kind shares staging buffers, and no chunk mixes two kinds.
class MemoryKind {
 public:
  /// Host memory.
  MemoryKind() = default;
  explicit MemoryKind(const std::optional<Memory::Gpu>& gpu)
      : code_(gpu ? static_cast<std::uint8_t>(gpu->number + 1) : 0) {}

  static MemoryKind file() { return *from_code(file_code); }

  /// As it travels between engines.
  std::uint8_t code() const { return code_; }
  static std::optional<MemoryKind> from_code(std::uint8_t code) {
    MemoryKind kind;
    kind.code_ = code;
    return code <= limits::gpus || code == file_code ? std::optional(kind) : std::nullopt;
  }

  bool is_gpu() const { return code_ != 0 && !is_file(); }
  bool is_file() const { return code_ == file_code; }
  /// Its bit in a set of GPUs; none for other kinds.
  std::uint64_t gpu_bit() const { return is_gpu() ? std::uint64_t{1} << (code_ - 1U) : 0; }

  auto operator<=>(const MemoryKind&) const = default;

 private:
  static constexpr std::uint8_t file_code = 255;

  std::uint8_t code_ = 0;
};

}  // namespace railio::detail
