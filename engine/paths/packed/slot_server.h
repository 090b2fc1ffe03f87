#pragma once

#include "engine/paths/packed/payload.h"
#include "engine/transport/send_queue.h"

namespace railio::detail {

/// The slots to lend for a kind of memory, or null.
using FindSlots = std::function<SlotPool*(MemoryKind)>;

/// The target's side of the packed path on a direct lane. It lends slots, and copies between them
/// and its regions; the initiator's NIC does the rest.
///
/// It must outlast the lane, through which the peer may be writing to its slots until it is
/// destroyed.
class SlotServer {
 public:
  SlotServer(SendQueue& queue, TargetHost& host, std::uint64_t peer, FindSlots find_slots)
      : queue_(queue), host_(host), find_slots_(std::move(find_slots)), borrower_(peer) {}

  Status admit(const SendQueue::Received& request);
  /// A bounded round. It adds answers to the queue's chain.
  Result<Activity> progress();
  bool stop_disk_work();

 private:
  struct Frame {
    LaneHeader header;
    Bytes notification;
    MemoryKind for_kind;
    SlotPool::Loan slot;
    /// A GPU may be copying to the slot, so this is destroyed first.
    Payload payload;
    GpuBarrier barrier;
    bool is_bound = false;
  };
  struct Lent {
    SlotPool::Loan slot;
    /// The kind of memory that the slot serves, and the kind that the slot lies in.
    MemoryKind for_kind;
    MemoryKind in_kind;
  };

  Status admit_frame(const SendQueue::Received& request);
  void lend(Activity& activity);
  /// Polled until the frame's payload is copied, or lost.
  Result<bool> copy(Frame& frame);
  void answer(Frame& frame);

  SendQueue& queue_;
  TargetHost& host_;
  const FindSlots find_slots_;
  SlotPool::Borrower borrower_;

  /// The `borrow` that waits for a slot.
  SlotPool* asked_pool_ = nullptr;
  MemoryKind asked_kind_;
  std::uint64_t asked_count_ = 0;
  /// A slot goes through these in order, and leaves out the last unless it serves a read.
  Ring<Lent> lent_;
  Ring<std::unique_ptr<Frame>> frames_;
  Ring<SlotPool::Loan> gathered_;
  std::uint64_t releases_unanswered_ = 0;
};

}  // namespace railio::detail
