#include "engine/slots/slot_sender.h"

#include "engine/base/bytes.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {

using SlotKind = LaneHeader::Kind;

void SlotSender::push(const Chunk& chunk, std::uint64_t number) {
  std::unique_ptr<Parcel>& parcel = parcels_.claim();
  if (!parcel) parcel = std::make_unique<Parcel>();
  parcel->chunk = chunk;
  parcel->number = number;
  parcel->is_bound = false;
  parcel->posted_bytes = parcel->first_request = parcel->end_request = 0;
}

std::optional<Error> SlotSender::pop() {
  Parcel& parcel = *parcels_.front();
  parcels_.pop();
  return std::exchange(parcel.error, std::nullopt);
}

std::optional<std::uint64_t> SlotSender::chunk_of(std::uint64_t request) const {
  for (std::uint64_t i = ended_; i < granted_; ++i) {
    if (at(i).first_request <= request && request < at(i).end_request) return at(i).number;
  }
  return std::nullopt;
}

SlotPool& SlotSender::own_pool(const Parcel& parcel) const {
  return *parcel.chunk.job->bindings->slots[backend_].local[parcel.chunk.pair]->own;
}

const SlotKeys& SlotSender::remote_keys(const Parcel& parcel) const {
  return *parcel.chunk.job->bindings->slots[backend_].remote[parcel.chunk.pair];
}

Result<Activity> SlotSender::progress(SendQueue& queue, std::uint64_t position) {
  Activity activity = Activity::idle;
  if (ended_ == parcels_.tail() && to_release_ == 0) return activity;
  // The chain points into it.
  entries_.clear();
  entries_.reserve(queue.longest_chain());
  fetch(queue, position);
  note_arrivals(queue);
  release(queue, position);
  take_slots(activity);
  borrow(queue, position);
  send(queue, position);
  // Copying takes long, so the NIC gets its work first.
  if (queue.chain_length() > 0) return Activity::worked;
  fill(activity);
  send(queue, position);
  RAILIO_TRY(finish(activity));
  return activity;
}

void SlotSender::take_slots(Activity& activity) {
  for (; slotted_ < parcels_.tail(); ++slotted_) {
    Parcel& parcel = at(slotted_);
    parcel.slot = borrower_.borrow(own_pool(parcel));
    if (borrower_.is_in_queue()) activity |= Activity::waiting;
    if (!parcel.slot) return;
    activity |= Activity::worked;
  }
}

void SlotSender::borrow(SendQueue& queue, std::uint64_t position) {
  if (asked_ > 0 || granted_ == slotted_ || !queue.may_request()) return;
  // The answer may wait for slots that only our own further messages can free.
  if (queue.limits().messages == 1 && (arrived_ < granted_ || to_release_ > 0)) return;
  const auto kind_of = [this](std::uint64_t cursor) {
    return at(cursor).chunk.job->bindings->remote_gpu[at(cursor).chunk.pair];
  };
  while (granted_ + asked_ < slotted_ && asked_ < most_slots_in_a_loan &&
         kind_of(granted_ + asked_) == kind_of(granted_)) {
    ++asked_;
  }
  queue.add_request(position,
                    {.kind = SlotKind::borrow,
                     .code = static_cast<std::uint8_t>(kind_of(granted_) + 1),
                     .value = asked_},
                    {});
}

void SlotSender::write_layout(Parcel& parcel) {
  layout_.clear();
  encode_remote_side(parcel.chunk, remote_, layout_);
  copy_bytes(layout_, parcel.slot->head.data());
  parcel.layout_bytes = static_cast<std::uint32_t>(layout_.size());
}

void SlotSender::fill(Activity& activity) {
  // Each is asked, since that is also what starts its GPU copy.
  for (std::uint64_t i = filled_; i < slotted_; ++i) {
    Parcel& parcel = at(i);
    if (!std::exchange(parcel.is_bound, true)) {
      write_layout(parcel);
      parcel.payload.bind(parcel.chunk);
    }
    const bool is_filled = parcel.chunk.is_read() || parcel.payload.pack(parcel.slot->stage);
    if (parcel.payload.lost()) {
      // It goes as an empty write, since only a frame gives the target's slot back.
      parcel.error = parcel.payload.lost();
      parcel.payload.reset();
      parcel.chunk.range = {};
      parcel.chunk.notification = 0;
      write_layout(parcel);
    }
    activity |= is_filled && i == filled_ ? Activity::worked : Activity::waiting;
    if (!is_filled || i > filled_) continue;
    ++filled_;
    if (!parcel.chunk.is_read() && !parcel.payload.on_gpu()) break;
  }
}

