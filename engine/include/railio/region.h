#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "railio/completion.h"
#include "railio/export.h"
#include "railio/types.h"

namespace railio {

namespace detail {
struct RegionHandle;
}

/// What peers may do to a region. The numbers are part of the wire protocol.
enum class Access : std::uint8_t {
  local = 0,  ///< Nothing: it serves only as the local side of transfers.
  read = 1,
  write = 2,  ///< Write and read.
};

struct RegionOptions {
  /// Unique among the engine's open regions. Peers reach a region with none by its descriptor.
  std::string name{};
  Access access = Access::write;
  /// Refuses peers' transfers that name no lease.
  bool leased = false;
  /// For the caller's own geometry; peers see it.
  ByteView info{};
  /// Held until the region has closed, and then dropped on one of the engine's threads.
  std::shared_ptr<void> owner{};
  /// Has a NIC execute peers' atomics, in place of this process. That NIC alone then serves the
  /// region, and its atomics are not atomic against this process's own. Where no NIC can, this
  /// does nothing.
  bool nic_atomics = false;
  /// The names of the backends that register it; with none, all. Sessions use no other for it.
  std::vector<std::string> backends{};
};

struct FileOptions {
  std::string name{};
  /// With `read`, the file is opened for reading alone, so this engine cannot write it either.
  Access access = Access::read;
  /// The region is this much of the file; with none, all of it. A file that is opened for writing
  /// is created or extended to this size, and none is ever shortened.
  std::optional<std::uint64_t> size{};
  bool leased = false;
  ByteView info{};
  /// Whether I/O bypasses the page cache. Unset, it does where the file system can.
  std::optional<bool> direct{};
  std::vector<std::string> backends{};
};

/// Registered memory, or a file. Copies refer to the same region, which sessions and transfers keep
/// open too. Dropping the last hold on a region closes it; if that hold is a handle, the drop waits
/// as close() does.
class RAILIO_API Region {
 public:
  const std::string& name() const;
  /// Null for a file.
  std::byte* data() const;
  /// The memory of a region from IOEngine::allocate(), or else null. That memory lasts for as long
  /// as this or a handle of the region is held, even after close().
  std::shared_ptr<std::byte> buffer() const;
  std::size_t size() const;
  bool on_gpu() const;
  bool is_file() const;
  /// Whether it asked for that, and a NIC could.
  bool nic_atomics() const;
  /// All that a peer needs for IOEngine::attach(). It holds the key, unless a secret is set.
  Bytes descriptor() const;

  /// Ends the transfers that use the region. On return nothing touches its memory again.
  void close() const;
  Completion close_async() const;
  /// Does what close() does, but does not keep the region open. It is for whatever watches the
  /// memory, which the region's `owner` may hold.
  std::function<void()> closer() const;

  Region(const Region&) = default;
  Region& operator=(const Region&) = default;
  ~Region() = default;

 private:
  friend struct detail::Handles;
  explicit Region(std::shared_ptr<detail::RegionHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<detail::RegionHandle> handle_;
};

}  // namespace railio
