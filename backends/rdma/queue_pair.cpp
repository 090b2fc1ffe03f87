#include "backends/rdma/queue_pair.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <thread>

#include "backends/rdma/errors.h"
#include "engine/base/bytes.h"
#include "engine/base/network_class.h"

namespace railio::rdma {
namespace {

constexpr std::uint32_t sequence_mask = 0xffffff;
constexpr std::uint32_t flow_label_mask = 0xfffff;
/// The smallest inline size among devices that have inline data.
constexpr std::uint32_t small_inline_bytes = 48;
/// About 0.6 ms. Credits keep the receive queue from running dry, so this is only a backstop.
constexpr std::uint8_t rnr_timer = 12;
constexpr std::uint8_t rnr_retries = 6;

static_assert(sizeof(QpAddress) == 64 && std::has_unique_object_representations_v<QpAddress>);

Status check_field(std::string_view field, std::size_t value, std::uint32_t min,
                   std::uint32_t max = ~0U) {
  if (value >= min && value <= max) return {};
  return fail(ErrorCode::invalid_argument,
              "the peer's queue-pair address has {} {}, outside {} to {}", field, value, min, max);
}

std::uint32_t at_most(std::uint64_t wanted, int limit) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, std::max(limit, 1)));
}

}  // namespace

Bytes QpAddress::encode() const {
  Bytes bytes;
  detail::append_bytes(bytes, *this);
  return bytes;
}

Result<QpAddress> QpAddress::decode(ByteView bytes) {
  QpAddress address;
  // Later versions only append fields.
  RAILIO_TRY(check_field("length", bytes.size(), sizeof address));
  std::memcpy(&address, bytes.data(), sizeof address);
  RAILIO_TRY(check_field("version", address.version, 1));
  RAILIO_TRY(check_field("gid_type", address.gid_type, 0, IBV_GID_TYPE_ROCE_V2));
  RAILIO_TRY(check_field("mtu", address.mtu, IBV_MTU_256, IBV_MTU_4096));
  RAILIO_TRY(check_field("read_depth", address.read_depth, 1));
  RAILIO_TRY(check_field("qpn", address.qpn, 0, sequence_mask));
  RAILIO_TRY(check_field("psn", address.psn, 0, sequence_mask));
  RAILIO_TRY(check_field("receive_depth", address.receive_depth, 1));
  RAILIO_TRY(check_field("message_bytes", address.message_bytes, LaneMessage::capacity));
  RAILIO_TRY(check_field("flow_label", address.flow_label, 0, flow_label_mask));
  return address;
}

Result<std::unique_ptr<QueuePair>> QueuePair::create(const Port& port, Request request) {
  RAILIO_TRY_GET(state, port.state());
  std::unique_ptr<QueuePair> pair(new QueuePair(port, std::move(state), request));
  RAILIO_TRY(pair->start());
  return pair;
}

Status QueuePair::start() {
  for (Result<bool> held = true; *held;) {
    RAILIO_TRY(create_queues());
    held = device_.quarantine().hold(queues_);
    RAILIO_TRY(held);
  }
  RAILIO_TRY(to_init());

  const ibv_port_attr& attributes = state_.attributes;
  const auto mtu_cap = static_cast<int>(std::bit_width(*options_.mtu)) - 8;
  address_.needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0 ? 1 : 0;
  address_.mtu = static_cast<std::uint8_t>(std::min<int>(attributes.active_mtu, mtu_cap));
  address_.lid = attributes.lid;
  address_.read_depth = static_cast<std::uint16_t>(
      at_most(*options_.read_depth, device_.attributes().max_qp_init_rd_atom));
  address_.qpn = queues_->qp->qp_num;
  // Queue-pair numbers are reused, and a stray packet must not fit the new connection.
  address_.psn = static_cast<std::uint32_t>(device_.backend().random()) & sequence_mask;
  address_.receive_depth = granted_.max_recv_wr;
  address_.message_bytes = attributes.max_msg_sz;
  address_.flow_label = request_.flow_label & flow_label_mask;
  if (port_.scratch) {
    address_.scratch_address = reinterpret_cast<std::uintptr_t>(port_.scratch->data());
    address_.scratch_key = port_.scratch->remote_key();
  }
  if (request_.tag != 0 && *options_.ece) query_ece();
  if (request_.tag != 0 && request_.initiates) {
    log_if_lowered("send_queue_depth", options_.send_queue_depth, granted_.max_send_wr);
    log_if_lowered("max_sge", options_.max_sge, granted_.max_send_sge);
  }
  if (request_.tag != 0 && (request_.initiates || request_.serves) && *options_.notifications)
    log_if_lowered("notification_depth", options_.notification_depth, granted_.max_recv_wr);
  log_if_lowered("inline_bytes", options_.inline_bytes, granted_.max_inline_data);
  set_gid(state_.gids.front());
  return {};
}

