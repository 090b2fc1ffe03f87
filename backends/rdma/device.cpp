#include "backends/rdma/device.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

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
  std::shared_ptr<Device> self(new Device);
  Verbs& v = *verbs;
  self->name_ = device.name;
  self->verbs_ = std::move(verbs);
  self->destroy_queue_ = std::make_shared<DeferredDestroyQueue>(v, self->name_, backend);
  self->quarantine_ = std::make_shared<Quarantine>(backend);
  self->context_ = v.open_device(&device);
  if (self->context_ == nullptr) return fail(call_error("ibv_open_device", errno));
  const auto close_in_children = [&](int fd) {
    self->descriptors_.emplace_back([fd] { return fd; });
  };
  close_in_children(self->context_->cmd_fd);
  close_in_children(self->context_->async_fd);
  if (fcntl(self->context_->async_fd, F_SETFL, O_NONBLOCK) != 0)
    return fail(call_error("fcntl", errno));
  if (const int code = v.query_device(self->context(), &self->attributes_); code != 0) {
    return fail(call_error("ibv_query_device", code));
  }
  self->correct_limits(backend);
  self->pd_ = {v.alloc_pd(self->context()), {self->destroy_queue()}};
  if (!self->pd_) return fail(call_error("ibv_alloc_pd", errno));
  for (unsigned worker = 0; worker < backend.workers; ++worker) {
    OwnedChannel channel(v.create_comp_channel(self->context()), {self->destroy_queue()});
    if (!channel) return fail(call_error("ibv_create_comp_channel", errno));
    if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) return fail(call_error("fcntl", errno));
    close_in_children(channel->fd);
    self->channels_.push_back(std::move(channel));
  }
  const detail::MutexLock lock(self->mutex_);
  self->qp_limits_ = {static_cast<std::uint32_t>(std::max(self->attributes_.max_qp_wr, 1)),
                      static_cast<std::uint32_t>(*backend.options.inline_bytes),
                      static_cast<std::uint32_t>(std::max(self->attributes_.max_qp_rd_atom, 1))};
  return self;
}

void Device::correct_limits(const BackendContext& backend) {
  // MORI, the software most used on ionic, caps the advertised limits at these values.
  if (attributes_.vendor_id == ionic_vendor) {
    attributes_.max_sge = std::min(attributes_.max_sge, 2);
    attributes_.max_qp_wr = std::min(attributes_.max_qp_wr, 32767);
  }
  if (const auto fault = firmware_bug()) {
    backend.log(LogLevel::warning, detail::about(name_, *fault).message);
    if (!backend.options.read_depth.given()) {
      attributes_.max_qp_rd_atom = attributes_.max_qp_init_rd_atom = 1;
    }
  }
}

// MORI's guide reports this firmware bug.
std::optional<Error> Device::firmware_bug() const {
  if (attributes_.vendor_id != ionic_vendor ||
      std::string_view(attributes_.fw_ver) != "1.117.5-a-77") {
    return std::nullopt;
  }
  return detail::make_error(ErrorCode::device,
                            "firmware {} can lose part of a READ that is sent again, so read_depth "
                            "defaults to 1, which makes that rare; update the firmware",
                            attributes_.fw_ver);
}

Device::~Device() {
  if (context_ == nullptr) return;
  descriptors_.clear();
  quarantine_->close();
  channels_.clear();
  pd_.reset();
  destroy_queue_->close();
  verbs_->close_device(context_);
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
