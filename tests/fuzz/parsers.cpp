#include "tests/fuzz/parsers.h"

#include <algorithm>

#include "backends/rdma/description.h"
#include "backends/rdma/queue_pair.h"
#include "control/framing.h"
#include "control/handshake.h"
#include "engine/plan/scope_set.h"
#include "tests/fuzz/tape.h"

namespace railio::fuzz {
namespace {

struct TapeStream final : control::Stream {
  explicit TapeStream(ByteView bytes) : tape(bytes) {}
  control::Expected<std::size_t> write(std::span<const iovec> /*from*/) override { return 0; }
  control::Expected<std::size_t> read(std::span<const iovec> into) override {
    return tape.read(into);
  }
  int fd() const override { return -1; }

  Tape tape;
};

/// A stream of framed messages, which also go to a listener's handshake and to the backend's
/// readers.
bool control_messages(ByteView bytes) {
  control::FramedStream stream(std::make_unique<TapeStream>(bytes));
  auto handshake = control::Handshake::listener({"key"}, {}, 1, [] { return 4U; });
  for (bool any = false;; any = true) {
    const auto received = stream.receive(control::FramedStream::handshake_message_bytes);
    if (!received || !*received) return any;
    const control::Message& message = **received;
    Bytes once;
    Bytes twice;
    encode(message, once);
    encode(control::decode(once).value(), twice);
    insist(once == twice, "a message changes when it is written and read");
    std::ignore = handshake.receive(message);
    insist(!handshake.party(), "the handshake was passed without the key");
    if (const auto* lane = std::get_if<control::OpenLane>(&message))
      std::ignore = rdma::QpAddress::decode(lane->address);
    if (const auto* claimed = std::get_if<control::LeaseClaimed>(&message)) {
      const auto scope = detail::ScopeSet::decode(claimed->scope);
      for (std::uint64_t start = 0; scope && start < 256; start += 37)
        scope->covers({1, start, 50});
    }
    const auto* change = std::get_if<control::RailsChanged>(&message);
    for (const control::BackendOffer& offer :
         change != nullptr ? change->backends : std::vector<control::BackendOffer>()) {
      const auto rails =
          rdma::decode_rails(offer.description).value_or(std::vector<rdma::RailDescription>());
      const std::vector<std::string> names(rails.size());
      rdma::pair_rails({names, rails}, {names, rails}, {});
    }
  }
}

bool descriptors(ByteView bytes) {
  // With a checksum of ours too, or the fuzzer would never get past it.
  Bytes summed(bytes.begin(), bytes.end());
  const Bytes sum = control::sha256(bytes);
  summed.insert(summed.end(), sum.begin(), sum.begin() + 4);
  std::ignore = control::parse_descriptor(bytes);
  const auto descriptor = control::parse_descriptor(summed);
  if (!descriptor) return false;
  const Bytes once = encode(*descriptor);
  insist(encode(control::parse_descriptor(once).value()) == once,
         "a descriptor changes when it is written and read");
  return true;
}

bool endpoints(ByteView bytes) {
  const auto endpoint = control::parse_endpoint(as_text(bytes));
  if (!endpoint) return false;
  // An engine never gives out the bare form.
  const std::string once = to_string(control::Endpoint{
      endpoint->address, std::max<std::uint64_t>(1, endpoint->incarnation), endpoint->key});
  const auto again = control::parse_endpoint(once);
  insist(again && to_string(*again) == once, "an endpoint changes when it is written and read");
  return true;
}

}  // namespace

const std::map<std::string, std::function<bool(ByteView)>>& parsers() {
  static const std::map<std::string, std::function<bool(ByteView)>> all = {
      {"control", control_messages},
      {"frames", frames},
      {"slots", slots},
      {"pieces", pieces},
      {"signals", signals},
      {"descriptors", descriptors},
      {"endpoints", endpoints}};
  return all;
}

}  // namespace railio::fuzz