void QueuePair::log_if_lowered(std::string_view name, const Options::Number& asked,
                               std::uint32_t got) const {
  if (got >= *asked || !device_.should_log_once(name)) return;
  device_.backend().log(
      asked.given() ? LogLevel::warning : LogLevel::info,
      fmt::format("{}: {} is lowered from {} to {}, which is what a queue pair is granted",
                  device_.name(), name, *asked, got));
}

void QueuePair::set_gid(const Gid& gid) {
  address_.gid = gid.subnet.address;
  address_.gid_type = static_cast<std::uint8_t>(gid.type);
  gid_index_ = gid.index;
}

Status QueuePair::select_gid(std::span<const Gid> peer) {
  const auto gids = best_pair(state_.gids, peer);
  if (!gids) {
    return fail(
        ErrorCode::unsupported,
        "{} has no GID of the peer's kind (it has {}); give both ports one link layer, RoCE "
        "version and IP version",
        port_.name, to_string(state_.gids));
  }
  set_gid(*gids->ours);
  gid_selected_ = true;
  return {};
}

// A refusal does not say which number was too high, so the inline size steps down at each depth.
Status QueuePair::create_queues() {
  const Device::QpLimits known = device_.qp_limits();
  const std::uint32_t deepest =
      std::min(known.depth, std::max(request_.send_depth, request_.receive_depth));
  Status first_refusal;
  for (std::uint32_t depth = deepest; depth == deepest || depth >= 2; depth /= 2) {
    std::optional<std::uint32_t> tried;
    for (const std::uint32_t most : {known.inline_bytes, small_inline_bytes, 0U}) {
      const std::uint32_t inline_bytes = std::min(most, known.inline_bytes);
      if (std::exchange(tried, inline_bytes) == inline_bytes) continue;
      const Status made = try_create(depth, inline_bytes);
      if (!made) {
        if (first_refusal) first_refusal = fail(made.error());
        continue;
      }
      // Running out of memory says nothing about the device's limits.
      if (!first_refusal && first_refusal.error().code != ErrorCode::exhausted)
        device_.lower_qp_limits({depth < deepest ? depth : known.depth, inline_bytes});
      return {};
    }
  }
  return first_refusal;
}

