#include "engine/paths/packed/slot_server.h"

namespace railio::detail {

Status SlotServer::admit(const SendQueue::Received& request) {
  using enum LaneHeader::Kind;
  const LaneHeader& header = request.header;
  if (header.kind == write || header.kind == read) return admit_frame(request);
  const std::optional<MemoryKind> kind = MemoryKind::from_code(header.code);
  if (header.kind == borrow && asked_pool_ == nullptr && header.value > 0 && kind) {
    asked_kind_ = *kind;
    asked_count_ = header.value;
    asked_pool_ = find_slots_(*kind);
    if (asked_pool_ != nullptr) return {};
  } else if (header.kind == release && header.value <= gathered_.size()) {
    for (std::uint64_t i = 0; i < header.value; ++i, gathered_.pop()) gathered_.front().reset();
    ++releases_unanswered_;
    return {};
  }
  return protocol_error(
      "a request for slots is malformed or out of turn: kind {}, code {}, value {}",
      static_cast<int>(header.kind), header.code, header.value);
}

Status SlotServer::admit_frame(const SendQueue::Received& request) {
  const LaneHeader& header = request.header;
  if (lent_.empty() || header.layout_bytes > SlotKeys::head_bytes ||
      header.value > lent_.front().slot->stage.buffer.size()) {
    return protocol_error("a frame has no slot, or does not fit it: layout_bytes {}, value {}",
                          header.layout_bytes, header.value);
  }
  Lent& lent = lent_.front();
  lent_.pop();
  std::unique_ptr<Frame>& frame = frames_.claim();
  if (!frame) frame = std::make_unique<Frame>();
  frame->header = header;
  frame->notification.assign(request.text.begin(), request.text.end());
  frame->slot = std::move(lent.slot);
  frame->for_kind = lent.for_kind;
  frame->barrier.start(queue_.lane(),
                       header.kind == LaneHeader::Kind::write ? lent.in_kind.gpu_bit() : 0);
  frame->is_bound = false;
  return {};
}

Result<Activity> SlotServer::progress() {
  Activity activity = Activity::idle;
  for (; releases_unanswered_ > 0 && queue_.has_room(); --releases_unanswered_)
    queue_.add_answer({.kind = LaneHeader::Kind::released}, {});
  lend(activity);
  // Copying takes long, so the peer gets its answers first.
  if (queue_.chain_length() > 0) return Activity::worked;
  // Each is polled, since that is also what starts its GPU copy.
  for (std::uint64_t i = frames_.head(); i < frames_.tail(); ++i) {
    Frame& frame = *frames_[i];
    RAILIO_TRY_GET(copied, copy(frame));
    if (!copied) activity |= Activity::waiting;
    if (!copied || i > frames_.head() || !queue_.has_room()) continue;
    answer(frame);
    frames_.pop();
    if (frame.for_kind == MemoryKind()) break;
  }
  return activity;
}

bool SlotServer::stop_disk_work() {
  bool has_stopped = true;
  for (std::uint64_t i = frames_.head(); i < frames_.tail(); ++i)
    has_stopped &= frames_[i]->payload.stop_disk_work();
  return has_stopped;
}

void SlotServer::lend(Activity& activity) {
  if (asked_pool_ == nullptr) return;
  // A full send queue waits for the peer's NIC, and must not hold up other lanes meanwhile.
  if (!queue_.has_room()) return borrower_.leave_queue();
  Bytes numbers;
  for (std::uint64_t i = 0; i < std::min(asked_count_, max_slots_in_a_loan); ++i) {
    SlotPool::Loan slot = borrower_.borrow(*asked_pool_);
    if (!slot) break;
    append_bytes(numbers, slot->number);
    lent_.push({std::move(slot), asked_kind_, asked_pool_->kind()});
  }
  if (borrower_.is_in_queue()) activity |= Activity::waiting;
  if (numbers.empty()) return;
  asked_pool_ = nullptr;
  queue_.add_answer({.kind = LaneHeader::Kind::lent}, numbers);
}

Result<bool> SlotServer::copy(Frame& frame) {
  const LaneHeader& header = frame.header;
  const Op op = header.kind == LaneHeader::Kind::write ? Op::write : Op::read;
  Payload& payload = frame.payload;
  if (!std::exchange(frame.is_bound, true)) {
    // The peer can still change the layout, but each of its bytes is read only once.
    const Status bound = payload.bind(header, frame.slot->head.first(header.layout_bytes), host_);
    if (!bound) return protocol_error(bound.error().message);
    if (!payload.lost() && header.value > 0 && payload.kind() != frame.for_kind) {
      return protocol_error("a frame for memory kind {} is in a slot for kind {}",
                            payload.kind().code(), frame.for_kind.code());
    }
  }
  if (op == Op::read) return payload.copy_slot(frame.slot->stage, Payload::Direction::gather);
  return frame.barrier.passed().map([&](bool visible) {
    return visible && payload.copy_slot(frame.slot->stage, Payload::Direction::scatter);
  });
}

void SlotServer::answer(Frame& frame) {
  const LaneHeader& request = frame.header;
  std::optional<ChunkError> error = frame.payload.lost();
  if (error) error = host_.report(std::move(*error));
  frame.payload.reset();
  if (!error && request.kind == LaneHeader::Kind::read) {
    gathered_.push(std::move(frame.slot));
  } else if (!error && request.notification != 0) {
    error = error_of(host_.deliver(request.notification, request.lease, frame.notification));
  }
  frame.slot.reset();
  LaneHeader header = request.answer(error);
  header.kind = LaneHeader::Kind::served;
  queue_.add_answer(header, error ? as_bytes(error->message) : ByteView());
}

}  // namespace railio::detail
