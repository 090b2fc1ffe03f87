#pragma once

#include <list>
#include <map>

#include "engine/memory/memory_kind.h"
#include "engine/memory/registered_memory.h"
#include "engine/memory/stage.h"
#include "engine/plan/slice.h"

namespace railio::detail {

/// What a NIC needs to reach a pool's slots. Slot `n` has its payload at `n * bytes` under the one
/// set of keys, and its layout, always in host memory, at `n * head_bytes` under the other.
struct SlotKeys {
  static constexpr std::uint64_t head_bytes = 116 << 10;
  static_assert(head_bytes >= Slice::max_encoded_bytes(SliceUse::frame));

  std::uint32_t count = 0;
  std::uint32_t bytes = 0;
  KeyTablePtr heads{};
  KeyTablePtr payloads{};
};

struct Slot {
  std::uint32_t number = 0;
  std::span<std::byte> head;
  StagingBuffer stage;
};

/// Slots of one kind, for all of an engine's peers and lanes. Safe from any thread; it outlives its
/// loans.
///
/// A peer holds at most `cap`, in even shares among its busy lanes, so a slow rail cannot take them
/// all. The last quarter goes only to peers that hold none, so it takes many that stall to stop the
/// others. Lanes that have none are served in turn.
class SlotPool {
 public:
  class Borrower;
  struct Return {
    SlotPool* pool = nullptr;
    const Borrower* borrower = nullptr;
    void operator()(Slot* slot) const { pool->take_back(*slot, *borrower); }
  };
  using Loan = std::unique_ptr<Slot, Return>;

  /// One lane. It outlives its loans.
  class Borrower {
   public:
    explicit Borrower(std::uint64_t peer) : peer_(peer) {}
    Borrower(const Borrower&) = delete;
    Borrower& operator=(const Borrower&) = delete;
    ~Borrower() { leave_queue(); }

    /// Null if it has to wait. One that holds some of the pool's slots asks again when it has given
    /// one back. Any other has joined the queue, and must ask again soon, or leave.
    Loan borrow(SlotPool& pool);
    bool is_in_queue() const { return awaited_ != nullptr; }
    void leave_queue();

   private:
    friend class SlotPool;
    const std::uint64_t peer_;
    SlotPool* awaited_ = nullptr;
  };

  /// `gpu` holds the payloads, unless the host does. Peers may write the slots if
  /// `access` says so. May block.
  static Result<std::unique_ptr<SlotPool>> create(Backend& backend,
                                                  std::vector<StagingBuffer> stages,
                                                  const std::optional<Memory::Gpu>& gpu,
                                                  Access access, std::size_t cap,
                                                  RailSet rails = all_rails);
  /// As RegisteredMemory::extend().
  Status extend(RailSet rails, std::vector<std::string>& refusals);

  const SlotKeys& local_keys() const { return local_; }
  const SlotKeys& remote_keys() const { return remote_; }
  MemoryKind kind() const { return kind_; }
  std::size_t in_use() const;

 private:
  SlotPool() = default;

  struct Account {
    /// The slots of each of its lanes that has some, or is in the queue.
    std::map<const Borrower*, std::size_t> lanes;
    std::size_t held = 0;
    /// Scratch for lend().
    std::size_t promised = 0;
  };

  Slot* lend(Borrower& borrower);
  void take_back(Slot& slot, const Borrower& borrower);
  bool may_have(const Account& account, std::size_t idle) const;
  void forget_if_empty(const Borrower& borrower) RAILIO_REQUIRES(mutex_);

  std::shared_ptr<std::byte> heads_;
  std::vector<Slot> slots_;
  /// Destroyed before the memory that they cover.
  std::optional<RegisteredMemory> registered_payloads_;
  std::optional<RegisteredMemory> registered_heads_;
  SlotKeys local_;
  SlotKeys remote_;
  MemoryKind kind_;
  std::size_t cap_ = 0;

  mutable Mutex mutex_;
  /// The last one back goes out first, while it is still in the cache.
  std::vector<Slot*> idle_ RAILIO_GUARDED_BY(mutex_);
  std::map<std::uint64_t, Account> accounts_ RAILIO_GUARDED_BY(mutex_);
  std::list<std::pair<const Borrower*, Account*>> queue_ RAILIO_GUARDED_BY(mutex_);
};

/// An engine's slots for one kind of memory. An initiator has a slot of its own before it borrows
/// one, so with two pools, engines that send to each other never wait in a circle.
struct SlotPools {
  std::unique_ptr<SlotPool> own;
  std::unique_ptr<SlotPool> lent;
};

}  // namespace railio::detail
