#include <endian.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "backends/rdma/errors.h"
#include "backends/rdma/memory.h"
#include "backends/rdma/queue_pair.h"
#include "backends/rdma/rail.h"
#include "backends/rdma/ring_registration.h"
#include "engine/base/bytes.h"

namespace railio::rdma {
namespace {

constexpr std::size_t buffer_bytes = LaneMessage::capacity;
constexpr std::size_t poll_batch = 32;
/// With notifications off, only markers arrive.
constexpr std::uint64_t marker_depth = 8;
/// A channel has few requests in flight, however many messages they carry.
constexpr std::uint32_t ring_send_depth = 16;
constexpr std::uint32_t ring_receive_depth = 8;
constexpr std::uint32_t control_depth = 16;
/// Some NICs read a length of 2 GiB as 0.
constexpr std::uint32_t max_request_bytes = 1U << 30U;

/// A failed completion has no valid opcode or length, so its wr_id holds the queue, the lane, and
/// in its low bits the request's id or the receive buffer's index.
enum class WorkQueue : std::uint8_t { send = 1, receive = 2 };
constexpr std::uint64_t wr_number_mask = (std::uint64_t{1} << 48U) - 1;

std::uint64_t wr_id_prefix(WorkQueue queue, std::uint64_t lane) {
  return static_cast<std::uint64_t>(queue) << 62U | (lane & 0x3fffU) << 48U;
}

bool reaches_regions(const LaneSpec& spec) { return !spec.rings && !spec.only_messages; }

class RdmaLane final : public DirectLane {
 public:
  RdmaLane(std::shared_ptr<Rail> rail, const LaneSpec& spec, PinnedBuffer buffers,
           std::optional<RingRegistration> rings, std::unique_ptr<QueuePair> pair)
      : rail_(std::move(rail)),
        reaches_regions_(reaches_regions(spec)),
        send_prefix_(wr_id_prefix(WorkQueue::send, spec.id)),
        receive_prefix_(wr_id_prefix(WorkQueue::receive, spec.id)),
        depth_(pair->granted().max_recv_wr),
        buffers_(std::move(buffers)),
        rings_(std::move(rings)),
        pair_(std::move(pair)) {}

  ~RdmaLane() override {
    pair_.reset();
    if (reaches_regions_) rail_->flush_all();
  }

  Status allocate_atomic_results() {
    const Device& device = *rail_->port().device;
    if (!device.has_atomics()) return {};
    return PinnedBuffer::create(device, pair_->granted().max_send_wr * sizeof(std::uint64_t))
        .map([this](PinnedBuffer made) { old_values_ = std::move(made); });
  }

  Status post_all_receives() {
    for (std::uint32_t buffer = 0; buffer < depth_; ++buffer) to_repost_.push_back(buffer);
    return post_receives();
  }

  Bytes address() const override { return pair_->address().encode(); }

  Status connect(ByteView peer_address) override {
    RAILIO_TRY_GET(peer, QpAddress::decode(peer_address));
    RAILIO_TRY(pair_->connect(peer));
    const ibv_qp_cap& granted = pair_->granted();
    const int read_entries = std::max(rail_->port().device->attributes().max_sge_rd, 1);
    limits_ = {granted.max_send_wr,
               std::min(depth_, peer.receive_depth),
               granted.max_send_sge,
               std::min(granted.max_send_sge, static_cast<std::uint32_t>(read_entries)),
               std::min({pair_->address().message_bytes, peer.message_bytes, max_request_bytes}),
               old_values_.has_value(),
               pair_->reads()};
    const ibv_sge scratch = rail_->port().scratch->entry(
        0, std::min<std::size_t>(Port::scratch_bytes, limits_.request_bytes));
    scratch_ = {scratch.addr, scratch.length, scratch.lkey};
    probe_ = {.remote_key = peer.scratch_key,
              .remote_address = peer.scratch_address,
              .local = {&scratch_, 1}};
    return rings_ ? rings_->bind(*pair_) : Status();
  }

  bool arm() override { return pair_->arm(); }
  DirectLimits limits() const override { return limits_; }
  std::optional<WorkRequest> probe() const override { return probe_; }
  std::optional<RingKeys> ring_keys() const override {
    return rings_ ? std::optional(rings_->keys()) : std::nullopt;
  }
  std::uint64_t old_value(std::uint64_t request) const override {
    std::uint64_t value = 0;
    std::memcpy(&value, old_values_->data() + old_value_offset(request), sizeof value);
    return value;
  }
  GpuFlusher* flusher(unsigned gpu) override { return rail_->flusher(gpu); }

