// The other process of the tests in this folder. It ends when its standard input does.
//
//   railio-test-peer BACKEND NICS ...
//     own PORT               serves a region "pool", and prints its descriptor
//     write ENDPOINT TOKEN   writes to "pool" until that fails, and says how
//     echo ENDPOINT          opens the channel "echo", and sends back what comes
#include <fmt/core.h>

#include <iostream>
#include <limits>

#include "railio/railio.h"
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

void run(const std::vector<std::string>& words) {
  Options options{.backends = {words.at(0)}, .log_level = LogLevel::off};
  must(options.set("nics", words.at(1)));
  const bool owns = words.at(2) == "own";
  if (owns) must(options.set("port", words.at(3)));
  Bytes memory(4 << 20, std::byte{0x55});
  const IOEngine engine = must(IOEngine::create("other", options));
  const Region region = must(engine.register_memory(memory, {.name = "pool"}));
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
