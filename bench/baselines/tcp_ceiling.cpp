// What one loopback socket carries with no engine in the way: 256 MiB of shuffled pages out of a
// 1 GiB pool, from one thread to another. Prints GB/s as JSON, the median of five checked rounds,
// for pages packed through a buffer and for pages handed to the kernel as vectors.
//
//   tcp-ceiling PAGE_BYTES
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using Pages = std::span<iovec>;

constexpr std::size_t pool_bytes = 1 << 30;
constexpr std::size_t round_bytes = 256 << 20;
constexpr std::size_t frame_bytes = 256 << 10;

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

void copy(Pages pages, char* frame, bool into_pages) {
  constexpr std::size_t lookahead = 8;
  for (std::size_t i = 0; i < pages.size(); frame += pages[i++].iov_len) {
    const iovec& coming = pages[std::min(i + lookahead, pages.size() - 1)];
    for (std::size_t at = 0; at < std::min<std::size_t>(coming.iov_len, 1024); at += 64) {
      __builtin_prefetch(static_cast<char*>(coming.iov_base) + at);
    }
    void* page = pages[i].iov_base;
    std::memcpy(into_pages ? page : frame, into_pages ? frame : page, pages[i].iov_len);
  }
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
    if (packed && sending) copy(frame, buffer.data(), false);
    const ssize_t moved = sending ? sendmsg(fd, &message, 0) : recvmsg(fd, &message, MSG_WAITALL);
    require(moved == frame_bytes, "a frame was cut short");
    if (packed && !sending) copy(frame, buffer.data(), true);
  }
}

std::vector<iovec> shuffled(std::vector<std::uint64_t>& pool, std::size_t page,
                            std::mt19937_64& random) {
  std::vector<iovec> pages(pool_bytes / page);
  for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = {&pool[i * page / 8], page};
  std::ranges::shuffle(pages, random);
  pages.resize(round_bytes / page);
  return pages;
}

void report(std::size_t page) {
  require(std::has_single_bit(page) && page >= 256 && page <= frame_bytes,
          "PAGE_BYTES is a power of two from 256 to 262144");
  std::mt19937_64 random(page);
  std::vector<std::uint64_t> source(pool_bytes / 8);
  std::vector<std::uint64_t> target(pool_bytes / 8);
  std::iota(source.begin(), source.end(), 1);
  std::vector<iovec> from = shuffled(source, page, random);
  std::vector<iovec> to = shuffled(target, page, random);
  const std::pair sockets = connected_pair();
  const auto rate = [&](bool packed) {
    std::vector<double> seconds;
    for (int round = 0; round < 5; ++round) {
      std::ranges::fill(target, 0);
      const auto start = std::chrono::steady_clock::now();
      const std::jthread sender([&] { pump(sockets.first, from, packed, true); });
      pump(sockets.second, to, packed, false);
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      for (std::size_t i = 0; i < from.size(); ++i) {
        require(std::memcmp(from[i].iov_base, to[i].iov_base, page) == 0, "a byte is wrong");
      }
    }
    std::ranges::sort(seconds);
    return round_bytes / 1e9 / seconds[2];
  };
  const double packed = rate(true);
  std::printf("{\"packed\": %.4f, \"vectors\": %.4f}\n", packed, rate(false));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc == 2, "usage: tcp-ceiling PAGE_BYTES");
    report(std::stoul(argv[1]));
    return 0;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "tcp-ceiling: %s\n", error.what());
    return 1;
  }
}
