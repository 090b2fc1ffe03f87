#include "backends/shm/rendezvous.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <utility>

#include "engine/base/errors.h"
#include "engine/base/folders.h"

namespace railio::shm {
namespace {

using control::UniqueFd;
using detail::fail;

constexpr std::string_view name_prefix = ".railio-";
/// Anybody may knock, and the guest must still find room.
constexpr int most_callers = 64;

/// In the abstract namespace if the folder is empty.
std::string path_of(const std::string& folder, const Invitation& invitation) {
  return fmt::format("{}{}{}{:016x}{:016x}", folder, folder.empty() ? '\0' : '/', name_prefix,
                     invitation.name[0], invitation.name[1]);
}

/// `call` is bind or connect. The path fits.
bool at_path(int (*call)(int, const sockaddr*, socklen_t), const UniqueFd& socket,
             const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  std::ranges::copy(path, std::begin(address.sun_path));
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

Result<UniqueFd> make_socket() {
  UniqueFd made([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (made) return made;
  return fail(errno == EMFILE || errno == ENFILE ? ErrorCode::exhausted : ErrorCode::not_found,
              "cannot make a Unix socket: {}", std::system_category().message(errno));
}

bool is_own_user(const UniqueFd& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

Result<UniqueFd> reach(const Invitation& invitation, std::span<const std::string> folders) {
  const char* obstacle =
      "the two engines share neither a network namespace nor a folder of shm_dirs";
  for (std::size_t i = 0; i <= folders.size(); ++i) {
    auto socket = make_socket();
    RAILIO_TRY(socket);
    const std::string path = path_of(i == 0 ? "" : folders[i - 1], invitation);
    const bool reached = at_path(connect, *socket, path);
    if (reached && is_own_user(*socket)) return socket;
    if (reached || errno == EACCES) obstacle = "the two engines run as different users";
  }
  return fail(Error{ErrorCode::not_found, obstacle});
}

constexpr std::size_t most_descriptors = 64;

/// A few bytes, with descriptors.
struct Parcel {
  /// There is room for exactly `count`, so that the kernel closes any others.
  Parcel(std::span<std::byte> bytes, std::size_t count) : part{bytes.data(), bytes.size()} {
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(count * sizeof(int));
  }
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  msghdr message{};
};

bool send_parcel(const UniqueFd& socket, std::span<std::byte> bytes,
                 std::span<const int> descriptors) {
  if (descriptors.empty() || descriptors.size() > most_descriptors) return false;
  Parcel parcel(bytes, descriptors.size());
  cmsghdr* const header = CMSG_FIRSTHDR(&parcel.message);
  header->cmsg_len = parcel.message.msg_controllen;
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  return std::cmp_equal(sendmsg(socket.get(), &parcel.message, MSG_NOSIGNAL), bytes.size());
}

std::vector<int> take_parcel(const UniqueFd& socket, std::span<std::byte> bytes, std::size_t most) {
  Parcel parcel(bytes, most);
  if (recvmsg(socket.get(), &parcel.message, MSG_CMSG_CLOEXEC) <= 0) return {};
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS || header->cmsg_len <= CMSG_LEN(0)) {
    return {};
  }
  std::vector<int> descriptors((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(descriptors.data(), CMSG_DATA(header), descriptors.size() * sizeof(int));
  return descriptors;
}

/// The guest's first message is the password, with the memory.
bool greet(const UniqueFd& socket, Invitation invitation, const UniqueFd& memory) {
  return send_parcel(socket, std::as_writable_bytes(std::span(invitation.password)),
                     std::array{memory.get()});
}

/// Empty unless it is the guest's.
UniqueFd take_greeting(const UniqueFd& socket, const Invitation& invitation) {
  std::array<std::uint64_t, 2> password{};
  UniqueFd memory([&] {
    const auto taken = take_parcel(socket, std::as_writable_bytes(std::span(password)), 1);
    return taken.empty() ? -1 : taken.front();
  });
  return password == invitation.password ? std::move(memory) : UniqueFd();
}

}  // namespace

Bytes Invitation::encode() const {
  const ByteView bytes = std::as_bytes(std::span(this, 1));
  return {bytes.begin(), bytes.end()};
}

Result<Invitation> Invitation::decode(ByteView bytes) {
  Invitation invitation;
  // A later version may be longer.
  if (bytes.size() < sizeof invitation) {
    return fail(ErrorCode::invalid_argument, "the peer's address is malformed");
  }
  std::memcpy(&invitation, bytes.data(), sizeof invitation);
  return invitation;
}

Result<Host> Host::open(const Invitation& invitation, std::span<const std::string> folders) {
  Host host(invitation);
  for (std::size_t i = 0; i <= folders.size(); ++i) {
    auto listener = make_socket();
    RAILIO_TRY(listener);
    const std::string path = path_of(i == 0 ? "" : folders[i - 1], invitation);
    // The file takes its mode from the socket, so it is never open to others.
    fchmod(listener->get(), S_IRUSR | S_IWUSR);
    if (!at_path(bind, *listener, path)) continue;
    if (i > 0) host.files_.push_back(path);
    if (listen(listener->get(), most_callers) == 0) host.listeners_.push_back(std::move(*listener));
  }
  return host;
}

Host::~Host() {
  for (const std::string& file : files_) unlink(file.c_str());
}

Result<Meeting> Host::welcome() {
  for (const UniqueFd& listener : listeners_) {
    for (int i = 0; i <= most_callers; ++i) {
      UniqueFd socket(
          [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      if (!socket) break;
      if (!is_own_user(socket)) continue;
      if (UniqueFd memory = take_greeting(socket, invitation_)) {
        return Meeting{std::move(socket), std::move(memory)};
      }
    }
  }
  return fail(ErrorCode::device,
              "the peer's memory did not come; check this process's limit on open files");
}

Result<Meeting> visit(const Invitation& invitation, std::span<const std::string> folders,
                      UniqueFd memory) {
  Result<UniqueFd> socket = reach(invitation, folders);
  // In case the host is killed before it can.
  for (const std::string& folder : folders) unlink(path_of(folder, invitation).c_str());
  RAILIO_TRY(socket);
  if (!greet(*socket, invitation, memory))
    return fail(ErrorCode::device, "the peer did not take the memory");
  return Meeting{std::move(*socket), std::move(memory)};
}

Status send_descriptors(const UniqueFd& socket, std::span<const int> descriptors) {
  if (std::byte nothing{}; send_parcel(socket, {&nothing, 1}, descriptors)) return {};
  return fail(ErrorCode::exhausted,
              "cannot pass descriptors; check this process's limit on open files");
}

std::vector<int> take_descriptors(const UniqueFd& socket) {
  std::byte nothing{};
  return take_parcel(socket, {&nothing, 1}, most_descriptors);
}

Status check_folder(const std::string& folder) {
  const std::size_t spare = sizeof sockaddr_un::sun_path - path_of("/", {}).size();
  if (folder.starts_with('/') && folder.size() <= spare) return {};
  return fail(ErrorCode::invalid_argument,
              "option shm_dirs: '{}' is not an absolute path of at most {} bytes", folder, spare);
}

void sweep(const std::string& folder) {
  // One that is younger may be bound, and about to listen.
  constexpr std::time_t least_age = 2;
  const std::size_t path_bytes = path_of(folder, {}).size();
  for (const std::string& name : detail::names_in_folder(folder.c_str())) {
    const std::string path = fmt::format("{}/{}", folder, name);
    struct stat file {};
    if (!name.starts_with(name_prefix) || path.size() != path_bytes ||
        lstat(path.c_str(), &file) != 0 || !S_ISSOCK(file.st_mode) || file.st_uid != geteuid() ||
        std::time(nullptr) - file.st_mtime < least_age) {
      continue;
    }
    const auto socket = make_socket();
    if (socket && !at_path(connect, *socket, path) && errno == ECONNREFUSED) unlink(path.c_str());
  }
}

}  // namespace railio::shm
