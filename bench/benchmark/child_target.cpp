#include "benchmark/child_target.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "command/common/errors.h"

namespace railio::bench {

ChildTarget::ChildTarget(const std::vector<std::string>& settings) {
  std::vector<std::string> words = {"railio", "bench", "--listen", "--until-input-ends"};
  for (const std::string& setting : settings) {
    // That option has only a flag of its own, which may be given once.
    const bool advertises = setting.starts_with("advertise=");
    if (advertises)
      std::erase_if(words, [](const auto& word) { return word.starts_with("--advertise="); });
    words.push_back((advertises ? "--" : "--option=") + setting);
  }
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Failure("cannot make a socket for the target");
  }
  link_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  if (posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) != 0)
    pid_ = -1;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  char next = 0;
  while (read(link_, &next, 1) == 1 && next != '\n') endpoint_ += next;
  if (next != '\n') {
    const int status = stop();
    if (WIFEXITED(status) && WEXITSTATUS(status) == usage_error)
      throw UsageError("the target did not start");
    throw Failure("the target did not start");
  }
}

int ChildTarget::stop() {
  close(link_);
  int status = 0;
  if (pid_ > 0) waitpid(pid_, &status, 0);
  return status;
}

}  // namespace railio::bench
