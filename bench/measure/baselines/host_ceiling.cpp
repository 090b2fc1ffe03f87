// What two threads move with no engine in the way: by default, 256 MiB of shuffled pages out of
// a 1 GiB pool. Prints GB/s as JSON, the median of five checked rounds, or the second of two. Over
// `tcp`, that is for pages packed through a buffer and for pages handed to the kernel as vectors,
// on one loopback socket. Over `ring`, one thread gathers into eight slots of 256 KiB, with
// ordinary stores and with ones that stream past the caches, and the other scatters out of them.
// With `one_copy`, each thread copies half of the pages straight across, in the same two ways.
//
//   host-ceiling tcp|ring|one_copy PAGE_BYTES [ROUND_BYTES POOL_BYTES ROUNDS]
#include <arpa/inet.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace {

using Pages = std::span<iovec>;

constexpr std::size_t frame_bytes = 256 << 10;

struct Sizes {
  std::size_t page = 0;
  std::size_t round = 256 << 20;
  std::size_t pool = 1 << 30;
  std::size_t rounds = 5;
};

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

std::pair<int, int> connected_pair() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* raw = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int out = socket(AF_INET, SOCK_STREAM, 0);
  require(bind(listener, raw, length) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, raw, &length) == 0 && connect(out, raw, length) == 0,
          "cannot connect over loopback");
  return {out, accept(listener, nullptr, nullptr)};
}

enum class Way : std::uint8_t { gather, stream, scatter };

void stream(char* to, const void* from, std::size_t bytes) {
#if defined(__x86_64__)
#pragma GCC unroll 4
  for (std::size_t i = 0; i < bytes / sizeof(__m128i); ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                     _mm_loadu_si128(static_cast<const __m128i_u*>(from) + i));
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

void prefetch_ahead(Pages pages, std::size_t i) {
  constexpr std::size_t lookahead = 8;
  const iovec& coming = pages[std::min(i + lookahead, pages.size() - 1)];
  for (std::size_t at = 0; at < std::min<std::size_t>(coming.iov_len, 1024); at += 64)
    __builtin_prefetch(static_cast<char*>(coming.iov_base) + at);
}

void fence() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

void copy_across(Pages from, Pages to, bool streams) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    prefetch_ahead(from, i);
    if (!streams) prefetch_ahead(to, i);
    char* const page = static_cast<char*>(to[i].iov_base);
    streams ? stream(page, from[i].iov_base, from[i].iov_len)
            : void(std::memcpy(page, from[i].iov_base, from[i].iov_len));
  }
  fence();
}

void copy(Pages pages, char* frame, Way way) {
  for (std::size_t i = 0; i < pages.size(); frame += pages[i++].iov_len) {
    prefetch_ahead(pages, i);
    void* page = pages[i].iov_base;
    if (way == Way::gather) std::memcpy(frame, page, pages[i].iov_len);
    if (way == Way::stream) stream(frame, page, pages[i].iov_len);
    if (way == Way::scatter) std::memcpy(page, frame, pages[i].iov_len);
  }
  if (way == Way::stream) fence();
}

void pump(int fd, Pages pages, bool packed, bool sending) {
  std::vector<char> buffer(frame_bytes);
  iovec whole{buffer.data(), frame_bytes};
  const std::size_t in_a_frame = frame_bytes / pages.front().iov_len;
  for (; !pages.empty(); pages = pages.subspan(in_a_frame)) {
    const Pages frame = pages.first(in_a_frame);
    msghdr message{};
    message.msg_iov = packed ? &whole : frame.data();
    message.msg_iovlen = packed ? 1 : frame.size();
    if (packed && sending) copy(frame, buffer.data(), Way::gather);
    const ssize_t moved = sending ? sendmsg(fd, &message, 0) : recvmsg(fd, &message, MSG_WAITALL);
    require(moved == frame_bytes, "a frame was cut short");
    if (packed && !sending) copy(frame, buffer.data(), Way::scatter);
  }
}

struct Ring {
  static constexpr std::size_t slots = 8;

  alignas(128) std::array<char, slots * frame_bytes> bytes{};
  alignas(128) std::atomic<std::size_t> filled = 0;
  alignas(128) std::atomic<std::size_t> emptied = 0;

  void pump(Pages pages, Way way) {
    const bool sending = way != Way::scatter;
    std::atomic<std::size_t>& own = sending ? filled : emptied;
    const std::size_t in_a_frame = frame_bytes / pages.front().iov_len;
    for (std::size_t frame = own; !pages.empty(); pages = pages.subspan(in_a_frame)) {
      while (sending ? frame - emptied == slots : frame == filled) {
      }
      copy(pages.first(in_a_frame), &bytes[frame % slots * frame_bytes], way);
      own = ++frame;
    }
  }
};

