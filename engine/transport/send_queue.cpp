#include "engine/transport/send_queue.h"

#include "engine/base/bytes.h"

namespace railio::detail {

SendQueue::SendQueue(std::unique_ptr<DirectLane> lane, std::uint32_t generation,
                     std::size_t longest_chain)
    : lane_(std::move(lane)),
      limits_(lane_->limits()),
      generation_(generation),
      longest_chain_(longest_chain),
      ledger_(limits_.send_slots) {}

void SendQueue::add_message(std::uint64_t chunk, LaneHeader header, ByteView text) {
  text = text.first(std::min(text.size(), direct_text_bytes));
  header.generation = generation_;
  header.sequence = sent_++;
  header.text_bytes = static_cast<std::uint16_t>(text.size());
  add_bare_message(chunk, header.bytes(), text);
}

void SendQueue::add_bare_message(std::uint64_t chunk, ByteView bytes, ByteView more) {
  LaneMessage& message = messages_.emplace_back();
  message.size = bytes.size() + more.size();
  copy_bytes(more, copy_bytes(bytes, message.bytes.data()));
  add(chunk, WorkRequest::Kind::message);
}

std::uint64_t SendQueue::add_probe(std::uint64_t chunk) {
  std::optional<WorkRequest> probe = lane_->probe();
  if (!probe || probe->local.empty()) return 0;
  probe->id = ledger_.record(chunk);
  return chain_.emplace_back(*probe).local.front().length;
}

void SendQueue::signal_last() {
  chain_.back().signalled = true;
  ledger_.signal_newest();
  unsignalled_bytes_ = 0;
}

Status SendQueue::post() {
  if (!messages_.empty()) {
    // Only now are the addresses in `messages_` final.
    auto message = messages_.begin();
    for (WorkRequest& request : chain_) {
      if (request.kind != WorkRequest::Kind::message) continue;
      request.message = ByteView(message->bytes).first(message->size);
      ++message;
    }
  }
  signal_last();
  const Posted posted = lane_->post(chain_);
  const std::size_t refused = chain_.size() - std::min(posted.accepted, chain_.size());
  ledger_.withdraw(refused);
  chain_.clear();
  messages_.clear();
  // What was accepted ends in no signalled request, so only closing the lane can settle it.
  if (posted.refusal) return fail(*posted.refusal);
  if (refused > 0)
    return fail(ErrorCode::device, "the lane refused {} work requests with no error", refused);
  return {};
}

const Harvest& SendQueue::reap() {
  harvest_.completed.clear();
  harvest_.messages.clear();
  lane_->reap(harvest_);
  for (const std::uint64_t id : harvest_.completed) {
    if (const Status settled = ledger_.complete(id); !settled && !harvest_.failure)
      harvest_.failure = settled.error();
  }
  return harvest_;
}

Result<SendQueue::Received> SendQueue::open_request(const LaneMessage& message) {
  if (++unanswered_ > limits_.messages)
    return protocol_error("it sent more than the {} requests that it has credit for",
                          limits_.messages);
  return open(message);
}

Result<SendQueue::Received> SendQueue::open_answer(const LaneMessage& message) {
  if (unanswered_-- == 0) return protocol_error("it answered a request that was not sent");
  return open(message);
}

Result<SendQueue::Received> SendQueue::open(const LaneMessage& message) {
  if (message.size < sizeof(LaneHeader) || message.size > LaneMessage::capacity)
    return protocol_error("a lane message has an impossible length: {} bytes", message.size);
  const ByteView bytes = ByteView(message.bytes).first(message.size);
  const Received received{LaneHeader::from(bytes), bytes.subspan(sizeof(LaneHeader))};
  const LaneHeader& header = received.header;
  if (header.generation != generation_ || header.sequence != received_++ ||
      header.text_bytes != received.text.size()) {
    return protocol_error(
        "a lane message is malformed or out of turn: generation {}, sequence {}, text_bytes {}",
        header.generation, header.sequence, header.text_bytes);
  }
  return received;
}

void GpuBarrier::start(DirectLane& lane, std::uint64_t gpus) {
  tickets_.clear();
  for (; gpus != 0; gpus &= gpus - 1) {
    if (GpuFlusher* flusher = lane.flusher(static_cast<unsigned>(std::countr_zero(gpus))))
      tickets_.emplace_back(flusher, flusher->request());
  }
}

Result<bool> GpuBarrier::passed() {
  for (; !tickets_.empty(); tickets_.pop_back()) {
    const auto& [flusher, ticket] = tickets_.back();
    auto flushed = flusher->poll(ticket);
    if (!flushed || !*flushed) return flushed;
  }
  return true;
}

}  // namespace railio::detail
