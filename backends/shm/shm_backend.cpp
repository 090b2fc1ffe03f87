#include "backends/shm/shm_backend.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "backends/shm/rendezvous.h"
#include "engine/base/bytes.h"
#include "engine/base/errors.h"

namespace railio::shm {
namespace {

using detail::fail;
using detail::UniqueFd;

/// With these, the peer cannot take pages away from under a mapping.
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

tl::unexpected<Error> memory_error(std::size_t size) {
  return fail(errno == ENOSYS || errno == EPERM ? ErrorCode::not_found : ErrorCode::exhausted,
              "cannot allocate {} bytes of shared memory: {}", size, detail::errno_text(errno));
}

/// A memfd has no name, so the last process to close it frees it.
Result<UniqueFd> make_memory(std::size_t size) {
  UniqueFd memory([] { return memfd_create("railio", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!memory || fchmod(memory.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, seals) != 0) {
    return memory_error(size);
  }
  return memory;
}

Result<std::shared_ptr<std::byte>> map_memory(const UniqueFd& memory, std::size_t size) {
  struct stat file {};
  struct statfs system {};
  const int found = fcntl(memory.get(), F_GET_SEALS);
  // Huge pages could run out at a later fault, which is a signal and not an error.
  if (found < 0 || (found & seals) != seals || fstat(memory.get(), &file) != 0 ||
      std::cmp_not_equal(file.st_size, size) || fstatfs(memory.get(), &system) != 0 ||
      system.f_type == HUGETLBFS_MAGIC) {
    return fail(
        ErrorCode::invalid_argument,
        "the peer's memory is not sealed at {} bytes of ordinary pages (seals {:#x}, size {})",
        size, found, file.st_size);
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) return memory_error(size);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(start),
                                    [size](std::byte* own) { munmap(own, size); });
}

/// The initiator listens, and the target connects and sends the memory. The socket then carries
/// wake-ups.
class ShmLane final : public SharedLane {
 public:
  ShmLane(std::size_t size, Meeting meeting) : size_(size), meeting_(meeting) {}

  Status listen(const ShmAddress& address) {
    detail::append_bytes(address_, address);
    return Acceptor::open(address, meeting_).map([this](Acceptor acceptor) {
      acceptor_.emplace(std::move(acceptor));
    });
  }

  Bytes address() const override { return address_; }

  Status connect(ByteView peer_address) override {
    Result<Connection> connection = acceptor_ ? acceptor_->accept() : connect_to(peer_address);
    acceptor_.reset();
    RAILIO_TRY(connection);
    socket_ = std::make_shared<UniqueFd>(std::move(connection->socket));
    return map_memory(connection->memory, size_).map([this](auto mapped) {
      memory_ = std::move(mapped);
    });
  }

  int fd() const override { return socket_->get(); }
  std::shared_ptr<std::byte> memory() const override { return memory_; }

  // A full socket loses nothing, since the peer has wake-ups pending.
  std::function<void()> bell() const override {
    return [weak = std::weak_ptr(socket_)] {
      if (const auto socket = weak.lock()) send(socket->get(), "", 1, MSG_NOSIGNAL);
    };
  }

  Result<bool> take_rings() override {
    std::array<char, 4096> wakeups;
    const ssize_t count = recv(socket_->get(), wakeups.data(), wakeups.size(), 0);
    if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR))) return count > 0;
    return fail(ErrorCode::device, "the other end has closed the shared memory");
  }

  Status send_descriptors(std::span<const int> descriptors) override {
    return shm::send_descriptors(*socket_, descriptors);
  }
  std::vector<int> take_descriptors() override { return shm::take_descriptors(*socket_); }

 private:
  Result<Connection> connect_to(ByteView peer_address) const {
    ShmAddress address;
    // Later versions only append fields.
    if (peer_address.size() < sizeof address) {
      return fail(ErrorCode::invalid_argument, "the peer's address has {} bytes, and needs {}",
                  peer_address.size(), sizeof address);
    }
    std::memcpy(&address, peer_address.data(), sizeof address);
    return make_memory(size_).and_then(
        [&](UniqueFd memory) { return shm::connect(address, meeting_, std::move(memory)); });
  }

  const std::size_t size_;
  const Meeting meeting_;
  Bytes address_;
  std::optional<Acceptor> acceptor_;
  std::shared_ptr<UniqueFd> socket_;
  std::shared_ptr<std::byte> memory_;
};

/// The kernel's boot and this network namespace, or empty. Where both ends agree on it, the
/// abstract namespace is shared, and no socket files are needed.
Bytes describe_namespace() {
  std::string boot;
  struct stat network {};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return {};
  }
  const std::string text = fmt::format("{} {}", boot, network.st_ino);
  return {as_bytes(text).begin(), as_bytes(text).end()};
}

class ShmBackend final : public Backend {
 public:
  ShmBackend(const BackendContext& context, std::vector<uid_t> users)
      : context_(context), users_(std::move(users)) {}

  Path path() const override { return Path::packed; }
  bool shares_memory() const override { return true; }
  std::vector<RailInfo> rails() const override { return {{"shm"}}; }
  Bytes describe() const override { return namespace_; }

  Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override {
    // Workers that an engine starts by default are for its NICs.
    return std::vector{RailPair{.lanes = context_.options.workers.given() ? context_.workers : 1}};
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    std::span<const std::string> folders = *context_.options.shm_dirs;
    if (!namespace_.empty() && spec.peer_description == namespace_) folders = {};
    auto lane = std::make_unique<ShmLane>(spec.shared_bytes, Meeting{folders, users_});
    if (!spec.initiator) return lane;
    const auto& random = context_.random;
    RAILIO_TRY(lane->listen({.name = {random(), random()}, .password = {random(), random()}}));
    return lane;
  }

 private:
  const BackendContext& context_;
  const std::vector<uid_t> users_;
  const Bytes namespace_ = describe_namespace();
};

}  // namespace

BackendFactory backend_factory() {
  return {"shm", [](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
            for (const std::string& folder : *context.options.shm_dirs) {
              RAILIO_TRY(check_folder(folder));
              remove_stale_sockets(folder);
            }
            RAILIO_TRY_GET(users, find_users(*context.options.shm_users));
            return std::make_unique<ShmBackend>(context, std::move(users));
          }};
}

}  // namespace railio::shm
