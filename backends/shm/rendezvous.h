#pragma once

#include <sys/types.h>

#include <array>
#include <span>
#include <string>
#include <vector>

#include "engine/base/unique_fd.h"
#include "railio/error.h"

/// Two engines can share memory if one can connect to the other's Unix socket, in the abstract
/// namespace or in a folder that both see. The memory's descriptor then passes over that socket.
namespace railio::shm {

/// The initiator sends this to the target over the authenticated control link.
struct ShmAddress {
  std::uint64_t version = 1;
  /// Names the sockets, so other processes can see it.
  std::array<std::uint64_t, 2> name{};
  /// Authenticates the process that connects.
  std::array<std::uint64_t, 2> password{};
};

/// Where an engine may meet another, and whom.
struct Meeting {
  std::span<const std::string> folders;
  /// Besides its own.
  std::span<const uid_t> users{};
};

/// A socket between two processes, and the memory that they share.
struct Connection {
  detail::UniqueFd socket;
  detail::UniqueFd memory;
};

/// Listens for one connection. Its destructor removes its socket files.
class Acceptor {
 public:
  /// Skips folders that it cannot use.
  static Result<Acceptor> open(const ShmAddress& address, Meeting meeting);
  Acceptor(Acceptor&&) noexcept = default;
  ~Acceptor();

  /// Call it once the peer has reported that it has connected. Never waits.
  Result<Connection> accept();

 private:
  Acceptor(const ShmAddress& address, std::span<const uid_t> users)
      : address_(address), users_(users) {}

  ShmAddress address_;
  std::span<const uid_t> users_;
  std::vector<detail::UniqueFd> listeners_;
  std::vector<std::string> files_;
};

/// Sends `memory` to the Acceptor. The error is `not_found` if it is out of reach. Never waits.
Result<Connection> connect(const ShmAddress& address, Meeting meeting, detail::UniqueFd memory);

/// These pass up to 64 descriptors over a Connection's socket. Neither waits.
Status send_descriptors(const detail::UniqueFd& socket, std::span<const int> descriptors);
std::vector<int> take_descriptors(const detail::UniqueFd& socket);

/// The option `shm_users`, as numbers.
Result<std::vector<uid_t>> find_users(std::span<const std::string> names);
/// An error if a socket's path in this folder would be too long.
Status check_folder(const std::string& folder);
/// Removes the socket files of processes that were killed while they listened.
void remove_stale_sockets(const std::string& folder);

}  // namespace railio::shm
