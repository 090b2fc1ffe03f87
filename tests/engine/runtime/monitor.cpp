#include <thread>
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

TEST_CASE("deferred tasks run in order under the lock, and then those for after it", "[unit]") {
  Monitor monitor;
  std::string order;
  const auto mark = [&](char name) {
    order += monitor.is_held() ? name : static_cast<char>(name - 'a' + 'A');
  };
  monitor.locked([&] {
    monitor.after_unlock([&] { mark('e'); });
    monitor.defer([&] {
      monitor.defer([&] { mark('d'); });
      mark('b');
    });
    monitor.defer([&] { mark('c'); });
    mark('a');
  });
  CHECK(order == "abcdE");
}

TEST_CASE("a waiter's condition is asked only when its own queue is notified", "[unit]") {
  Monitor monitor;
  WaitQueue own;
  WaitQueue other;
  std::atomic<int> asked = 0;
  bool ready = false;
  std::jthread waiter([&] {
    monitor.wait(
        own, [&] { return ++asked, ready; }, never);
  });
  CHECK(eventually([&] { return asked > 0; }));
  for (int i = 0; i < 1000; ++i) monitor.locked([&] { other.notify(); });
  // A condition variable may wake of itself now and then.
  CHECK(asked < 10);
  monitor.locked([&] {
    ready = true;
    own.notify();
  });
}

TEST_CASE("an exception under the lock fails the monitor, and drops what was deferred", "[unit]") {
  Monitor monitor;
  bool ran = false;
  CHECK_THROWS(monitor.locked([&] {
    monitor.defer([&] { ran = true; });
    throw std::runtime_error("half changed");
  }));
  monitor.locked([] {});
  CHECK(!ran);
  CHECK(monitor.has_failed());
  CHECK(std::string(monitor.cause()) == "half changed");
}

TEST_CASE("the log sink runs without the engine's lock, and in order", "[unit]") {
  BareRuntime bare({.log_level = LogLevel::info});
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel /*level*/, std::string_view line) {
    lines.push_back(std::string(line) + (bare.runtime.is_held() ? " under the lock" : ""));
  });
  bare([&] {
    bare.runtime.log(LogLevel::warning, "first\n{}", 1);
    bare.runtime.log(LogLevel::debug, "too fine");
    bare.runtime.log(LogLevel::info, "second");
  });
  set_log_sink({});
  CHECK(lines == std::vector<std::string>{"bare: first 1", "bare: second"});
}

}  // namespace
}  // namespace railio::detail
