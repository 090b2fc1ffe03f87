#include "engine/memory/slot_pool.h"

#include "engine/base/errors.h"
#include "engine/base/host_memory.h"
#include "engine/base/rail_keys.h"

namespace railio::detail {

Result<std::unique_ptr<SlotPool>> SlotPool::create(Backend& backend,
                                                   std::vector<StagingBuffer> stages,
                                                   const std::optional<Memory::Gpu>& gpu,
                                                   Access access, std::size_t cap, RailSet rails) {
  const auto count = static_cast<std::uint32_t>(stages.size());
  const std::span<std::byte> first = stages.front().buffer;
  std::unique_ptr<SlotPool> pool(new SlotPool);
  RAILIO_TRY_GET(heads, allocate_pages(count * SlotKeys::head_bytes));
  pool->heads_ = std::move(heads);
  for (std::uint32_t number = 0; number < count; ++number) {
    const std::span head(pool->heads_.get() + number * SlotKeys::head_bytes, SlotKeys::head_bytes);
    pool->slots_.push_back({number, head, std::move(stages[number])});
  }
  const RegisteredMemory& of_payloads = pool->registered_payloads_.emplace(
      backend, Memory{first.data(), count * first.size(), access, true, gpu});
  const RegisteredMemory& of_heads = pool->registered_heads_.emplace(
      backend, Memory{pool->heads_.get(), count * SlotKeys::head_bytes, access, true, {}});
  std::vector<std::string> refusals;
  RAILIO_TRY(pool->extend(rails, refusals));
  const auto bytes = static_cast<std::uint32_t>(first.size());
  pool->local_ = {count, bytes, of_heads.local, of_payloads.local};
  pool->remote_ = {count, bytes, of_heads.remote, of_payloads.remote};
  pool->kind_ = MemoryKind(gpu);
  pool->cap_ = cap;
  const MutexLock lock(pool->mutex_);
  for (Slot& slot : pool->slots_) pool->idle_.push_back(&slot);
  return pool;
}

Status SlotPool::extend(RailSet rails, std::vector<std::string>& refusals) {
  const Status payloads = registered_payloads_.value().extend(rails, refusals);
  const Status heads = registered_heads_.value().extend(rails, refusals);
  return payloads ? heads : payloads;
}

std::size_t SlotPool::in_use() const {
  const MutexLock lock(mutex_);
  return slots_.size() - idle_.size();
}

bool SlotPool::may_have(const Account& account, std::size_t idle) const {
  const std::size_t held = account.held + account.promised;
  return held < cap_ && idle > (held == 0 ? 0 : slots_.size() / 4);
}

Slot* SlotPool::lend(Borrower& borrower) {
  const MutexLock lock(mutex_);
  Account& account = accounts_[borrower.peer_];
  std::size_t& own = account.lanes[&borrower];
  if (own == 0 && std::exchange(borrower.awaited_, this) != this)
    queue_.emplace_back(&borrower, &account);
  // Counts the idle slots as if the borrowers ahead of this one in the queue had been served.
  std::size_t idle = idle_.size();
  auto place = queue_.begin();
  for (; place != queue_.end() && place->first != &borrower && idle > 0; ++place) {
    if (!may_have(*place->second, idle)) continue;
    --idle;
    ++place->second->promised;
  }
  const bool is_granted = may_have(account, idle) && own < divide_up(cap_, account.lanes.size());
  for (auto before = queue_.begin(); before != place; ++before) before->second->promised = 0;
  if (!is_granted) return nullptr;
  if (std::exchange(borrower.awaited_, nullptr) != nullptr) queue_.erase(place);
  ++own;
  ++account.held;
  Slot* const slot = idle_.back();
  idle_.pop_back();
  return slot;
}

void SlotPool::take_back(Slot& slot, const Borrower& borrower) {
  const MutexLock lock(mutex_);
  idle_.push_back(&slot);
  Account& account = accounts_.at(borrower.peer_);
  --account.held;
  --account.lanes.at(&borrower);
  forget_if_empty(borrower);
}

void SlotPool::forget_if_empty(const Borrower& borrower) {
  Account& account = accounts_.at(borrower.peer_);
  if (account.lanes.at(&borrower) == 0) account.lanes.erase(&borrower);
  if (account.lanes.empty()) accounts_.erase(borrower.peer_);
}

SlotPool::Loan SlotPool::Borrower::borrow(SlotPool& pool) {
  if (awaited_ != &pool) leave_queue();
  return {pool.lend(*this), {&pool, this}};
}

void SlotPool::Borrower::leave_queue() {
  SlotPool* const pool = std::exchange(awaited_, nullptr);
  if (pool == nullptr) return;
  const MutexLock lock(pool->mutex_);
  pool->queue_.remove_if([this](const auto& place) { return place.first == this; });
  pool->forget_if_empty(*this);
}

}  // namespace railio::detail