Status QueuePair::try_create(std::uint32_t depth, std::uint32_t inline_bytes) {
  const ibv_device_attr& limits = device_.attributes();
  const std::uint64_t asked_entries = *options_.completion_queue_depth;
  // After an error even unsignalled requests complete, and an overrun would kill the queue.
  const std::uint32_t entries =
      std::max(2U, at_most(asked_entries == 0 ? ~0U : asked_entries, limits.max_cqe));
  ibv_qp_cap wanted{};
  wanted.max_recv_wr = std::min({request_.receive_depth, depth, entries / 2});
  wanted.max_send_wr = std::min({request_.send_depth, depth, entries - wanted.max_recv_wr});
  wanted.max_send_sge = at_most(request_.initiates ? *options_.max_sge : 1, limits.max_sge);
  wanted.max_recv_sge = 1;
  wanted.max_inline_data = inline_bytes;

  const int vectors = std::max(device_.context()->num_comp_vectors, 1);
  OwnedQueues queues(new Queues, {device_.destroy_queue()});
  queues->cq =
      verbs_.create_cq(device_.context(), static_cast<int>(wanted.max_send_wr + wanted.max_recv_wr),
                       std::bit_cast<void*>(request_.tag), request_.channel,
                       static_cast<int>(request_.tag % static_cast<unsigned>(vectors)));
  if (queues->cq == nullptr) return fail(pinning_error("ibv_create_cq", errno));
  ibv_qp_init_attr attributes{};
  attributes.qp_context = std::bit_cast<void*>(request_.tag);
  attributes.send_cq = attributes.recv_cq = queues->cq;
  attributes.cap = wanted;
  attributes.qp_type = IBV_QPT_RC;
  // With 1, mlx5 would copy small READs into place with the CPU, which cannot reach GPU memory.
  attributes.sq_sig_all = 0;
  queues->qp = verbs_.create_qp(device_.pd(), &attributes);
  if (queues->qp == nullptr)
    return fail(errno == EOPNOTSUPP ? no_rc_error() : pinning_error("ibv_create_qp", errno));

  const ibv_qp_cap& got = attributes.cap;
  granted_ = {std::min(wanted.max_send_wr, got.max_send_wr),
              std::min(wanted.max_recv_wr, got.max_recv_wr),
              std::min(wanted.max_send_sge, got.max_send_sge), 1,
              std::min(wanted.max_inline_data, got.max_inline_data)};
  queues_ = std::move(queues);
  return {};
}

Status QueuePair::to_init() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.pkey_index = static_cast<std::uint16_t>(*options_.pkey_index);
  attributes.port_num = port_.number;
  const auto move_with = [&](unsigned rights) {
    attributes.qp_access_flags = rights;
    return verbs_.modify_qp(queues_->qp, &attributes,
                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  };
  unsigned rights = request_.carries_rings ? IBV_ACCESS_REMOTE_WRITE : 0;
  if (request_.serves) rights = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  // Only the MRs of regions that ask for it have this right too. Some devices refuse it in both.
  const bool with_atomics = request_.serves && device_.has_atomics();
  int code = move_with(with_atomics ? rights | IBV_ACCESS_REMOTE_ATOMIC : rights);
  if (with_atomics && (std::abs(code) == EINVAL || std::abs(code) == EOPNOTSUPP))
    code = move_with(rights);
  return check_call("moving a queue pair to INIT", code);
}

void QueuePair::query_ece() {
  ibv_ece ece{};
  if (verbs_.query_ece(queues_->qp, &ece) != 0 || ece.options == 0) ece = {};
  address_.ece_vendor = ece.vendor_id;
  address_.ece_options = ece.options;
}

Status QueuePair::negotiate_ece(const QpAddress& peer, bool is_target) {
  const bool is_shared = address_.ece_vendor != 0 && peer.ece_vendor == address_.ece_vendor;
  ibv_ece ece{peer.ece_vendor, peer.ece_options, 0};
  const int code = is_shared ? verbs_.set_ece(queues_->qp, &ece) : EOPNOTSUPP;
  if (code == 0) return {};
  address_.ece_vendor = address_.ece_options = 0;
  // The target's queue pair runs with these options by now, so the initiator cannot do without.
  if (is_target || !is_shared) return {};
  return fail(ErrorCode::device, "{}; set the option ece to false",
              call_error("ibv_set_ece", code).message);
}

Status QueuePair::connect(const QpAddress& peer) {
  const bool is_target = !gid_selected_;
  if (is_target) {
    const Gid theirs{{peer.gid}, static_cast<ibv_gid_type>(peer.gid_type)};
    RAILIO_TRY(select_gid({&theirs, 1}));
    address_.flow_label = peer.flow_label;
  }
  address_.mtu = std::min(address_.mtu, peer.mtu);
  RAILIO_TRY(negotiate_ece(peer, is_target));
  RAILIO_TRY(to_ready_to_receive(peer));
  RAILIO_TRY(to_ready_to_send(peer));
  // The device has settled by now which of the options it keeps.
  if (address_.ece_vendor != 0) query_ece();
  return {};
}

