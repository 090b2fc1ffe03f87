#include "engine/paths/packed/slot_sender.h"

#include "engine/base/rail_keys.h"

namespace railio::detail {

using SlotKind = LaneHeader::Kind;

void SlotSender::push(const Chunk& chunk, std::uint64_t number) {
  std::unique_ptr<StagedChunk>& staged = chunks_.claim();
  if (!staged) staged = std::make_unique<StagedChunk>();
  staged->chunk = chunk;
  staged->number = number;
  staged->is_bound = false;
  staged->posted_bytes = staged->first_request = staged->end_request = 0;
}

std::optional<ChunkError> SlotSender::pop() {
  StagedChunk& staged = *chunks_.front();
  chunks_.pop();
  return std::exchange(staged.error, std::nullopt);
}

std::optional<std::uint64_t> SlotSender::chunk_of(std::uint64_t request) const {
  for (std::uint64_t i = ended_; i < granted_; ++i) {
    if (at(i).first_request <= request && request < at(i).end_request) return at(i).number;
  }
  return std::nullopt;
}

Result<Activity> SlotSender::progress(std::uint64_t position) {
  Activity activity = Activity::idle;
  if (ended_ == chunks_.tail() && to_release_ == 0) return activity;
  // The chain points into `entries_`, which must not reallocate.
  entries_.clear();
  entries_.reserve(queue_.longest_chain());
  fetch(position);
  on_completions();
  release(position);
  take_slots(activity);
  borrow(position);
  send(position);
  // Copying takes long, so the NIC gets its work first.
  if (queue_.chain_length() > 0) return Activity::worked;
  fill(activity);
  send(position);
  RAILIO_TRY(finish(activity));
  return activity;
}

bool SlotSender::stop_disk_work() {
  bool has_stopped = true;
  for (std::uint64_t i = ended_; i < slotted_; ++i) has_stopped &= at(i).payload.stop_disk_work();
  return has_stopped;
}

void SlotSender::take_slots(Activity& activity) {
  for (; slotted_ < chunks_.tail(); ++slotted_) {
    StagedChunk& staged = at(slotted_);
    staged.slot = borrower_.borrow(staged.own_pool());
    if (borrower_.is_in_queue()) activity |= Activity::waiting;
    if (!staged.slot) return;
    activity |= Activity::worked;
  }
}

void SlotSender::borrow(std::uint64_t position) {
  if (asked_ > 0 || granted_ == slotted_ || !queue_.may_request()) return;
  // The answer may wait for slots that only our own further messages can free.
  if (queue_.limits().messages == 1 && (arrived_ < granted_ || to_release_ > 0)) return;
  const auto kind_of = [this](std::uint64_t cursor) {
    return at(cursor).chunk.regions().remote->kind;
  };
  while (granted_ + asked_ < slotted_ && asked_ < max_slots_in_a_loan &&
         kind_of(granted_ + asked_) == kind_of(granted_)) {
    ++asked_;
  }
  queue_.add_request(
      position, {.kind = SlotKind::borrow, .code = kind_of(granted_).code(), .value = asked_}, {});
}

void SlotSender::write_layout(StagedChunk& staged) {
  layout_.clear();
  staged.chunk.encode(remote_side, remote_, layout_);
  copy_bytes(layout_, staged.slot->head.data());
  staged.layout_bytes = static_cast<std::uint32_t>(layout_.size());
}

void SlotSender::fill(Activity& activity) {
  // Each is polled, since that is also what starts its GPU copy.
  for (std::uint64_t i = filled_; i < slotted_; ++i) {
    StagedChunk& staged = at(i);
    if (!std::exchange(staged.is_bound, true)) {
      write_layout(staged);
      staged.payload.bind(staged.chunk);
    }
    const bool is_filled = staged.chunk.is_read() ||
                           staged.payload.copy_slot(staged.slot->stage, Payload::Direction::gather);
    if (staged.payload.lost()) {
      // It goes as an empty write, since only a frame gives the target's slot back.
      staged.error = staged.payload.lost();
      staged.payload.reset();
      staged.chunk.range = {};
      staged.chunk.notification = 0;
      write_layout(staged);
    }
    activity |= is_filled && i == filled_ ? Activity::worked : Activity::waiting;
    if (!is_filled || i > filled_) continue;
    ++filled_;
    if (!staged.chunk.is_read() && !staged.payload.is_asynchronous()) break;
  }
}

bool SlotSender::post_until(StagedChunk& staged, std::uint64_t end, std::uint64_t position) {
  const SlotKeys& near = staged.own_pool().local_keys();
  const SlotKeys& far = staged.remote_keys();
  while (staged.posted_bytes < end) {
    if (!queue_.has_room()) return false;
    const bool is_head = staged.posted_bytes < staged.layout_bytes;
    const auto locate = [&](const SlotKeys& keys, std::uint32_t rail, std::uint64_t slot,
                            std::uint64_t most) {
      return is_head
                 ? entry_at((*keys.heads)[rail], slot * SlotKeys::head_bytes + staged.posted_bytes,
                            most)
                 : entry_at((*keys.payloads)[rail],
                            slot * keys.bytes + staged.posted_bytes - staged.layout_bytes, most);
    };
    const std::uint64_t left = (is_head ? staged.layout_bytes : end) - staged.posted_bytes;
    const GatherEntry remote = locate(far, route_.peer_rail, staged.remote_slot,
                                      std::min<std::uint64_t>(left, queue_.limits().request_bytes));
    const GatherEntry& local =
        entries_.emplace_back(locate(near, route_.rail, staged.slot->number, remote.length));
    WorkRequest& request =
        queue_.add(position, !is_head && staged.chunk.is_read() ? WorkRequest::Kind::read
                                                                : WorkRequest::Kind::write);
    request.remote_address = remote.address;
    request.remote_key = remote.key;
    request.local = {&local, 1};
    queue_.count_bytes(local.length);
    if (staged.posted_bytes == 0) staged.first_request = request.id;
    staged.end_request = request.id + 1;
    staged.posted_bytes += local.length;
  }
  return true;
}

void SlotSender::send(std::uint64_t position) {
  for (; sent_ < std::min(filled_, granted_); ++sent_) {
    StagedChunk& staged = at(sent_);
    const Chunk& chunk = staged.chunk;
    const std::uint64_t bytes = staged.layout_bytes + (chunk.is_read() ? 0 : chunk.range.size());
    if (!post_until(staged, bytes, position) || !queue_.may_request()) return;
    LaneHeader header = chunk.request();
    header.layout_bytes = staged.layout_bytes;
    queue_.add_request(position, header, chunk.notification_payload());
  }
}

void SlotSender::fetch(std::uint64_t position) {
  for (; fetched_ < served_; ++fetched_) {
    StagedChunk& staged = at(fetched_);
    if (staged.has_payload_to_fetch() &&
        !post_until(staged, staged.layout_bytes + staged.chunk.range.size(), position)) {
      return;
    }
  }
}

void SlotSender::on_completions() {
  const auto is_through = [&](std::uint64_t cursor) {
    return at(cursor).end_request <= queue_.ledger().oldest_request();
  };
  for (; counted_ < sent_ && is_through(counted_); ++counted_) {
    if (!at(counted_).chunk.is_read()) moved_bytes_ += at(counted_).chunk.range.size();
  }
  for (; arrived_ < fetched_ && is_through(arrived_); ++arrived_) {
    StagedChunk& staged = at(arrived_);
    if (!staged.has_payload_to_fetch()) continue;
    moved_bytes_ += staged.chunk.range.size();
    staged.barrier.start(queue_.lane(), staged.own_pool().kind().gpu_bit());
    ++to_release_;
  }
}

void SlotSender::release(std::uint64_t position) {
  if (to_release_ == 0 || !queue_.may_request()) return;
  queue_.add_request(position, {.kind = SlotKind::release, .value = std::exchange(to_release_, 0)},
                     {});
  ++releases_unanswered_;
}

Status SlotSender::finish(Activity& activity) {
  for (std::uint64_t i = ended_; i < arrived_; ++i) {
    StagedChunk& staged = at(i);
    const bool scatters = staged.has_payload_to_fetch();
    const Result<bool> visible = scatters ? staged.barrier.passed() : true;
    RAILIO_TRY(visible);
    const bool is_in_place =
        !scatters ||
        (*visible && staged.payload.copy_slot(staged.slot->stage, Payload::Direction::scatter));
    activity |= is_in_place && i == ended_ ? Activity::worked : Activity::waiting;
    if (!is_in_place || i > ended_) continue;
    const bool took_long = scatters && !staged.payload.is_asynchronous();
    if (scatters) staged.error = staged.payload.lost();
    staged.payload.reset();
    staged.slot.reset();
    ++ended_;
    if (took_long) break;
  }
  return {};
}

Status SlotSender::on_answer(const SendQueue::Received& answer) {
  const LaneHeader& header = answer.header;
  if (header.kind == SlotKind::lent) return on_lent(answer.text);
  if (header.kind == SlotKind::served && served_ < sent_) {
    std::optional<ChunkError>& error = at(served_++).error;
    if (!error) error = header.error(answer.text);
  } else if (header.kind == SlotKind::released && releases_unanswered_ > 0) {
    --releases_unanswered_;
  } else {
    return protocol_error("an answer of kind {} fits no request", static_cast<int>(header.kind));
  }
  return {};
}

Status SlotSender::on_lent(ByteView numbers) {
  const std::size_t count = numbers.size() / sizeof(std::uint32_t);
  if (count == 0 || count > std::exchange(asked_, 0))
    return protocol_error("it lent {} slots, which is not what was asked for", count);
  for (std::size_t i = 0; i < count; ++i) {
    StagedChunk& staged = at(granted_++);
    std::memcpy(&staged.remote_slot, &numbers[i * sizeof(std::uint32_t)], sizeof(std::uint32_t));
    if (staged.remote_slot >= staged.remote_keys().count)
      return protocol_error("it lent a slot that it does not have: {}", staged.remote_slot);
  }
  return {};
}

}  // namespace railio::detail
