#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/types.h"

namespace railio {

/// One end of a connection from a rail to a peer's rail, and the unit of failure.
///
/// One thread uses a lane at a time. connect() and the destructor run on a helper thread and may
/// block; nothing else may. A lane never retries: after any error the engine destroys it.
/// **When the destructor returns, nothing of the lane touches memory again.**
class RAILIO_API Lane {
 public:
  virtual ~Lane() = default;

  /// What the other end needs for connect(). The initiator's is taken before connect(), and the
  /// target's after, so the target can state what it has granted.
  virtual Bytes address() const { return {}; }
  /// `peer_address` comes from the network: check it.
  virtual Status connect(ByteView /*peer_address*/) { return {}; }

  /// A descriptor that gets an edge when the lane can read or write again, or -1.
  virtual int fd() const { return -1; }
  /// Asks to be reported at the next news, through fd() or Backend::take_events(). A lane that
  /// answers false is polled instead.
  virtual bool arm() { return fd() >= 0; }
  /// For a lane with a descriptor: whether to poll it for the option `spin` and then arm() it, as
  /// is done with those that have none.
  virtual bool is_cheap_to_poll() const { return false; }
};

/// A reliable byte stream, which carries the packed path. Both calls return the bytes that they
/// moved, and 0 where they would have to wait. The end of the stream is an error.
class RAILIO_API StreamLane : public Lane {
 public:
  virtual Result<std::size_t> send(std::span<const iovec> from) = 0;
  virtual Result<std::size_t> receive(std::span<const iovec> into) = 0;
};

/// Memory that both ends have mapped, and a bell in each direction. The engine runs credit rings in
/// it, for the packed path or for a channel. fd() gets an edge when the other end rings or goes.
class RAILIO_API SharedLane : public Lane {
 public:
  /// Asked after connect(): LaneSpec::shared_bytes of zeros, which stay mapped while this is held.
  virtual std::shared_ptr<std::byte> memory() const = 0;
  /// Asked after connect(). It may be called from any thread, even after the lane has gone.
  virtual std::function<void()> bell() const = 0;
  /// Whether the other end has rung since the last call. That it has gone is an error.
  virtual Result<bool> take_rings() = 0;

  /// On a lane that is opened for this alone: the target hands over up to 64 descriptors, once, and
  /// may then go. The initiator connects after that, and owns those that it takes. Without these,
  /// a GPU's virtual memory is not mapped.
  virtual Status send_descriptors(std::span<const int> /*descriptors*/) {
    return tl::unexpected(Error{ErrorCode::unsupported, "the backend passes no descriptors"});
  }
  virtual std::vector<int> take_descriptors() { return {}; }
};

/// The keys of some memory on one rail. Byte `offset` is at `address + offset`, under key number
/// `(phase + offset) / span`. With no keys, the rail cannot serve it.
struct RailKeys {
  std::uint64_t address = 0;
  std::uint64_t phase = 0;
  std::uint64_t span = 0;
  std::vector<std::uint32_t> keys;
};

/// Local memory of a work request.
struct GatherEntry {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

struct WorkRequest {
  enum class Kind : std::uint8_t {
    write,
    read,
    message,
    /// It arrives as a message too, of 4 bytes of `operand` and 4 of its length. A lane that cannot
    /// do that refuses it, and is none the worse. Only lanes that have rings get these.
    write_with_immediate,
    /// On 8 bytes of remote memory, for lanes with DirectLimits::atomics.
    fetch_add,
    compare_swap,
  };

  /// Counts up from 0 on each lane.
  std::uint64_t id = 0;
  Kind kind = Kind::write;
  /// Only these report success, and for all requests before them too. The last of a post has it.
  bool signalled = false;
  std::uint32_t remote_key = 0;
  std::uint64_t remote_address = 0;
  /// Never empty for a write or a read, and no entry has length 0.
  std::span<const GatherEntry> local{};
  /// Copied during the post.
  ByteView message{};
  /// The immediate, what to add, or what to swap in if `expected` is there.
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

/// What a lane has been granted. The engine keeps within all of it.
struct DirectLimits {
  /// Requests posted and not yet covered by a reaped completion.
  std::uint32_t send_slots = 0;
  /// Messages sent and not yet answered.
  std::uint32_t messages = 0;
  std::uint32_t write_entries = 0;
  std::uint32_t read_entries = 0;
  std::uint32_t request_bytes = 0;
  bool atomics = false;
  /// Reads that it executes at once; 0 if that limits nothing.
  std::uint32_t reads = 0;
};

/// For a lane that carries a channel.
struct RingKeys {
  /// For GatherEntry.
  RailKeys outbound;
  /// For the peer. They reach the ring, and nothing else.
  RailKeys inbound;
};

struct LaneMessage {
  static constexpr std::size_t capacity = 256;
  std::size_t size = 0;
  std::array<std::byte, capacity> bytes;
};

/// What one call of DirectLane::reap() found.
struct Harvest {
  /// Signalled requests that succeeded, oldest first.
  std::vector<std::uint64_t> completed;
  /// A message arrives only once the writes posted before it have left the NIC for memory.
  std::vector<LaneMessage> messages;
  /// The root cause, if the lane has failed.
  std::optional<Error> failure;
  /// The request that `failure` is about, if it is about one.
  std::optional<std::uint64_t> failed_request;
};

struct Posted {
  /// These are live even if the rest were refused.
  std::size_t accepted = 0;
  std::optional<Error> refusal;
};

/// Makes what one NIC has written visible to one GPU's work. Safe from any thread; never waits.
class RAILIO_API GpuFlusher {
 public:
  virtual ~GpuFlusher() = default;
  /// A ticket for a flush that starts no earlier than now.
  virtual std::uint64_t request() = 0;
  virtual Result<bool> poll(std::uint64_t ticket) = 0;
};

/// One-sided reads and writes, and short messages, all executed in the order posted. It carries the
/// direct path.
class RAILIO_API DirectLane : public Lane {
 public:
  /// Asked after connect().
  virtual DirectLimits limits() const = 0;
  /// Hands over a chain with one doorbell.
  virtual Posted post(std::span<const WorkRequest> chain) = 0;
  /// Adds a bounded batch of news to `harvest`.
  virtual void reap(Harvest& harvest) = 0;
  /// A write as large as a packet can be, between scratch memory of the two ends, for testing the
  /// path. Its entries last as long as the lane.
  virtual std::optional<WorkRequest> probe() const { return std::nullopt; }
  /// What an atomic found, between the reap() that covers it and the next post().
  virtual std::uint64_t old_value(std::uint64_t /*request*/) const { return 0; }
  /// Asked after connect(). None if the lane cannot carry LaneSpec::rings.
  virtual std::optional<RingKeys> ring_keys() const { return std::nullopt; }
  /// For the GPU that Memory::Gpu::number names; null if it needs no flush.
  virtual GpuFlusher* flusher(unsigned /*gpu*/) { return nullptr; }
};

}  // namespace railio
