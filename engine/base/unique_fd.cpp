#include "engine/base/unique_fd.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

namespace railio::detail {
namespace {

struct Descriptors {
  std::mutex mutex;
  /// Indexed by descriptor. A std::set would free memory, which a forked child must not do.
  std::vector<bool> ours;

  static Descriptors& get() {
    // Never destroyed, since engines may outlast main().
    static Descriptors* const all = [] {
      auto* made = new Descriptors;
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, in_child);
      return made;
    }();
    return *all;
  }

  static void in_child() {
    Descriptors& all = get();
    for (std::size_t fd = 0; fd < all.ours.size(); ++fd) {
      if (all.ours[fd]) close(static_cast<int>(fd));
      all.ours[fd] = false;
    }
    ++forks;
    all.mutex.unlock();
  }
};

}  // namespace

std::atomic<unsigned> forks = 0;

CloseInChild::CloseInChild(const std::function<int()>& open) : generation_(fork_generation()) {
  Descriptors& all = Descriptors::get();
  const std::lock_guard lock(all.mutex);
  fd_ = open();
  if (fd_ < 0) return;
  const auto number = static_cast<std::size_t>(fd_);
  if (number >= all.ours.size()) all.ours.resize(2 * number + 1);
  all.ours[number] = true;
}

bool CloseInChild::release(bool close) {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || generation_ != fork_generation()) return false;
  Descriptors& all = Descriptors::get();
  const std::lock_guard lock(all.mutex);
  all.ours[static_cast<std::size_t>(fd)] = false;
  if (close) ::close(fd);
  return true;
}

FileFd::~FileFd() {
  if (const int fd = get(); held_.release(false)) ::close(fd);
}

}  // namespace railio::detail