ibv_ah_attr QueuePair::route_to(const QpAddress& peer) const {
  ibv_ah_attr route{};
  route.port_num = port_.number;
  const detail::NetworkClass own = detail::network_class(options_, request_.priority);
  route.sl = static_cast<std::uint8_t>(own.service_level.value_or(*options_.service_level));
  if (!state_.is_roce()) route.dlid = peer.lid;
  const bool same_subnet = std::equal(peer.gid.begin(), peer.gid.begin() + 8, address_.gid.begin());
  if (state_.is_roce() || address_.needs_grh != 0 || peer.needs_grh != 0 || !same_subnet) {
    route.is_global = 1;
    std::ranges::copy(peer.gid, std::begin(route.grh.dgid.raw));
    route.grh.sgid_index = gid_index_;
    route.grh.flow_label = address_.flow_label;
    route.grh.hop_limit = static_cast<std::uint8_t>(*options_.hop_limit);
    route.grh.traffic_class =
        static_cast<std::uint8_t>(own.traffic_class.value_or(port_.traffic_class));
  }
  return route;
}

Status QueuePair::to_ready_to_receive(const QpAddress& peer) {
  std::uint32_t reads = 0;
  if (request_.serves) {
    reads = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        {peer.read_depth, *options_.read_depth, device_.qp_limits().reads}));
  }
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = static_cast<ibv_mtu>(address_.mtu);
  attributes.dest_qp_num = peer.qpn;
  attributes.rq_psn = peer.psn;
  attributes.min_rnr_timer = rnr_timer;
  attributes.ah_attr = route_to(peer);
  for (;; reads /= 2) {
    attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(reads);
    const int code =
        verbs_.modify_qp(queues_->qp, &attributes,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (code == 0) break;
    if (std::abs(code) == EINVAL && reads > 1) continue;
    const Error error = call_error("moving a queue pair to RTR", code);
    return fail(error.code, "{}; check that {} has a route to the peer's port, and the option gid",
                error.message, port_.name);
  }
  if (request_.serves) address_.read_depth = static_cast<std::uint16_t>(reads);
  return {};
}

Status QueuePair::to_ready_to_send(const QpAddress& peer) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTS;
  attributes.sq_psn = address_.psn;
  attributes.timeout = static_cast<std::uint8_t>(*options_.qp_timeout);
  attributes.retry_cnt = static_cast<std::uint8_t>(*options_.qp_retries);
  attributes.rnr_retry = rnr_retries;
  if (request_.initiates) reads_ = std::min(address_.read_depth, peer.read_depth);
  if (request_.initiates && request_.tag != 0)
    log_if_lowered("read_depth", options_.read_depth, reads_);
  attributes.max_rd_atomic = static_cast<std::uint8_t>(reads_);
  const int code =
      verbs_.modify_qp(queues_->qp, &attributes,
                       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                           IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  return check_call("moving a queue pair to RTS", code);
}

// The engine treats a lane's destruction as a fence, so this retries until the queue pair is in the
// error state, is destroyed, or has lost its device.
void QueuePair::stop() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  for (bool first = true;; first = false) {
    const int code = verbs_.modify_qp(queues_->qp, &attributes, IBV_QP_STATE);
    if (code == 0 || queues_->qp->state < IBV_QPS_RTR || device_.is_removed()) return;
    if (verbs_.destroy_qp(queues_->qp) == 0) {
      queues_->qp = nullptr;
      return;
    }
    if (first) {
      device_.backend().log(
          LogLevel::error,
          fmt::format("{}: {}, and it cannot be destroyed either; its transfers wait until it can",
                      port_.name, call_error("stopping a queue pair", code).message));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(first ? 0 : 10));
  }
}

QueuePair::~QueuePair() {
  if (!queues_) return;
  // Only lanes have tags, and only their queue-pair numbers reach peers.
  if (request_.tag != 0 && address_.qpn != 0) device_.quarantine().retire(address_.qpn);
  stop();
  if (queues_->qp == nullptr) return;
  // Devices differ in which flush completions they generate, so this waits for none.
  std::array<ibv_wc, 64> flushed;
  for (int left = queues_->cq->cqe; left > 0;) {
    const int count = poll(flushed);
    left = count > 0 ? left - count : 0;
  }
}

}  // namespace railio::rdma