std::vector<iovec> shuffled(std::vector<std::uint64_t>& pool, const Sizes& sizes,
                            std::mt19937_64& random) {
  std::vector<std::size_t> pages(sizes.pool / sizes.page);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, random);
  // A page that is larger than a frame goes in several.
  const std::size_t piece = std::min(sizes.page, frame_bytes);
  std::vector<iovec> pieces;
  for (std::size_t at = 0; at < sizes.round; at += piece) {
    pieces.push_back({&pool[(pages[at / sizes.page] * sizes.page + at % sizes.page) / 8], piece});
  }
  return pieces;
}

/// The seconds that both take, on different cores. Some kernels would start them on one, and leave
/// them there for most of a short round.
double time_apart(const auto& send, const auto& receive) {
  cpu_set_t allowed;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot list the cores");
  cpu_set_t own{};
  const auto core = static_cast<std::size_t>(sched_getcpu());
  CPU_SET(core, &own);
  cpu_set_t others = allowed;
  if (CPU_COUNT(&allowed) > 1) CPU_CLR(core, &others);

  enum class Step : std::uint8_t { starting, ready, going, sent };
  std::atomic step = Step::starting;
  const std::jthread sender([&] {
    sched_setaffinity(0, sizeof others, &others);
    for (step = Step::ready; step != Step::going;) std::this_thread::yield();
    send();
    step = Step::sent;
  });
  sched_setaffinity(0, sizeof own, &own);
  while (step != Step::ready) std::this_thread::yield();
  const auto start = std::chrono::steady_clock::now();
  step = Step::going;
  receive();
  while (step != Step::sent) std::this_thread::yield();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  sched_setaffinity(0, sizeof allowed, &allowed);
  return took.count();
}

void report(const std::string& medium, const Sizes& sizes) {
  require(std::has_single_bit(sizes.page) && sizes.page >= 256,
          "PAGE_BYTES is a power of two from 256");
  require(sizes.round % std::max(frame_bytes, sizes.page) == 0 && sizes.round > 0 &&
              sizes.round <= sizes.pool && sizes.rounds > 0,
          "a round is whole pages and frames, and fits in the pool");
  std::mt19937_64 random(sizes.page);
  std::vector<std::uint64_t> source(sizes.pool / 8);
  std::vector<std::uint64_t> target(sizes.pool / 8);
  std::iota(source.begin(), source.end(), 1);
  std::vector<iovec> from = shuffled(source, sizes, random);
  std::vector<iovec> to = shuffled(target, sizes, random);
  const auto rate = [&](const auto& move) {
    std::vector<double> seconds;
    for (std::size_t round = 0; round < sizes.rounds; ++round) {
      std::ranges::fill(target, 0);
      // A fill may bypass the caches, and leave the last round's pages there. Reading evicts them.
      require(std::ranges::find(source, 0U) == source.end(), "the source has changed");
      seconds.push_back(time_apart([&] { move(from, true); }, [&] { move(to, false); }));
      for (std::size_t i = 0; i < from.size(); ++i) {
        require(std::memcmp(from[i].iov_base, to[i].iov_base, to[i].iov_len) == 0,
                "a byte is wrong");
      }
    }
    if (seconds.size() > 2) std::ranges::sort(seconds);
    return static_cast<double>(sizes.round) / 1e9 / seconds[seconds.size() / 2];
  };
  if (medium == "ring") {
    const auto ring = std::make_unique<Ring>();
    const auto over_ring = [&](Way way) {
      return rate(
          [&](Pages pages, bool sending) { ring->pump(pages, sending ? way : Way::scatter); });
    };
    const double cached = over_ring(Way::gather);
    std::printf("{\"cached\": %.4f, \"streamed\": %.4f}\n", cached, over_ring(Way::stream));
    return;
  }
  if (medium == "one_copy") {
    const auto in_halves = [&](bool streams) {
      return rate([&](Pages /*own*/, bool is_first) {
        const auto half = [=](Pages all) {
          return is_first ? all.first(all.size() / 2) : all.subspan(all.size() / 2);
        };
        copy_across(half(from), half(to), streams);
      });
    };
    const double cached = in_halves(false);
    std::printf("{\"cached\": %.4f, \"streamed\": %.4f}\n", cached, in_halves(true));
    return;
  }
  require(medium == "tcp", "the medium is tcp, ring or one_copy");
  const std::pair sockets = connected_pair();
  const auto over_socket = [&](bool packed) {
    return rate([&](Pages pages, bool sending) {
      pump(sending ? sockets.first : sockets.second, pages, packed, sending);
    });
  };
  const double packed = over_socket(true);
  std::printf("{\"packed\": %.4f, \"vectors\": %.4f}\n", packed, over_socket(false));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc == 3 || argc == 6,
            "usage: host-ceiling tcp|ring|one_copy PAGE_BYTES [ROUND_BYTES POOL_BYTES ROUNDS]");
    const auto number = [&](int word) { return std::stoul(argv[word]); };
    report(argv[1],
           argc == 3 ? Sizes{number(2)} : Sizes{number(2), number(3), number(4), number(5)});
    return 0;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "host-ceiling: %s\n", error.what());
    return 1;
  }
}
