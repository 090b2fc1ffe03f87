#include "backends/rdma/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <numeric>

#include "backends/rdma/errors.h"
#include "engine/base/checked.h"
#include "engine/base/host_memory.h"

namespace railio::rdma {
namespace {

std::uint64_t page_bytes() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

/// The fewest access flags that suffice, since some devices refuse flags that they do not know.
unsigned access_flags(const Memory& memory, bool relaxed_ordering) {
  unsigned access = 0;
  if (memory.writable) access |= IBV_ACCESS_LOCAL_WRITE;
  if (memory.access >= Access::read) access |= IBV_ACCESS_REMOTE_READ;
  if (memory.access >= Access::write) access |= IBV_ACCESS_REMOTE_WRITE;
  if (memory.atomic_rail) return access | IBV_ACCESS_REMOTE_ATOMIC;
  if (relaxed_ordering) access |= IBV_ACCESS_RELAXED_ORDERING;
  return access;
}

/// Splits the range into MRs of one length, which cross none of the rising, page-aligned offsets.
RailKeys plan_mrs(const Device& device, std::span<std::byte> bytes,
                  std::span<const std::uint64_t> boundaries) {
  std::uint64_t most = device.attributes().max_mr_size;
  if (const std::uint64_t asked = *device.options().max_mr_bytes) most = std::min(most, asked);
  // MRs end on page boundaries, so that no MR pins more pages than the limit has.
  std::uint64_t pages = std::max(most / page_bytes(), std::uint64_t{1});
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  if (boundaries.empty()) return {address, address % page_bytes(), pages * page_bytes(), {}};

  std::uint64_t gap = 0;
  for (const std::uint64_t boundary : boundaries)
    gap = std::gcd(gap, (boundary - boundaries[0]) / page_bytes());
  pages = std::min(pages, gap > 0 ? gap : detail::divide_up(bytes.size(), page_bytes()));
  while (gap % pages != 0) --pages;
  const std::uint64_t span = pages * page_bytes();
  return {address, (span - boundaries[0] % span) % span, span, {}};
}

// ibv_is_fork_initialized() does not tell on a kernel that needs no such protection.
bool keeps_memory_from_children(Verbs& verbs) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only reads
  return std::getenv("RDMAV_FORK_SAFE") != nullptr || std::getenv("IBV_FORK_SAFE") != nullptr ||
         verbs.is_fork_initialized() == IBV_FORK_ENABLED;
}

/// The kernel refuses to keep a part of a huge page from children. libibverbs does not ask for what
/// an earlier MR covers, so a huge page that `edge` cuts gets an MR first, which peers cannot use.
void cover_huge_page(const Device& device, std::byte* edge, std::vector<OwnedMr>& covers) {
  const std::size_t size = detail::page_bytes_at(edge);
  if (size <= page_bytes()) return;
  if (const std::size_t lead = reinterpret_cast<std::uintptr_t>(edge) % size; lead != 0) {
    covers.push_back(OwnedMr(device.verbs().register_mr(device.pd(), edge - lead, size, 0),
                             {device.destroy_queue()}));
  }
}

/// `make` registers a range, given by its offset and length.
template <class Make>
Result<DeviceMemory> register_spans(const Device& device, std::span<std::byte> bytes,
                                    std::span<const std::uint64_t> boundaries,
                                    std::string_view call, Make make) {
  const RailKeys layout = plan_mrs(device, bytes, boundaries);
  DeviceMemory result{{}, layout, layout};
  for (std::uint64_t offset = 0; offset < bytes.size();) {
    const std::uint64_t length =
        std::min(bytes.size() - offset, layout.span - (layout.phase + offset) % layout.span);
    OwnedMr mr(make(offset, length), {device.destroy_queue()});
    if (!mr) return fail(pinning_error(call, errno, length));
    result.local.keys.push_back(mr->lkey);
    result.remote.keys.push_back(mr->rkey);
    result.mrs.push_back(std::move(mr));
    offset += length;
  }
  return result;
}

}  // namespace

const Result<std::vector<DmaBufs::Part>>& DmaBufs::parts() {
  std::call_once(exported_, [this] { parts_ = export_all(); });
  return parts_;
}

Result<std::vector<DmaBufs::Part>> DmaBufs::export_all() const {
  const Memory::Gpu& gpu = *memory_.gpu;
  std::vector<Part> parts;
  for (std::uint64_t begin = 0; begin < memory_.size;) {
    RAILIO_TRY_GET(next, gpu.runtime->export_dmabuf(gpu.device, memory_.address + begin,
                                                    memory_.size - begin));
    parts.push_back({detail::UniqueFd([&] { return next.fd; }), begin, next.offset});
    begin += next.size;
  }
  return parts;
}

Result<DeviceMemory> register_by_dmabuf(const Device& device, const Memory& memory,
                                        DmaBufs& exported, bool relaxed_ordering) {
  const auto& parts = exported.parts();
  RAILIO_TRY(parts);
  std::vector<std::uint64_t> boundaries;
  for (const DmaBufs::Part& part : std::span(*parts).subspan(1)) boundaries.push_back(part.begin);
  const auto make = [&](std::uint64_t offset, std::uint64_t length) {
    const auto part = std::ranges::upper_bound(*parts, offset, {}, &DmaBufs::Part::begin) - 1;
    return device.verbs().register_dmabuf_mr(
        device.pd(), part->offset + offset - part->begin, length,
        reinterpret_cast<std::uintptr_t>(memory.address + offset), part->fd.get(),
        access_flags(memory, relaxed_ordering));
  };
  return register_spans(device, {memory.address, memory.size}, boundaries, "ibv_reg_dmabuf_mr",
                        make);
}

Result<DeviceMemory> register_by_address(const Device& device, const Memory& memory,
                                         bool relaxed_ordering) {
  return register_with_flags(device, {memory.address, memory.size},
                             access_flags(memory, relaxed_ordering));
}

Result<DeviceMemory> register_with_flags(const Device& device, std::span<std::byte> bytes,
                                         unsigned access) {
  std::vector<OwnedMr> covers;
  const bool needs_covers = keeps_memory_from_children(device.verbs());
  auto made = register_spans(device, bytes, {}, "ibv_reg_mr", [&](auto offset, auto length) {
    if (needs_covers) {
      for (std::byte* edge : {&bytes[offset], &bytes[offset] + length})
        cover_huge_page(device, edge, covers);
    }
    return device.verbs().register_mr(device.pd(), &bytes[offset], length, access);
  });
  // Last in the list, so that they outlast the MRs that they cover.
  if (made) std::ranges::move(covers, std::back_inserter(made->mrs));
  return made;
}

Result<PinnedBuffer> PinnedBuffer::create(const Device& device, std::size_t size,
                                          unsigned remote_access) {
  // A fork copies pinned pages, huge ones whole, while other threads still write to them. So these
  // pages share nothing with the heap, whose records a child would find torn.
  size = detail::divide_up(size, page_bytes()) * page_bytes();
  PinnedBuffer buffer;
  RAILIO_TRY_GET(pages, detail::allocate_pages(size));
  buffer.bytes_ = std::move(pages);
  Verbs& verbs = device.verbs();
  buffer.mr_ = {
      verbs.register_mr(device.pd(), buffer.data(), size, IBV_ACCESS_LOCAL_WRITE | remote_access),
      {device.destroy_queue()}};
  if (!buffer.mr_) return fail(pinning_error("ibv_reg_mr", errno, size));
  return buffer;
}

}  // namespace railio::rdma