  Posted post(std::span<const WorkRequest> chain) override {
    if (requests_.size() < chain.size()) {
      requests_.resize(chain.size());
      entries_.resize(chain.size() * limits_.write_entries);
    }
    ibv_sge* entry = entries_.data();
    for (std::size_t i = 0; i < chain.size(); ++i) {
      entry = translate(chain[i], requests_[i], entry);
      requests_[i].next = i + 1 < chain.size() ? &requests_[i + 1] : nullptr;
    }
    next_id_ = chain.back().id + 1;
    ibv_send_wr* refused = nullptr;
    const int code = pair_->post(requests_.data(), &refused);
    if (code == 0) return {chain.size(), std::nullopt};
    // The engine never overfills the queue, so not even ENOMEM means "try again". A provider that
    // names no request has queued them all.
    const std::size_t accepted =
        refused != nullptr ? static_cast<std::size_t>(refused - requests_.data()) : chain.size();
    return {accepted,
            detail::make_error(ErrorCode::device,
                               "{}, after {} of {} requests; try a lower max_sge, "
                               "inline_bytes or send_queue_depth",
                               call_error("ibv_post_send", code).message, accepted, chain.size())};
  }

  void reap(Harvest& harvest) override {
    std::array<ibv_wc, poll_batch> completions;
    std::optional<Error> flush;
    // A flush error is only a consequence, so the queue is drained in search of the root cause.
    for (bool more = true; more && !harvest.failure;) {
      const int count = pair_->poll(completions);
      if (count < 0)
        harvest.failure = Error{ErrorCode::device, "ibv_poll_cq failed; check the kernel log"};
      for (int i = 0; i < count && !harvest.failure; ++i) {
        const ibv_wc& completion = completions[i];
        if (completion.status != IBV_WC_WR_FLUSH_ERR) {
          on_completion(completion, harvest);
        } else if (!flush) {
          flush = completion_error(completion.status, completion.vendor_err);
        }
      }
      more = flush && count > 0;
    }
    if (!harvest.failure) harvest.failure = std::move(flush);
    // Receives are reposted before the engine answers, since the answer lets the peer send again.
    if (!harvest.failure) harvest.failure = detail::error_of(post_receives());
  }

 private:
  std::size_t old_value_offset(std::uint64_t request) const {
    return request % limits_.send_slots * sizeof(std::uint64_t);
  }

  ibv_sge* translate(const WorkRequest& from, ibv_send_wr& to, ibv_sge* entry) {
    to.wr_id = send_prefix_ | (from.id & wr_number_mask);
    to.sg_list = entry;
    to.send_flags = from.signalled ? IBV_SEND_SIGNALED : 0;
    if (from.kind == WorkRequest::Kind::message) {
      // A buffer is reused only after its message was answered, so the NIC has read it.
      const std::size_t offset = (depth_ + messages_sent_++ % depth_) * buffer_bytes;
      detail::copy_bytes(from.message, buffers_.data() + offset);
      *entry++ = buffers_.entry(offset, from.message.size());
      to.opcode = IBV_WR_SEND;
      if (from.message.size() <= pair_->granted().max_inline_data) to.send_flags |= IBV_SEND_INLINE;
    } else if (from.kind >= WorkRequest::Kind::fetch_add) [[unlikely]] {
      const bool adds = from.kind == WorkRequest::Kind::fetch_add;
      *entry++ = old_values_->entry(old_value_offset(from.id), sizeof(std::uint64_t));
      to.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      to.wr.atomic = {from.remote_address, adds ? from.operand : from.expected,
                      adds ? 0 : from.operand, from.remote_key};
    } else {
      for (const GatherEntry& local : from.local)
        *entry++ = {local.address, local.length, local.key};
      to.opcode = from.kind == WorkRequest::Kind::read    ? IBV_WR_RDMA_READ
                  : from.kind == WorkRequest::Kind::write ? IBV_WR_RDMA_WRITE
                                                          : IBV_WR_RDMA_WRITE_WITH_IMM;
      to.imm_data = htobe32(static_cast<std::uint32_t>(from.operand));
      to.wr.rdma = {from.remote_address, from.remote_key};
    }
    to.num_sge = static_cast<int>(entry - to.sg_list);
    return entry;
  }

