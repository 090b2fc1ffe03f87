// The owner's ends of lanes, under a peer that sends anything.
#include "engine/memory/lease_terms.h"
#include "engine/memory/region.h"
#include "engine/memory/slot_pool.h"
#include "engine/paths/direct/direct_path.h"
#include "engine/paths/packed/packed_path.h"
#include "engine/plan/runs.h"
#include "engine/transport/resolved_slice.h"
#include "tests/fuzz/parsers.h"
#include "tests/fuzz/tape.h"

namespace railio::fuzz {
namespace {

struct TapeLane final : StreamLane {
  explicit TapeLane(ByteView bytes) : tape(bytes) {}
  Result<std::size_t> receive(std::span<const iovec> into) override { return tape.read(into); }
  /// It reads all that it is given, so that a sanitizer sees a wrong address.
  Result<std::size_t> send(std::span<const iovec> from) override {
    std::size_t total = 0;
    for (const iovec& part : from) {
      const auto* start = static_cast<const std::byte*>(part.iov_base);
      last_sent.assign(start, start + part.iov_len);
      total += part.iov_len;
    }
    return total;
  }

  Tape tape;
  Bytes last_sent;
};

/// It touches the ends of each piece, so that a sanitizer sees a wrong address.
struct TouchingCopier final : GpuCopier {
  Status start(const GpuPages& from, const GpuPages& to, std::uint64_t length) override {
    for (const GpuPages* pages : {&from, &to}) {
      const detail::Slice slice{{pages->segments.begin(), pages->segments.end()},
                                {pages->indices.begin(), pages->indices.end()},
                                pages->skip,
                                std::min<std::uint64_t>(length, 1 << 16)};
      for (detail::Runs runs(slice); runs.left() > 0;) {
        const detail::Run run = runs.next(runs.left());
        auto* const bytes = reinterpret_cast<volatile char*>(run.start);
        bytes[0] = static_cast<char>(pages == &to ? 1 : bytes[0] | bytes[run.length - 1]);
        if (pages == &to) bytes[run.length - 1] = 1;
      }
    }
    return {};
  }
  Result<bool> finished() override { return true; }
  void drain() override {}
};

/// Region 1 may be written, 2 may be read, and 3 needs the lease 1. The peer's region 1 is mapped.
struct Holdings {
  Holdings() { copiers.add(std::make_unique<TouchingCopier>()); }

  detail::SlotPool* find_slots(detail::MemoryKind kind) const {
    return kind.is_gpu() ? nullptr : slots.get();
  }

  Result<detail::MappingPtr> find_mapping(std::uint64_t region, detail::MemoryKind /*kind*/) {
    if (region != 1) return detail::fail(ErrorCode::closed, "it is not mapped");
    auto mapping = std::make_shared<detail::Mapping>();
    mapping->address = reinterpret_cast<std::uintptr_t>(mapped.data());
    mapping->size = mapped.size();
    mapping->copiers = &copiers;
    return mapping;
  }

  void check() const {
    insist(memories[1] == Bytes(memories[1].size()), "a region that may only be read was written");
    insist(std::ranges::count(std::span(memories[2]).subspan(40), std::byte{}) == 60,
           "a byte outside the scope was written");
  }

  std::array<Bytes, 3> memories = {Bytes(20'000), Bytes(20'000), Bytes(100)};
  Bytes mapped = Bytes(1000);
  detail::Pool<GpuCopier> copiers{1};
  std::unique_ptr<detail::SlotPool> slots;
};

struct Owner final : detail::TargetHost {
  explicit Owner(Holdings& held) : own(held) {}

  Result<std::shared_ptr<detail::RegionState>> find_region(std::uint64_t id) override {
    if (id < 1 || id > own.memories.size())
      return detail::fail(ErrorCode::not_found, "no such region");
    auto region = std::make_shared<detail::RegionState>();
    region->id = id;
    region->leased = id == 3;
    region->memory = {own.memories[id - 1].data(), own.memories[id - 1].size(),
                      id == 2 ? Access::read : Access::write, true, std::nullopt};
    region->reached_by = 1;
    return region;
  }
  detail::ChunkResult<std::shared_ptr<detail::LeaseEntry>> enter_lease(
      std::uint64_t lease) override {
    if (lease != 1) return detail::fail(ErrorCode::revoked, "no such lease");
    // Two pages of 20 bytes in region 3, which are its first 40.
    const detail::Slice pages{{{3, 0, 20, 20, {}, {}, 20, 0, 0, 2, 0}}, {1, 0}};
    Bytes layout;
    pages.encode(layout);
    auto entry = std::make_shared<detail::LeaseEntry>();
    entry->terms.scope = detail::ScopeSet::decode(layout).value();
    return entry;
  }
  Status deliver(std::uint64_t /*number*/, std::uint64_t /*lease*/, ByteView /*payload*/) override {
    return {};
  }

