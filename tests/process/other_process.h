#pragma once

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "tests/support/bed.h"

namespace railio::test {

/// A child that hangs is ended, and so fails its test.
inline pid_t fork_for_a_while() {
  const pid_t child = fork();
  if (child == 0) alarm(120);
  return child;
}

/// A run of railio-test-peer, on the target's NICs.
class OtherProcess {
 public:
  OtherProcess(const Bed& bed, std::vector<std::string> words) {
    const char* nics =
        std::getenv("RAILIO_TESTS_TARGET_NICS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    const auto program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("railio-test-peer");
    words.insert(words.begin(),
                 {program, bed.backend(), nics != nullptr && bed.backend() == "rdma" ? nics : "",
                  setting().packing ? "true" : "auto",
                  setting().on_gpu      ? setting().gpu
                  : setting().allocated ? "allocated"
                                        : "host"});
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    link_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const int error =
        posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    REQUIRE(error == 0);
  }
  OtherProcess(const OtherProcess&) = delete;
  OtherProcess& operator=(const OtherProcess&) = delete;
  ~OtherProcess() {
    kill();
    close(link_);
  }

  /// Its output up to the next blank or line end.
  std::string word() const {
    std::string text;
    for (char next = 0; read(link_, &next, 1) == 1 && next != '\n' && next != ' ';) text += next;
    return text;
  }

  Bytes descriptor() const {
    const std::string hex = word();
    Bytes bytes;
    for (std::size_t at = 0; at < hex.size(); at += 2) {
      bytes.push_back(static_cast<std::byte>(std::stoi(hex.substr(at, 2), nullptr, 16)));
    }
    return bytes;
  }

  void freeze() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void thaw() const { ::kill(pid_, SIGCONT); }
  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, -1), nullptr, 0);
  }

 private:
  pid_t pid_ = -1;
  int link_ = -1;
};

}  // namespace railio::test
