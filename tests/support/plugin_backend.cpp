// A backend as a user would write one. Its lanes join engines of one process, and copy with memcpy.
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "railio/backend.h"

namespace railio::test {
namespace {

struct Mailbox {
  std::vector<LaneMessage> messages;
};

/// The open lanes' mailboxes. One lock stands in for the hardware, so a lane that has left the map
/// is fenced.
struct Exchange {
  std::mutex mutex;
  std::map<std::uint64_t, Mailbox> mailboxes;
  std::uint64_t last_number = 0;

  static Exchange& get() {
    static Exchange exchange;
    return exchange;
  }
};

class CopyLane final : public DirectLane {
 public:
  CopyLane() {
    const std::lock_guard lock(exchange_.mutex);
    exchange_.mailboxes[number_ = ++exchange_.last_number] = {};
  }
  CopyLane(const CopyLane&) = delete;
  CopyLane& operator=(const CopyLane&) = delete;
  ~CopyLane() override {
    const std::lock_guard lock(exchange_.mutex);
    exchange_.mailboxes.erase(number_);
  }

  Bytes address() const override {
    const ByteView bytes = std::as_bytes(std::span(&number_, 1));
    return {bytes.begin(), bytes.end()};
  }

  Status connect(ByteView peer_address) override {
    if (peer_address.size() != sizeof peer_) {
      return tl::unexpected(Error{ErrorCode::invalid_argument, "not a lane's address"});
    }
    std::memcpy(&peer_, peer_address.data(), sizeof peer_);
    return {};
  }

  DirectLimits limits() const override { return {32, 8, 3, 2, 100'000}; }

  Posted post(std::span<const WorkRequest> chain) override {
    const std::lock_guard lock(exchange_.mutex);
    const auto peer = exchange_.mailboxes.find(peer_);
    if (peer == exchange_.mailboxes.end())
      return {0, Error{ErrorCode::device, "the other end is gone"}};
    for (const WorkRequest& request : chain) {
      if (request.kind == WorkRequest::Kind::message) {
        LaneMessage& message = peer->second.messages.emplace_back();
        message.size = request.message.size();
        std::memcpy(message.bytes.data(), request.message.data(), message.size);
      }
      auto* far = std::bit_cast<std::byte*>(request.remote_address);
      for (const GatherEntry& entry : request.local) {
        auto* near = std::bit_cast<std::byte*>(entry.address);
        const bool read = request.kind == WorkRequest::Kind::read;
        std::memcpy(read ? near : far, read ? far : near, entry.length);
        far += entry.length;
      }
      if (request.signalled) completed_.push_back(request.id);
    }
    return {chain.size(), std::nullopt};
  }

  void reap(Harvest& harvest) override {
    const std::lock_guard lock(exchange_.mutex);
    harvest.completed.swap(completed_);
    harvest.messages.swap(exchange_.mailboxes[number_].messages);
  }

 private:
  Exchange& exchange_ = Exchange::get();
  std::uint64_t number_ = 0;
  std::uint64_t peer_ = 0;
  std::vector<std::uint64_t> completed_;
};

class CopyBackend final : public Backend {
 public:
  Path path() const override { return Path::direct; }
  std::vector<RailInfo> rails() const override { return {{"memcpy"}}; }

  Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override {
    return std::vector{RailPair{.lanes = 2}};
  }

  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    if (memory.gpu) return tl::unexpected(Error{ErrorCode::unsupported, "it copies with the CPU"});
    auto registration = std::make_unique<Registration>();
    registration->local = {{std::bit_cast<std::uint64_t>(memory.address), 0, memory.size, {0}}};
    registration->remote = registration->local;
    return registration;
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec /*spec*/) override {
    return std::make_unique<CopyLane>();
  }
};

}  // namespace

BackendFactory plugin_backend() {
  return {"plugin", [](const BackendContext&) -> Result<std::unique_ptr<Backend>> {
            return std::make_unique<CopyBackend>();
          }};
}

}  // namespace railio::test