  Holdings& own;
};

/// It only shows where the slots' layouts lie, which are registered last.
struct NoNic final : Backend {
  Path path() const override { return Path::direct; }
  std::vector<RailInfo> rails() const override { return {}; }
  Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override { return {}; }
  Result<std::unique_ptr<Lane>> open_lane(LaneSpec /*spec*/) override { return nullptr; }
  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    heads = {memory.address, memory.size};
    return std::make_unique<Registration>();
  }

  std::span<std::byte> heads;
};

/// The input is headers, each with the layout that it states. That goes into every slot.
struct ScriptedLane final : DirectLane {
  ScriptedLane(ByteView bytes, std::span<std::byte> slot_heads) : rest(bytes), heads(slot_heads) {}

  DirectLimits limits() const override { return {2, 4, 1, 1, 4096}; }
  Posted post(std::span<const WorkRequest> chain) override {
    completed.push_back(chain.back().id);
    has_answered = true;
    return {chain.size(), std::nullopt};
  }
  void reap(Harvest& harvest) override {
    harvest.completed = std::exchange(completed, {});
    if (has_ended()) return;
    detail::LaneHeader header = detail::LaneHeader::from(rest);
    rest = rest.subspan(sizeof header);
    const ByteView layout = rest.first(std::min<std::size_t>(header.layout_bytes, rest.size()));
    rest = rest.subspan(layout.size());
    for (std::size_t at = 0; at < heads.size(); at += detail::SlotKeys::head_bytes) {
      std::ranges::copy(layout, &heads[at]);
    }
    header.sequence += sequence++;
    LaneMessage& message = harvest.messages.emplace_back();
    message.size = sizeof header;
    std::ranges::copy(header.bytes(), message.bytes.begin());
  }
  bool has_ended() const { return rest.size() < sizeof(detail::LaneHeader); }

  ByteView rest;
  std::span<std::byte> heads;
  std::vector<std::uint64_t> completed;
  std::uint32_t sequence = 0;
  bool has_answered = false;
};

}  // namespace

bool frames(ByteView bytes) {
  static detail::BufferPool buffers(2);
  Holdings held;
  auto lane = std::make_unique<TapeLane>(bytes);
  const TapeLane& seen = *lane;
  const auto target = detail::make_packed_target({.stream = std::move(lane)}, 1, buffers, 1 << 14,
                                                 std::make_unique<Owner>(held),
                                                 std::bind_front(&Holdings::find_mapping, &held));
  Result<detail::Activity> activity;
  do {
    activity = target->progress({});
  } while (activity && (*activity != detail::Activity::idle || !seen.tape.has_ended()));
  held.check();
  return activity && !seen.last_sent.empty();
}

bool slots(ByteView bytes) {
  Holdings held;
  NoNic nic;
  held.slots = detail::SlotPool::create(nic, detail::make_host_buffers(2, 4096).value(),
                                        std::nullopt, Access::write, 2)
                   .value();
  auto lane = std::make_unique<ScriptedLane>(
      bytes.first(std::min<std::size_t>(bytes.size(), 1 << 16)), nic.heads);
  const ScriptedLane& seen = *lane;
  auto target = detail::make_direct_target(std::move(lane), 1, 1, std::make_unique<Owner>(held),
                                           std::bind_front(&Holdings::find_slots, &held));
  Result<detail::Activity> activity;
  do {
    activity = target->progress({});
  } while (activity && (*activity == detail::Activity::worked || !seen.has_ended()));
  const bool accepted = activity && seen.has_answered;
  target.reset();
  held.check();
  insist(held.slots->in_use() == 0, "a slot outlasted its lane");
  return accepted;
}

}  // namespace railio::fuzz
