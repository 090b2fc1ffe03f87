// The other process of the tests in this folder. It ends when its standard input does.
//
//   railio-test-peer BACKEND NICS PACKING host|allocated|cuda|hip|real ...
//     own PORT               serves a region "pool", and prints its descriptor
//     write ENDPOINT TOKEN   writes to "pool" until that fails, and says how
//     echo ENDPOINT          opens the channel "echo", and sends back what comes
#include <fmt/core.h>

#include <iostream>
#include <limits>

#include "engine/api/platform.h"
#include "railio/railio.h"
#include "tests/backends/gpu/stand_in.h"
#include "tests/support/must.h"

namespace {

using namespace railio;
using test::must;

void say(const std::string& line) { std::cout << line << std::endl; }

void write_until_refused(const IOEngine& engine, const Region& region, const std::string& endpoint,
                         const std::string& token) {
  const RemoteRegion pool = must(must(engine.connect(endpoint, forever)).region("pool"));
  const Session session = must(engine.session(region, pool));
  const auto write = [&] { return session.write(0, 0, pool.size(), {.lease = token}); };
  const auto wait = [](const Transfer& transfer) { return transfer.wait(); };
  Status status = write().and_then(wait);
  say("writing");
  // Two at a time, so that one is always under way.
  for (Result<Transfer> last = write(); status;)
    status = std::exchange(last, write()).and_then(wait);
  say(std::string(to_string(status.error().code)));
}

Region allocate_pool(const IOEngine& engine) {
  const Region region = must(engine.allocate(4 << 20, {.name = "pool"}));
  std::fill_n(region.data(), region.size(), std::byte{0x55});
  return region;
}

/// With no `gpu`, in host memory.
Region make_pool(const IOEngine& engine, const std::shared_ptr<GpuRuntime>& gpu) {
  const auto bytes = std::make_shared<Bytes>(4 << 20, std::byte{0x55});
  if (!gpu) return must(engine.register_memory(*bytes, {.name = "pool", .owner = bytes}));
  const std::shared_ptr<void> memory = must(gpu->allocate(0, bytes->size()));
  must(gpu->copy(0, memory.get(), bytes->data(), bytes->size()));
  return must(
      engine.register_address(memory.get(), bytes->size(), {.name = "pool", .owner = memory}));
}

void run(std::vector<std::string> words) {
  Options options{.backends = {words.at(0)}, .log_level = LogLevel::off, .slots = 8};
  must(options.set("nics", words.at(1)));
  must(options.set("packing", words.at(2)));
  std::optional<test::StandInGpu> stand_in;
  std::shared_ptr<GpuRuntime> gpu;
  detail::Platform platform = must(detail::system_platform());
  const std::string memory = words.at(3);
  if (memory == "real") {
    gpu = must(load_gpu_runtime());
  } else if (memory != "host" && memory != "allocated") {
    gpu = stand_in.emplace(test::StandInGpu::Traits{memory}).runtime();
    platform.gpu_runtimes = [gpu] { return std::vector{gpu}; };
  }
  words.erase(words.begin() + 2, words.begin() + 4);
  const bool owns = words.at(2) == "own";
  if (owns) must(options.set("port", words.at(3)));
  const IOEngine engine = must(detail::create_engine("other", options, std::move(platform)));
  const Region region = memory == "allocated" ? allocate_pool(engine) : make_pool(engine, gpu);
  if (owns) {
    std::string hex;
    for (const std::byte byte : region.descriptor())
      hex += fmt::format("{:02x}", static_cast<unsigned>(byte));
    say(hex + " " + std::to_string(engine.port()));
  } else if (words.at(2) == "echo") {
    const Channel channel =
        must(must(engine.connect(words.at(3), forever))
                 .channel("echo", {.ring_bytes = 64 << 10, .timeout = forever}));
    while (const auto message = must(channel.recv())) must(channel.send(message->data()));
  } else {
    write_until_refused(engine, region, words.at(3), words.at(4));
  }
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
