#pragma once

#include "engine/paths/packed/payload.h"
#include "engine/paths/packed/slot_binding.h"
#include "engine/transport/send_queue.h"

namespace railio::detail {

/// The initiator's side of the packed path on a direct lane. Each chunk gets a slot at each end,
/// and this end's NIC moves the bytes between the two, so the target never reaches into our memory.
///
/// It must outlast the lane, which may be writing to its slots until it is destroyed.
class SlotSender {
 public:
  SlotSender(SendQueue& queue, Route route, std::uint64_t peer)
      : queue_(queue), route_(route), borrower_(peer) {}

  /// `number` is the chunk's number on the lane.
  void push(const Chunk& chunk, std::uint64_t number);
  /// A bounded round. It adds requests to the queue's empty chain, under the chunk `position`.
  Result<Activity> progress(std::uint64_t position);
  bool stop_disk_work();
  /// After the queue has been reaped.
  Status on_answer(const SendQueue::Received& answer);
  void on_completions();

  /// The payload that the NIC has moved since the last call.
  std::uint64_t take_moved_bytes() { return std::exchange(moved_bytes_, 0); }
  bool oldest_has_ended() const { return chunks_.head() < ended_; }
  /// Removes the oldest chunk, and gives its error.
  std::optional<ChunkError> pop();
  std::optional<std::uint64_t> chunk_of(std::uint64_t request) const;

 private:
  struct StagedChunk {
    Chunk chunk;
    std::uint64_t number = 0;
    SlotPool::Loan slot;
    /// A GPU may be copying to the slot, so this is destroyed first.
    Payload payload;
    bool is_bound = false;
    std::uint32_t layout_bytes = 0;
    std::uint32_t remote_slot = 0;
    /// Of the layout and then the payload: what the NIC has been given.
    std::uint64_t posted_bytes = 0;
    /// Its work requests lie between these.
    std::uint64_t first_request = 0;
    std::uint64_t end_request = 0;
    GpuBarrier barrier;
    std::optional<ChunkError> error;

    SlotPool& own_pool() const { return *chunk.bound<SlotBinding>().own[chunk.pair]; }
    const SlotKeys& remote_keys() const { return *chunk.bound<SlotBinding>().remote[chunk.pair]; }
    bool has_payload_to_fetch() const { return chunk.is_read() && !error; }
  };

  StagedChunk& at(std::uint64_t cursor) const { return *chunks_[cursor]; }

  void take_slots(Activity& activity);
  void borrow(std::uint64_t position);
  void write_layout(StagedChunk& staged);
  void fill(Activity& activity);
  void send(std::uint64_t position);
  void fetch(std::uint64_t position);
  void release(std::uint64_t position);
  Status finish(Activity& activity);
  /// Posts the chunk's bytes up to `end`. False if the queue has no room for them all yet.
  bool post_until(StagedChunk& staged, std::uint64_t end, std::uint64_t position);
  Status on_lent(ByteView numbers);

  SendQueue& queue_;
  const Route route_;
  SlotPool::Borrower borrower_;
  Slice remote_;
  Bytes layout_;
  std::vector<GatherEntry> entries_;

  /// Chunks pass through it in order. Each cursor is the number of the first that is not yet that
  /// far, and none passes the one above it, except that `filled_` and `granted_` go side by side.
  Ring<std::unique_ptr<StagedChunk>> chunks_;
  std::uint64_t slotted_ = 0;
  std::uint64_t filled_ = 0;
  std::uint64_t granted_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t served_ = 0;
  std::uint64_t fetched_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t ended_ = 0;
  /// Follows `sent_`: the writes whose bytes have been counted as moved.
  std::uint64_t counted_ = 0;

  /// The slots that the unanswered `borrow` asks for, or 0.
  std::uint64_t asked_ = 0;
  /// The target's slots that hold bytes which we have read.
  std::uint64_t to_release_ = 0;
  std::uint64_t releases_unanswered_ = 0;
  std::uint64_t moved_bytes_ = 0;
};

}  // namespace railio::detail
