#include <fmt/core.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "engine/base/unique_fd.h"
#include "tests/sim/figures.h"
#include "tests/sim/world.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

/// This thread's, outside the kernel. Not every machine lets them be counted.
class InstructionCounter {
 public:
  InstructionCounter()
      : fd_([] {
          perf_event_attr event{};
          event.size = sizeof event;
          event.config = PERF_COUNT_HW_INSTRUCTIONS;
          event.disabled = event.exclude_kernel = event.exclude_hv = 1;
          return static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0));
        }) {}

  void run(bool on) const { ioctl(fd_.get(), on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE); }
  std::optional<double> total() const {
    std::uint64_t count = 0;
    if (read(fd_.get(), &count, sizeof count) != sizeof count) return std::nullopt;
    return count;
  }

 private:
  detail::UniqueFd fd_;
};

/// For `valgrind --tool=callgrind --toggle-collect`, where there are no counters.
template <class Work>
[[gnu::noinline]] void initiators_part(Work work) {
  work();
}

/// A llama70b request on the direct path, with no two pages that touch.
class Poster {
 public:
  static constexpr std::size_t regions = 160;

  explicit Poster(std::uint64_t page)
      : page_(page),
        pages_((2 << 20) / page),
        memory_(4 << 20),
        from_(add("from")),
        to_(add("to")),
        owned_(test::must(to_.register_memory(memory_))),
        session_(open()) {
    std::ranges::generate(pages_, [next = 0U]() mutable { return std::exchange(next, next + 2); });
    std::ranges::shuffle(pages_, std::mt19937_64(page));
    world_.run_for(Seconds(0.01));
    world_.fabric().drop_writes();
    world_.freeze(from_, true);
  }
  Poster(const Poster&) = delete;
  Poster& operator=(const Poster&) = delete;
  ~Poster() = default;

  double pieces() const { return static_cast<double>(regions * pages_.size()); }

  /// `meter` is called around the initiator's part, which is all but the fabric and the target.
  template <class Meter>
  void write(Meter meter) {
    const auto own = [&](auto work) {
      meter(true);
      initiators_part(work);
      meter(false);
    };
    const std::uint64_t before = world_.fabric().counts().requests;
    std::optional<Transfer> transfer;
    own([&] {
      // All its regions are the same memory.
      transfer = test::must(session_.write_pages({pages_, page_}, {pages_, page_}, page_, 1, {},
                                                 {.allow_overlap = true}));
    });
    while (!transfer->done()) {
      own([&] { from_.step(); });
      while (world_.fabric().step()) {
      }
      world_.turn(world_.now());
    }
    test::must(transfer->wait());
    if (world_.fabric().counts().requests - before < regions * pages_.size()) {
      throw std::runtime_error("some pieces were not posted");
    }
  }

 private:
  IOEngine add(const char* name) {
    return world_.add_engine(name, {profile("mlx5")}, {.backends = {"rdma"}});
  }
  Session open() const {
    const std::vector local(regions, test::must(from_.register_memory(memory_)));
    const std::vector remote(regions, test::must(from_.attach(owned_.descriptor())));
    return test::must(from_.session(local, remote));
  }

  std::uint64_t page_;
  std::vector<std::uint32_t> pages_;
  mutable Bytes memory_;
  World world_{1};
  IOEngine from_;
  IOEngine to_;
  Region owned_;
  Session session_;
};

}  // namespace

bool measure_posting() {
  using Clock = std::chrono::steady_clock;
  constexpr double target = 25e6;
  bool met = true;
  for (const std::uint64_t page : {4096, 256}) {
    Poster poster(page);
    // As many pieces of either size.
    std::vector<Seconds> times(15 * page / 256);
    for (Seconds& time : times) {
      poster.write([&, start = Clock::now()](bool starts) mutable {
        if (!starts) time += Clock::now() - start;
        start = Clock::now();
      });
    }
    std::ranges::sort(times);
    const double rate = poster.pieces() / times[times.size() / 2].count();
    const InstructionCounter counter;
    poster.write([&](bool starts) { counter.run(starts); });
    const std::optional<double> total = counter.total();
    fmt::print(
        "{:6} posting {} B pieces to a simulated NIC: {:.1f} M/s (target >= {:.0f}); instructions "
        "for each: {}\n",
        rate >= target ? "met" : "MISSED", page, rate / 1e6, target / 1e6,
        total ? fmt::format("{:.0f}", *total / poster.pieces()) : "no counter here");
    met &= rate >= target;
  }
  return met;
}

}  // namespace railio::sim
