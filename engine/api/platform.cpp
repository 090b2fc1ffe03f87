#include "engine/api/platform.h"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "backends/builtin.h"
#include "engine/base/mutex.h"
#include "engine/runtime/threads.h"
#include "topology/machine.h"
#include "topology/numa.h"

namespace railio::detail {
namespace {

class SystemClock final : public Clock {
 public:
  TimePoint now() override { return std::chrono::steady_clock::now(); }

  void sleep(int fd, TimePoint until) override {
    const TimePoint start = now();
    if (until <= start) return;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(until - start);
    const timespec span{seconds.count(), std::chrono::nanoseconds(until - start - seconds).count()};
    pollfd watched{fd, POLLIN, 0};
    ppoll(&watched, 1, until == never ? nullptr : &span, nullptr);
  }

  // On a crowded machine, the thread that we are waiting for may need this core.
  void pause() override { sched_yield(); }
};

/// A forked child gets its own, since its parent's may be locked, or half changed.
std::shared_ptr<InProcessRegistry> registry_of_process() {
  static InProcessRegistry* current = nullptr;
  static pid_t owner = 0;
  const std::lock_guard lock(process_mutex<InProcessRegistry>());
  if (owner != getpid()) {
    current = new InProcessRegistry;
    owner = getpid();
  }
  // Never destroyed, since engines may outlast main().
  return {std::shared_ptr<void>(), current};
}

}  // namespace

Result<Platform> system_platform() {
  RAILIO_TRY_GET(helpers, make_helper_threads());
  Platform platform;
  platform.clock = std::make_shared<SystemClock>();
  platform.executor = std::move(helpers);
  platform.network = control::socket_network();
  platform.random = control::system_random();
  if (!platform.random) return fail(ErrorCode::device, "the kernel gives no random numbers");
  platform.machine = [] { return copy_of(topology::this_machine()); };
  platform.nodes_of_pages = topology::nodes_of_pages;
  platform.in_process = registry_of_process();
  platform.backends = builtin_backends();
  platform.gpu_runtimes = loaded_gpu_runtimes();
  platform.load_tracer = load_tracer;
  platform.disk_queue = make_uring_queue;
  return platform;
}

}  // namespace railio::detail
