#include "engine/paths/mapped/mapping_attempt.h"

#include "engine/base/shared_memory.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

/// The region cannot close, and be freed, while the runtime looks at it.
Status reach_region(const Memory::Gpu& gpu, RegionState& region) {
  if (!region.gate.enter()) return fail(region.closed_error());
  Status reached = gpu.runtime->reach(gpu.device, region.memory.address, region.memory.size);
  region.gate.leave();
  return reached;
}

tl::unexpected<Error> missing_descriptor() {
  return fail(ErrorCode::exhausted,
              "a descriptor did not come; check this process's limit on open files");
}

Result<std::vector<UniqueFd>> take_descriptors(SharedLane* lane) {
  if (lane == nullptr) return missing_descriptor();
  RAILIO_TRY(lane->connect({}));
  std::vector<UniqueFd> descriptors;
  for (const int fd : lane->take_descriptors()) descriptors.emplace_back([fd] { return fd; });
  return descriptors;
}

}  // namespace

Status MappingAttempt::expect_descriptors(const Transport& transport, const Bytes& peer_description,
                                          Bytes& address) {
  return transport.open_for_descriptors(true, peer_description).map([&](auto lane) {
    address = lane->address();
    descriptor_lane_ = std::move(lane);
  });
}

Status MappingAttempt::add(const control::Shares& answer) {
  const std::unique_ptr<SharedLane> lane = std::move(descriptor_lane_);
  if (const auto refusal = error_of(answer.status)) return fail(about("its owner", *refusal));
  const std::optional<Memory::Gpu>& gpu = destination_->memory.gpu;
  if (!gpu && answer.runtime == host_runtime) return add_host_memory(lane.get(), answer.size);
  if (!gpu || gpu->runtime->name() != answer.runtime)
    return fail(ErrorCode::unsupported, "the two regions are not of one GPU runtime");
  if (!partial_) {
    RAILIO_TRY_GET(started, gpu->runtime->start_mapping(gpu->device, answer.bytes));
    partial_ = std::move(started);
    total_bytes_ = answer.bytes;
  }
  if (answer.shares.empty() || !(Checked(answer.lead) + answer.size).at_most(total_bytes_)) {
    return protocol_error("it puts {} bytes at {} in {} allocations of {} bytes in all",
                          answer.size, answer.lead, answer.shares.size(), total_bytes_);
  }

  std::vector<UniqueFd> descriptors;
  if (std::ranges::any_of(answer.shares, [](auto& share) { return share.handle.empty(); })) {
    RAILIO_TRY_GET(taken, take_descriptors(lane.get()));
    descriptors = std::move(taken);
  }
  auto descriptor = descriptors.begin();
  for (const control::Share& share : answer.shares) {
    if (share.handle.empty() && descriptor == descriptors.end()) return missing_descriptor();
    RAILIO_TRY(
        partial_->add({share.size, share.handle, share.handle.empty() ? descriptor++->get() : -1}));
    mapped_bytes_ += share.size;
  }
  if (mapped_bytes_ < total_bytes_) return {};
  return complete(gpu, partial_->address() + answer.lead, answer.size);
}

Status MappingAttempt::add_host_memory(SharedLane* lane, std::uint64_t size) {
  RAILIO_TRY_GET(descriptors, take_descriptors(lane));
  if (descriptors.empty()) return missing_descriptor();
  RAILIO_TRY_GET(bytes, map_shared_memory(descriptors.front(), size));
  RAILIO_TRY(complete(std::nullopt, bytes.get(), size));
  mapping_->hold = std::move(bytes);
  return {};
}

Status MappingAttempt::adopt(const RegionPtr& source, bool is_own) {
  descriptor_lane_.reset();
  if (source->file && (!is_own || destination_->kind != MemoryKind()))
    return fail(ErrorCode::unsupported, "a file is read only into its own engine's host memory");
  const auto& gpu = destination_->memory.gpu ? destination_->memory.gpu : source->memory.gpu;
  if (gpu) {
    // Another engine has its own numbers for the GPUs.
    if (!context_.gpus.knows(*gpu))
      return fail(ErrorCode::unsupported, "this engine has no GPU to run the copy");
    RAILIO_TRY(reach_region(*gpu, *source));
    RAILIO_TRY(reach_region(*gpu, *destination_));
  }
  RAILIO_TRY(complete(gpu, source->memory.address, source->memory.size));
  mapping_->in_process_source = source;
  mapping_->awaits_copies = !is_own && *context_.runtime.options.workers == 0;
  return {};
}

Status MappingAttempt::complete(const std::optional<Memory::Gpu>& gpu, const std::byte* address,
                                std::uint64_t size) {
  auto mapping = std::make_shared<Mapping>();
  mapping->address = reinterpret_cast<std::uintptr_t>(address);
  mapping->size = size;
  if (gpu) {
    RAILIO_TRY_GET(copiers, context_.gpus.copiers(*gpu));
    destination_->reached_by |= std::uint64_t{1} << gpu->number;
    mapping->gpu = gpu->number;
    mapping->copiers = copiers;
    mapping->hold = std::move(partial_);
  } else {
    mapping->threads = context_.copy_threads.get();
  }
  mapping_ = std::move(mapping);
  return {};
}

}  // namespace railio::detail
