#include "backends/shm/rendezvous.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <ctime>
#include <utility>

#include "engine/base/errors.h"
#include "engine/base/folders.h"

namespace railio::shm {
namespace {

using detail::fail;
using detail::UniqueFd;

constexpr std::string_view name_prefix = ".railio-";
/// Any process may connect, and the peer must still find room in the queue.
constexpr int listen_backlog = 64;

/// An empty `folder` gives a path in the abstract namespace.
std::string path_of(const std::string& folder, const ShmAddress& address) {
  return fmt::format("{}{}{}{:016x}{:016x}", folder, folder.empty() ? '\0' : '/', name_prefix,
                     address.name[0], address.name[1]);
}

/// `call` is bind or connect. check_folder() has made sure that the path fits.
bool at_path(int (*call)(int, const sockaddr*, socklen_t), const UniqueFd& socket,
             const std::string& path) {
  sockaddr_un name{AF_UNIX, {}};
  std::ranges::copy(path, std::begin(name.sun_path));
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&name), length) == 0;
}

Result<UniqueFd> make_socket() {
  UniqueFd made([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (made) return made;
  return fail(errno == EMFILE || errno == ENFILE ? ErrorCode::exhausted : ErrorCode::not_found,
              "cannot make a Unix socket: {}", detail::errno_text(errno));
}

constexpr const char* other_user =
    "the two engines run as different users; to let them share memory, list each user in the "
    "other's option shm_users";

bool is_known_user(const UniqueFd& socket, std::span<const uid_t> others) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         (peer.uid == geteuid() || std::ranges::count(others, peer.uid) > 0);
}

Result<UniqueFd> connect_socket(const ShmAddress& address, Meeting meeting) {
  const char* reason = "the two engines share neither a network namespace nor a folder of shm_dirs";
  for (std::size_t i = 0; i <= meeting.folders.size(); ++i) {
    auto socket = make_socket();
    RAILIO_TRY(socket);
    const std::string path = path_of(i == 0 ? "" : meeting.folders[i - 1], address);
    const bool reached = at_path(::connect, *socket, path);
    if (reached && is_known_user(*socket, meeting.users)) return socket;
    if (reached || errno == EACCES) reason = other_user;
  }
  return fail(Error{ErrorCode::not_found, reason});
}

constexpr std::size_t max_descriptors = 64;

/// A msghdr with a few bytes and an SCM_RIGHTS payload.
struct FdMessage {
  /// There is room for exactly `count`, so that the kernel closes any others.
  FdMessage(std::span<std::byte> bytes, std::size_t count) : part{bytes.data(), bytes.size()} {
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(count * sizeof(int));
  }
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> control{};
  msghdr message{};
};

bool send_with_fds(const UniqueFd& socket, std::span<std::byte> bytes,
                   std::span<const int> descriptors) {
  if (descriptors.empty() || descriptors.size() > max_descriptors) return false;
  FdMessage fds(bytes, descriptors.size());
  cmsghdr* const header = CMSG_FIRSTHDR(&fds.message);
  header->cmsg_len = fds.message.msg_controllen;
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  return std::cmp_equal(sendmsg(socket.get(), &fds.message, MSG_NOSIGNAL), bytes.size());
}

std::vector<int> receive_with_fds(const UniqueFd& socket, std::span<std::byte> bytes,
                                  std::size_t most) {
  FdMessage fds(bytes, most);
  if (recvmsg(socket.get(), &fds.message, MSG_CMSG_CLOEXEC) <= 0) return {};
  const cmsghdr* header = CMSG_FIRSTHDR(&fds.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS || header->cmsg_len <= CMSG_LEN(0))
    return {};
  std::vector<int> descriptors((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(descriptors.data(), CMSG_DATA(header), descriptors.size() * sizeof(int));
  return descriptors;
}

}  // namespace

Result<Acceptor> Acceptor::open(const ShmAddress& address, Meeting meeting) {
  const auto [folders, users] = meeting;
  Acceptor acceptor(address, users);
  for (std::size_t i = 0; i <= folders.size(); ++i) {
    RAILIO_TRY_GET(listener, make_socket());
    const std::string path = path_of(i == 0 ? "" : folders[i - 1], address);
    // The file takes its mode from the socket, so it is never open to others by accident.
    fchmod(listener.get(), S_IRUSR | S_IWUSR);
    if (!at_path(bind, listener, path)) continue;
    if (i > 0) acceptor.files_.push_back(path);
    if (i > 0 && !users.empty()) fchmodat(AT_FDCWD, path.c_str(), DEFFILEMODE, AT_SYMLINK_NOFOLLOW);
    if (listen(listener.get(), listen_backlog) == 0)
      acceptor.listeners_.push_back(std::move(listener));
  }
  return acceptor;
}

Acceptor::~Acceptor() {
  for (const std::string& file : files_) unlink(file.c_str());
}

Result<Connection> Acceptor::accept() {
  bool has_refused = false;
  for (const UniqueFd& listener : listeners_) {
    for (int i = 0; i <= listen_backlog; ++i) {
      UniqueFd socket(
          [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      if (!socket) break;
      if (!is_known_user(socket, users_)) {
        has_refused = true;
        continue;
      }
      decltype(ShmAddress::password) password{};
      UniqueFd memory([&] {
        const auto taken = receive_with_fds(socket, std::as_writable_bytes(std::span(password)), 1);
        return taken.empty() ? -1 : taken.front();
      });
      if (memory && password == address_.password)
        return Connection{std::move(socket), std::move(memory)};
    }
  }
  if (has_refused) return fail(Error{ErrorCode::not_found, other_user});
  return fail(
      ErrorCode::device,
      "the peer's memory descriptor did not arrive; check this process's limit on open files");
}

Result<Connection> connect(const ShmAddress& address, Meeting meeting, UniqueFd memory) {
  Result<UniqueFd> socket = connect_socket(address, meeting);
  // The listening process may be killed before it removes them.
  for (const std::string& folder : meeting.folders) unlink(path_of(folder, address).c_str());
  RAILIO_TRY(socket);
  auto password = address.password;
  if (!send_with_fds(*socket, std::as_writable_bytes(std::span(password)),
                     std::array{memory.get()}))
    return fail(ErrorCode::device, "cannot send the memory descriptor to the peer");
  return Connection{std::move(*socket), std::move(memory)};
}

Status send_descriptors(const UniqueFd& socket, std::span<const int> descriptors) {
  if (std::byte nothing{}; send_with_fds(socket, {&nothing, 1}, descriptors)) return {};
  return fail(ErrorCode::exhausted,
              "cannot pass descriptors; check this process's limit on open files");
}

std::vector<int> take_descriptors(const UniqueFd& socket) {
  std::byte nothing{};
  return receive_with_fds(socket, {&nothing, 1}, max_descriptors);
}

Result<std::vector<uid_t>> find_users(std::span<const std::string> names) {
  std::vector<uid_t> users;
  for (const std::string& name : names) {
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 16 << 10> text;
    getpwnam_r(name.c_str(), &entry, text.data(), text.size(), &found);
    const char* const end = name.data() + name.size();
    if (found == nullptr &&
        std::from_chars(name.data(), end, entry.pw_uid) != std::from_chars_result{end, {}})
      return fail(ErrorCode::invalid_argument, "option shm_users: there is no user '{:.64}'", name);
    users.push_back(entry.pw_uid);
  }
  return users;
}

Status check_folder(const std::string& folder) {
  const std::size_t spare = sizeof sockaddr_un::sun_path - path_of("/", {}).size();
  if (folder.starts_with('/') && folder.size() <= spare) return {};
  return fail(ErrorCode::invalid_argument,
              "option shm_dirs: '{}' is not an absolute path of at most {} bytes", folder, spare);
}

void remove_stale_sockets(const std::string& folder) {
  // A newer socket may be bound and about to listen.
  constexpr std::time_t min_age = 2;
  const std::size_t path_bytes = path_of(folder, {}).size();
  for (const std::string& name : detail::names_in_folder(folder.c_str())) {
    const std::string path = fmt::format("{}/{}", folder, name);
    struct stat file {};
    if (!name.starts_with(name_prefix) || path.size() != path_bytes ||
        lstat(path.c_str(), &file) != 0 || !S_ISSOCK(file.st_mode) || file.st_uid != geteuid() ||
        std::time(nullptr) - file.st_mtime < min_age) {
      continue;
    }
    const auto socket = make_socket();
    if (socket && !at_path(::connect, *socket, path) && errno == ECONNREFUSED) unlink(path.c_str());
  }
}

}  // namespace railio::shm