bool SlotSender::post_until(Parcel& parcel, std::uint64_t end, SendQueue& queue,
                            std::uint64_t position) {
  const SlotKeys& near = own_pool(parcel).local_keys();
  const SlotKeys& far = remote_keys(parcel);
  while (parcel.posted_bytes < end) {
    if (!queue.has_room()) return false;
    const bool is_head = parcel.posted_bytes < parcel.layout_bytes;
    const auto locate = [&](const SlotKeys& keys, std::uint32_t rail, std::uint64_t slot,
                            std::uint64_t most) {
      return is_head
                 ? entry_at(keys.heads[rail], slot * SlotKeys::head_bytes + parcel.posted_bytes,
                            most)
                 : entry_at(keys.payloads[rail],
                            slot * keys.bytes + parcel.posted_bytes - parcel.layout_bytes, most);
    };
    const std::uint64_t left = (is_head ? parcel.layout_bytes : end) - parcel.posted_bytes;
    const GatherEntry remote = locate(far, route_.peer_rail, parcel.remote_slot,
                                      std::min<std::uint64_t>(left, queue.limits().request_bytes));
    const GatherEntry& local =
        entries_.emplace_back(locate(near, route_.rail, parcel.slot->number, remote.length));
    WorkRequest& request =
        queue.add(position, !is_head && parcel.chunk.is_read() ? WorkRequest::Kind::read
                                                               : WorkRequest::Kind::write);
    request.remote_address = remote.address;
    request.remote_key = remote.key;
    request.local = {&local, 1};
    queue.count_bytes(local.length);
    if (parcel.posted_bytes == 0) parcel.first_request = request.id;
    parcel.end_request = request.id + 1;
    parcel.posted_bytes += local.length;
  }
  return true;
}

void SlotSender::send(SendQueue& queue, std::uint64_t position) {
  for (; sent_ < std::min(filled_, granted_); ++sent_) {
    Parcel& parcel = at(sent_);
    const Chunk& chunk = parcel.chunk;
    const std::uint64_t bytes = parcel.layout_bytes + (chunk.is_read() ? 0 : chunk.range.size());
    if (!post_until(parcel, bytes, queue, position) || !queue.may_request()) return;
    LaneHeader header = request_for(chunk);
    header.layout_bytes = parcel.layout_bytes;
    queue.add_request(position, header, note_of(chunk));
  }
}

void SlotSender::fetch(SendQueue& queue, std::uint64_t position) {
  for (; fetched_ < served_; ++fetched_) {
    Parcel& parcel = at(fetched_);
    if (parcel.has_payload_to_fetch() &&
        !post_until(parcel, parcel.layout_bytes + parcel.chunk.range.size(), queue, position)) {
      return;
    }
  }
}

void SlotSender::note_arrivals(SendQueue& queue) {
  const auto is_through = [&](std::uint64_t cursor) {
    return at(cursor).end_request <= queue.ledger().oldest_request();
  };
  for (; counted_ < sent_ && is_through(counted_); ++counted_) {
    if (!at(counted_).chunk.is_read()) moved_bytes_ += at(counted_).chunk.range.size();
  }
  for (; arrived_ < fetched_ && is_through(arrived_); ++arrived_) {
    Parcel& parcel = at(arrived_);
    if (!parcel.has_payload_to_fetch()) continue;
    moved_bytes_ += parcel.chunk.range.size();
    parcel.barrier.start(queue.lane(), gpu_bit(own_pool(parcel).gpu()));
    ++to_release_;
  }
}

void SlotSender::release(SendQueue& queue, std::uint64_t position) {
  if (to_release_ == 0 || !queue.may_request()) return;
  queue.add_request(position, {.kind = SlotKind::release, .value = std::exchange(to_release_, 0)},
                    {});
  ++releases_unanswered_;
}

Status SlotSender::finish(Activity& activity) {
  for (std::uint64_t i = ended_; i < arrived_; ++i) {
    Parcel& parcel = at(i);
    const bool scatters = parcel.has_payload_to_fetch();
    const Result<bool> visible = scatters ? parcel.barrier.passed() : true;
    RAILIO_TRY(visible);
    const bool is_in_place = !scatters || (*visible && parcel.payload.unpack(parcel.slot->stage));
    activity |= is_in_place && i == ended_ ? Activity::worked : Activity::waiting;
    if (!is_in_place || i > ended_) continue;
    const bool took_long = scatters && !parcel.payload.on_gpu();
    if (scatters) parcel.error = parcel.payload.lost();
    parcel.payload.reset();
    parcel.slot.reset();
    ++ended_;
    if (took_long) break;
  }
  return {};
}

Status SlotSender::on_answer(const SendQueue::Received& answer) {
  const LaneHeader& header = answer.header;
  if (header.kind == SlotKind::lent) return on_lent(answer.text);
  if (header.kind == SlotKind::served && served_ < sent_) {
    std::optional<Error>& error = at(served_++).error;
    if (!error) error = peer_error(header.code, as_text(answer.text));
  } else if (header.kind == SlotKind::released && releases_unanswered_ > 0) {
    --releases_unanswered_;
  } else {
    return protocol_error("an answer does not fit any request");
  }
  return {};
}

Status SlotSender::on_lent(ByteView numbers) {
  const std::size_t count = numbers.size() / sizeof(std::uint32_t);
  if (count == 0 || count > std::exchange(asked_, 0)) {
    return protocol_error("it lent slots that were not asked for");
  }
  for (std::size_t i = 0; i < count; ++i) {
    Parcel& parcel = at(granted_++);
    std::memcpy(&parcel.remote_slot, &numbers[i * sizeof(std::uint32_t)], sizeof(std::uint32_t));
    if (parcel.remote_slot >= remote_keys(parcel).count) {
      return protocol_error("it lent a slot that it does not have");
    }
  }
  return {};
}

}  // namespace railio::detail
