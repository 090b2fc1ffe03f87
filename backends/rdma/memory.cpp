#include "backends/rdma/memory.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "backends/rdma/diagnosis.h"
#include "engine/base/checked.h"

namespace railio::rdma {
namespace {

std::uint64_t page_bytes() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

/// The least that serves. Some devices refuse any right that they do not know.
unsigned rights(const Memory& memory, bool relaxed_ordering) {
  unsigned access = 0;
  if (memory.writable) access |= IBV_ACCESS_LOCAL_WRITE;
  if (memory.access >= Access::read) access |= IBV_ACCESS_REMOTE_READ;
  if (memory.access >= Access::write) access |= IBV_ACCESS_REMOTE_WRITE;
  if (memory.atomic_rail) return access | IBV_ACCESS_REMOTE_ATOMIC;
  if (relaxed_ordering) access |= IBV_ACCESS_RELAXED_ORDERING;
  return access;
}

/// `make` registers a range, given by its offset and length.
template <class Make>
Result<DeviceMemory> register_spans(const Device& device, std::span<std::byte> bytes,
                                    const Options& options, std::string_view call, Make make) {
  std::uint64_t span = device.attributes().max_mr_size;
  if (*options.max_mr_bytes != 0) span = std::min(span, *options.max_mr_bytes);
  // Seams lie between pages, so that no MR pins more pages than the limit has.
  span = std::max(span / page_bytes(), std::uint64_t{1}) * page_bytes();
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  DeviceMemory result;
  result.local = result.remote = {address, address % page_bytes(), span, {}};
  for (std::uint64_t offset = 0; offset < bytes.size();) {
    const std::uint64_t length =
        std::min(bytes.size() - offset, span - (result.local.phase + offset) % span);
    OwnedMr mr(make(offset, length), {device.custodian()});
    if (!mr) return fail(pinning_error(call, errno, length));
    result.local.keys.push_back(mr->lkey);
    result.remote.keys.push_back(mr->rkey);
    result.mrs.push_back(std::move(mr));
    offset += length;
  }
  return result;
}

}  // namespace

Result<DeviceMemory> register_by_dmabuf(const Device& device, const Memory& memory,
                                        const Options& options, bool relaxed_ordering) {
  if (!memory.gpu) return fail(ErrorCode::unsupported, "it is host memory");
  const Memory::Gpu& gpu = *memory.gpu;
  const unsigned access = rights(memory, relaxed_ordering);
  if (!*options.dmabuf) return fail(ErrorCode::unsupported, "the option dmabuf is off");
  const auto exported = gpu.runtime->export_dmabuf(gpu.device, memory.address, memory.size);
  RAILIO_TRY(exported);
  auto result = register_spans(device, {memory.address, memory.size}, options, "ibv_reg_dmabuf_mr",
                               [&](std::uint64_t offset, std::uint64_t length) {
                                 return device.verbs().register_dmabuf_mr(
                                     device.pd(), exported->offset + offset, length,
                                     reinterpret_cast<std::uintptr_t>(memory.address) + offset,
                                     exported->fd, access);
                               });
  // The MRs hold the dma-buf now.
  close(exported->fd);
  return result;
}

Result<DeviceMemory> register_by_address(const Device& device, const Memory& memory,
                                         const Options& options, bool relaxed_ordering) {
  return register_with_rights(device, {memory.address, memory.size}, options,
                              rights(memory, relaxed_ordering));
}

Result<DeviceMemory> register_with_rights(const Device& device, std::span<std::byte> bytes,
                                          const Options& options, unsigned access) {
  return register_spans(
      device, bytes, options, "ibv_reg_mr", [&](std::uint64_t offset, std::uint64_t length) {
        return device.verbs().register_mr(device.pd(), &bytes[offset], length, access);
      });
}

Result<DeviceMemory> register_on(const Device& device, const Memory& memory, const Options& options,
                                 bool relaxed_ordering) {
  if (!memory.gpu) return register_by_address(device, memory, options, relaxed_ordering);
  auto by_dmabuf = register_by_dmabuf(device, memory, options, relaxed_ordering);
  if (by_dmabuf) return by_dmabuf;
  auto by_peer_memory = register_by_address(device, memory, options, relaxed_ordering);
  if (by_peer_memory) return by_peer_memory;
  return fail(
      ErrorCode::unsupported,
      "it cannot register GPU memory by dma-buf ({}) or by peer memory ({}); check that the "
      "kernel and the GPU driver have dma-buf support, or load the peer-memory module",
      by_dmabuf.error().message, by_peer_memory.error().message);
}

Result<PinnedBuffer> PinnedBuffer::create(const Device& device, std::size_t size,
                                          unsigned remote_access) {
  // Whole pages, so that a fork's protection of them takes nothing else from the child.
  size = detail::divide_up(size, page_bytes()) * page_bytes();
  PinnedBuffer buffer;
  buffer.bytes_.reset(static_cast<std::byte*>(std::aligned_alloc(page_bytes(), size)));
  if (!buffer.bytes_) return fail(ErrorCode::exhausted, "out of memory");
  std::fill_n(buffer.data(), size, std::byte{0});
  Verbs& verbs = device.verbs();
  buffer.mr_ = {
      verbs.register_mr(device.pd(), buffer.data(), size, IBV_ACCESS_LOCAL_WRITE | remote_access),
      {device.custodian()}};
  if (!buffer.mr_) return fail(pinning_error("ibv_reg_mr", errno, size));
  return buffer;
}

void PinnedBuffer::Free::operator()(std::byte* bytes) const { std::free(bytes); }

}  // namespace railio::rdma
