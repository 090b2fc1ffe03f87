#include "backends/rdma/rail_list.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "backends/rdma/errors.h"

namespace railio::rdma {
namespace {

constexpr std::uint32_t changes_token = ~0U;

RailDescription description_of(std::vector<Gid> gids, const Options& options) {
  gids.resize(std::min(gids.size(), RailDescription::max_gids));
  return {gids.front().bond_members, std::move(gids), *options.rail_affinity};
}

/// On Soft-RoCE, a small request costs about as much as a full packet. Real NICs get 0, the
/// default.
double requests_per_second(const Device& device, const ibv_port_attr& port, double rate) {
  if (!device.is_soft_roce()) return 0;
  return rate / (128U << static_cast<unsigned>(port.active_mtu));
}

Status watch_fd(const detail::UniqueFd& poller, int fd, std::uint32_t token) {
  epoll_event event{EPOLLIN, {.u32 = token}};
  // The ports of one device share its descriptors.
  if (epoll_ctl(poller.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST) return {};
  return fail(call_error("epoll_ctl", errno));
}

void forget_fd(const detail::UniqueFd& poller, int fd) {
  epoll_ctl(poller.get(), EPOLL_CTL_DEL, fd, nullptr);
}

}  // namespace

Result<std::unique_ptr<RailList>> RailList::create(const BackendContext& backend) {
  std::unique_ptr<RailList> list(new RailList(backend));
  for (unsigned worker = 0; worker < backend.workers; ++worker) {
    if (!list->pollers_.emplace_back([] { return epoll_create1(EPOLL_CLOEXEC); }))
      return fail(call_error("epoll_create1", errno));
  }
  list->changed_ = detail::UniqueFd([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!list->changed_) return fail(call_error("eventfd", errno));
  RAILIO_TRY(watch_fd(list->pollers_.front(), list->changed_.get(), changes_token));
  return list;
}

Status RailList::add(UsablePort usable, bool is_starting) {
  auto [port, state] = std::move(usable);
  const std::shared_ptr<Device> device = port.device;
  const std::vector<KernelDevice> known = device->verbs().kernel_devices();
  const auto in_sysfs = std::ranges::find(known, device->name(), &KernelDevice::name);
  const double rate = port.bytes_per_second(state.gids.front());
  Entry entry{{port.name, in_sysfs != known.end() ? in_sysfs->pci : "", rate,
               requests_per_second(*device, state.attributes, rate)},
              description_of(std::move(state.gids), backend_.options),
              std::make_shared<Rail>(std::move(port))};
  const detail::MutexLock lock(mutex_);
  const auto id = static_cast<std::uint32_t>(entries_.size());
  if (id == limits::rails) {
    return fail(ErrorCode::unsupported,
                "an engine uses at most {} ports, and one counts again after each reset", id);
  }
  entries_.push_back(std::move(entry));
  if (!is_starting) report({id, std::nullopt});
  return watch(*device, id);
}

Status RailList::watch(const Device& device, std::uint32_t rail) {
  for (unsigned worker = 0; worker < pollers_.size(); ++worker)
    RAILIO_TRY(watch_fd(pollers_[worker], device.channel(worker)->fd, 2 * rail));
  return watch_fd(pollers_.front(), device.context()->async_fd, 2 * rail + 1);
}

void RailList::forget(const Device& device) {
  for (unsigned worker = 0; worker < pollers_.size(); ++worker)
    forget_fd(pollers_[worker], device.channel(worker)->fd);
  forget_fd(pollers_.front(), device.context()->async_fd);
}

void RailList::remove(Device& device) {
  device.mark_removed();
  forget(device);
  // Destroyed after the mutex is released.
  std::vector<std::shared_ptr<Rail>> ending;
  const detail::MutexLock lock(mutex_);
  for (std::uint32_t id = 0; id < entries_.size(); ++id) {
    Entry& entry = entries_[id];
    if (!entry.rail || entry.rail->port().device.get() != &device) continue;
    ending.push_back(std::move(entry.rail));
    entry.description = {};
    report({id, removed_error()});
    report({id, std::nullopt, true});
  }
}

void RailList::report(BackendNews::RailChange change) {
  changes_.push_back(std::move(change));
  eventfd_write(changed_.get(), 1);
}

std::vector<RailInfo> RailList::infos() const {
  const detail::MutexLock lock(mutex_);
  std::vector<RailInfo> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), &Entry::info);
  return all;
}

RailList::Entry RailList::at(std::size_t id) const {
  const detail::MutexLock lock(mutex_);
  return entries_[id];
}

std::vector<RailDescription> RailList::descriptions() const {
  const detail::MutexLock lock(mutex_);
  std::vector<RailDescription> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), &Entry::description);
  return all;
}

std::vector<std::shared_ptr<Rail>> RailList::rails() const {
  const detail::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Rail>> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), &Entry::rail);
  return all;
}

void RailList::refresh_descriptions() {
  const std::vector<std::shared_ptr<Rail>> all = rails();
  for (std::size_t id = 0; id < all.size(); ++id) {
    if (!all[id]) continue;
    auto gids = all[id]->port().gids();
    const detail::MutexLock lock(mutex_);
    if (gids && entries_[id].rail)
      entries_[id].description = description_of(std::move(*gids), backend_.options);
  }
}

std::uint64_t RailList::undestroyed() const {
  const detail::MutexLock lock(mutex_);
  std::set<const Device*> devices;
  std::uint64_t count = 0;
  for (const Entry& entry : entries_) {
    const Device* device = entry.rail ? entry.rail->port().device.get() : nullptr;
    if (device != nullptr && devices.insert(device).second)
      count += device->destroy_queue()->undestroyed();
  }
  return count;
}

void RailList::take_events(unsigned worker, BackendNews& news) {
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(pollers_[worker].get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    if (const std::uint32_t token = events[i].data.u32; token != changes_token) {
      take_device_events(worker, token, news);
      continue;
    }
    const detail::MutexLock lock(mutex_);
    eventfd_t ignored = 0;
    eventfd_read(changed_.get(), &ignored);
    std::ranges::move(std::exchange(changes_, {}), std::back_inserter(news.rails));
  }
}

void RailList::take_device_events(unsigned worker, std::uint32_t token, BackendNews& news) {
  const bool is_asynchronous = token % 2 == 1;
  std::shared_ptr<Device> device;
  RailsByPort ports;
  {
    const detail::MutexLock lock(mutex_);
    if (!entries_[token / 2].rail) return;
    device = entries_[token / 2].rail->port().device;
    for (std::uint32_t id = 0; is_asynchronous && id < entries_.size(); ++id) {
      const std::shared_ptr<Rail>& rail = entries_[id].rail;
      if (rail && rail->port().device == device) ports[rail->port().number] = id;
    }
  }
  ibv_comp_channel* const channel = device->channel(worker);
  const bool goes_on = is_asynchronous ? take_async_events(*device, ports, news)
                                       : take_completion_events(*device, channel, news);
  if (!goes_on)
    forget_fd(pollers_[worker], is_asynchronous ? device->context()->async_fd : channel->fd);
}

}  // namespace railio::rdma
