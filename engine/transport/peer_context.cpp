#include "engine/transport/peer_context.h"

namespace railio::detail {

Available<std::size_t> PeerContext::offer_of(const Transport& transport) const {
  const auto& offers = introduction_.backends;
  const auto offer = std::ranges::find(offers, transport.name, &control::BackendOffer::name);
  if (offer == offers.end()) return fail(ErrorCode::unsupported, "the peer does not use it");
  if (offer->unavailable.empty()) return static_cast<std::size_t>(offer - offers.begin());
  return fail(ErrorCode::unsupported, "the peer cannot use it ({})", offer->unavailable);
}

void PeerContext::send(const control::Message& message) {
  if (lost() || transmit(message)) return;
  runtime_.defer([self = shared_from_this()] {
    self->lose(make_error(ErrorCode::exhausted, "the control send backlog exceeded {} bytes",
                          control::FramedStream::backlog_bytes));
  });
}

void PeerContext::check_progress() {
  if (state_ == PeerState::connected || std::exchange(is_advance_queued_, true)) return;
  runtime_.defer([self = shared_from_this()] {
    self->is_advance_queued_ = false;
    self->advance();
  });
}

}  // namespace railio::detail