  void on_completion(const ibv_wc& completion, Harvest& harvest) {
    const std::uint64_t prefix = completion.wr_id & ~wr_number_mask;
    const std::uint64_t number = completion.wr_id & wr_number_mask;
    const bool succeeded = completion.status == IBV_WC_SUCCESS;
    const bool ours = completion.qp_num == pair_->address().qpn;
    const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    if (ours && prefix == send_prefix_) {
      const std::uint64_t id = next_id_ - ((next_id_ - number) & wr_number_mask);
      if (succeeded) return harvest.completed.push_back(id);
      harvest.failed_request = id;
    } else if (ours && prefix == receive_prefix_ && number == received_ % depth_ && succeeded &&
               (has_immediate || completion.byte_len <= buffer_bytes)) {
      const std::array<std::uint32_t, 2> immediate = {be32toh(completion.imm_data),
                                                      completion.byte_len};
      const ByteView bytes =
          has_immediate ? std::as_bytes(std::span<const std::uint32_t>(immediate))
                        : ByteView(buffers_.data() + number * buffer_bytes, completion.byte_len);
      LaneMessage& message = harvest.messages.emplace_back();
      message.size = bytes.size();
      detail::copy_bytes(bytes, message.bytes.data());
      ++received_;
      return to_repost_.push_back(static_cast<std::uint32_t>(number));
    }
    harvest.failure =
        succeeded ? detail::make_error(ErrorCode::device,
                                       "a completion (wr_id {:#x}, QP {}) matches nothing that was "
                                       "posted; check the NIC's driver and firmware",
                                       completion.wr_id, completion.qp_num)
                  : completion_error(completion.status, completion.vendor_err);
  }

  Status post_receives() {
    while (!to_repost_.empty()) {
      std::array<ibv_recv_wr, poll_batch> receives;
      std::array<ibv_sge, poll_batch> entries;
      const std::size_t count = std::min(to_repost_.size(), poll_batch);
      for (std::size_t i = 0; i < count; ++i) {
        entries[i] = buffers_.entry(to_repost_[i] * buffer_bytes, buffer_bytes);
        receives[i] = {receive_prefix_ | to_repost_[i], i + 1 < count ? &receives[i + 1] : nullptr,
                       &entries[i], 1};
      }
      ibv_recv_wr* refused = nullptr;
      RAILIO_TRY(check_call("ibv_post_recv", pair_->post(receives.data(), &refused)));
      to_repost_.erase(to_repost_.begin(), to_repost_.begin() + static_cast<std::ptrdiff_t>(count));
    }
    return {};
  }

  const std::shared_ptr<Rail> rail_;
  const bool reaches_regions_;
  const std::uint64_t send_prefix_;
  const std::uint64_t receive_prefix_;
  const std::uint32_t depth_;
  DirectLimits limits_;
  GatherEntry scratch_;
  WorkRequest probe_;
  std::uint64_t next_id_ = 0;
  std::uint64_t messages_sent_ = 0;
  std::uint64_t received_ = 0;
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> entries_;
  std::vector<std::uint32_t> to_repost_;

  // In this order, the queue pair is destroyed before the memory that it uses.
  /// `depth_` receive buffers, and then as many send buffers.
  PinnedBuffer buffers_;
  /// An atomic's result for each send-queue entry.
  std::optional<PinnedBuffer> old_values_;
  std::optional<RingRegistration> rings_;
  std::unique_ptr<QueuePair> pair_;
};

}  // namespace

Result<std::unique_ptr<Lane>> make_lane(const std::shared_ptr<Rail>& rail, const LaneSpec& spec,
                                        std::uint32_t flow_label, std::span<const Gid> peer) {
  Device& device = *rail->port().device;
  const Options& options = device.options();
  std::uint64_t messages = *options.notification_depth;
  if (!*options.notifications) messages = std::min(messages, marker_depth);
  messages =
      std::clamp<std::uint64_t>(device.attributes().max_mr_size / (2 * buffer_bytes), 1, messages);
  QueuePair::Request request{.initiates = spec.initiator && reaches_regions(spec),
                             .serves = !spec.initiator && reaches_regions(spec),
                             .send_depth = static_cast<std::uint32_t>(
                                 spec.initiator ? *options.send_queue_depth : messages),
                             .receive_depth = static_cast<std::uint32_t>(messages),
                             .channel = device.channel(spec.worker),
                             .tag = spec.id,
                             .flow_label = flow_label,
                             .carries_rings = spec.rings.has_value(),
                             .priority = spec.route.priority};
  if (spec.only_messages) request.send_depth = request.receive_depth = control_depth;
  std::optional<RingRegistration> rings;
  if (spec.rings) {
    request.send_depth = ring_send_depth;
    request.receive_depth = ring_receive_depth;
    RAILIO_TRY_GET(made, RingRegistration::create(device, *spec.rings));
    rings = std::move(made);
  }
  RAILIO_TRY_GET(pair, QueuePair::create(rail->port(), request));
  RAILIO_TRY(rail->recover_flushers());
  if (spec.initiator) RAILIO_TRY(pair->select_gid(peer));
  RAILIO_TRY_GET(buffers,
                 PinnedBuffer::create(device, 2 * buffer_bytes * pair->granted().max_recv_wr));
  auto lane =
      std::make_unique<RdmaLane>(rail, spec, std::move(buffers), std::move(rings), std::move(pair));
  if (request.initiates) RAILIO_TRY(lane->allocate_atomic_results());
  RAILIO_TRY(lane->post_all_receives());
  return lane;
}

}  // namespace railio::rdma
