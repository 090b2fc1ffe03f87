#include "backends/rdma/device.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "backends/rdma/errors.h"

namespace railio::rdma {
namespace {

constexpr std::uint32_t ionic_vendor = 0x1dd8;

}  // namespace

Result<std::shared_ptr<Device>> Device::open(std::shared_ptr<Verbs> verbs, ibv_device& device,
                                             const BackendContext& backend) {
  if (device.transport_type == IBV_TRANSPORT_IWARP) {
    return fail(
        ErrorCode::unsupported,
        "it is iWARP, which connects only through rdma_cm; put the NIC in RoCE mode if it has one");
  }
  if (device.transport_type != IBV_TRANSPORT_IB) return fail(no_rc_error());
  std::shared_ptr<Device> self(new Device(std::move(verbs), device, backend));
  RAILIO_TRY(self->start(device));
  return self;
}

Status Device::start(ibv_device& device) {
  context_ = verbs_->open_device(&device);
  if (context_ == nullptr) return fail(call_error("ibv_open_device", errno));
  descriptors_.emplace_back([this] { return context_->cmd_fd; });
  const auto adopt_event_fd = [this](int fd) {
    descriptors_.emplace_back([fd] { return fd; });
    return check_call("fcntl", fcntl(fd, F_SETFL, O_NONBLOCK) != 0 ? errno : 0);
  };
  RAILIO_TRY(adopt_event_fd(context_->async_fd));
  RAILIO_TRY(check_call("ibv_query_device", verbs_->query_device(context_, &attributes_)));
  RAILIO_TRY(check_firmware());
  correct_limits();
  pd_ = {verbs_->alloc_pd(context_), {destroy_queue()}};
  if (!pd_) return fail(call_error("ibv_alloc_pd", errno));
  for (unsigned worker = 0; worker < backend_.workers; ++worker) {
    OwnedChannel channel(verbs_->create_comp_channel(context_), {destroy_queue()});
    if (!channel) return fail(call_error("ibv_create_comp_channel", errno));
    RAILIO_TRY(adopt_event_fd(channels_.emplace_back(std::move(channel))->fd));
  }
  lower_qp_limits({static_cast<std::uint32_t>(std::max(attributes_.max_qp_wr, 1)),
                   static_cast<std::uint32_t>(*options().inline_bytes),
                   static_cast<std::uint32_t>(std::max(attributes_.max_qp_rd_atom, 1))});
  return {};
}

void Device::correct_limits() {
  // MORI, the software most used on ionic, caps the advertised limits at these values.
  if (attributes_.vendor_id == ionic_vendor) {
    attributes_.max_sge = std::min(attributes_.max_sge, 2);
    attributes_.max_qp_wr = std::min(attributes_.max_qp_wr, 32767);
  }
  if (const auto fault = firmware_bug()) {
    backend_.log(LogLevel::warning, detail::about(name_, *fault).message);
    if (!options().read_depth.given())
      attributes_.max_qp_rd_atom = attributes_.max_qp_init_rd_atom = 1;
  }
}

// MORI's guide reports this bug in ionic's build 77. Build 196 is reported to have it, and 45 not.
std::optional<Error> Device::firmware_bug() const {
  constexpr std::string_view series = "1.117.5-a-";
  const std::string_view version = attributes_.fw_ver;
  if (attributes_.vendor_id != ionic_vendor || !version.starts_with(series)) return std::nullopt;
  unsigned build = 0;
  std::from_chars(version.begin() + series.size(), version.end(), build);
  if (build <= 45) return std::nullopt;
  return detail::make_error(ErrorCode::device,
                            "firmware {} can lose part of a READ that is sent again while others "
                            "are in flight, so read_depth defaults to 1; update the firmware",
                            version);
}

// With this build, MORI saw the loss at a depth of 1 too.
Status Device::check_firmware() const {
  if (!firmware_bug() || std::string_view(attributes_.fw_ver) != "1.117.5-a-77" ||
      (options().read_depth.given() && *options().read_depth == 1)) {
    return {};
  }
  return fail(ErrorCode::device,
              "firmware {} can lose part of a READ without an error; update the firmware, or "
              "accept the risk by setting read_depth to 1",
              attributes_.fw_ver);
}

Device::~Device() {
  if (context_ == nullptr) return;
  descriptors_.clear();
  kept_.clear();
  quarantine_->close();
  channels_.clear();
  pd_.reset();
  destroy_queue_->close();
  verbs_->close_device(context_);
}

std::shared_ptr<void> Device::keep(std::vector<OwnedMr> mrs) {
  const auto place = [&] {
    const detail::MutexLock lock(mutex_);
    return kept_.insert(kept_.end(), std::move(mrs));
  }();
  return {nullptr, [weak = weak_from_this(), place](void* /*none*/) {
            const std::shared_ptr<Device> self = weak.lock();
            if (!self) return;
            // Destroyed after the mutex is released.
            std::list<std::vector<OwnedMr>> ending;
            const detail::MutexLock lock(self->mutex_);
            ending.splice(ending.end(), self->kept_, place);
          }};
}

bool Device::is_removed() const {
  ibv_port_attr port{};
  const int code = removed_ ? ENODEV : std::abs(verbs_->query_port(context_, 1, &port));
  return code == ENODEV || code == EIO;
}

Device::QpLimits Device::qp_limits() const {
  const detail::MutexLock lock(mutex_);
  return qp_limits_;
}

void Device::lower_qp_limits(QpLimits qp_limits) {
  const detail::MutexLock lock(mutex_);
  qp_limits_ = {std::min(qp_limits_.depth, qp_limits.depth),
                std::min(qp_limits_.inline_bytes, qp_limits.inline_bytes),
                std::min(qp_limits_.reads, qp_limits.reads)};
}

bool Device::should_log_once(std::string_view subject) {
  const detail::MutexLock lock(mutex_);
  return logged_.emplace(subject).second;
}

}  // namespace railio::rdma
