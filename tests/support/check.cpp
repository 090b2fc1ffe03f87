#include "tests/support/check.h"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "engine/api/handles.h"

namespace railio::test {
namespace {

using Clock = std::chrono::steady_clock;

std::size_t entries_in(const char* folder) {
  const std::filesystem::directory_iterator entries(folder);
  return static_cast<std::size_t>(std::distance(begin(entries), end(entries)));
}

}  // namespace

std::string describe(const std::optional<Error>& error) { return error ? to_string(*error) : "ok"; }

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool eventually(const std::function<bool()>& condition) {
  for (const auto start = Clock::now(); !condition();) {
    if (Clock::now() - start > patience) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

bool is_readable(int fd, Seconds timeout) {
  pollfd watched{fd, POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(timeout.count() * 1000)) == 1 &&
         watched.revents == POLLIN;
}

std::string settled(const Session& session) {
  std::string text;
  eventually([&] { return !has(text = session.explain(), "has not answered yet"); });
  const auto core = detail::Handles::core(session.peer());
  const auto has_control_lane = [&] {
    const Stats stats = core->locked([&] { return core->snapshot(); });
    std::uint64_t others = stats.channels;
    for (const RailStats& rail : stats.rails) others += rail.lanes + rail.inbound_lanes;
    return stats.lanes > others;
  };
  // A very short completion queue has no room for one.
  if (session.backend() == "rdma" && !core->options.completion_queue_depth.given())
    eventually(has_control_lane);
  return text;
}

RailStats total_of(const IOEngine& engine) {
  RailStats total;
  for (const RailStats& rail : engine.stats().rails) {
    total.bytes += rail.bytes;
    total.paths.insert(total.paths.end(), rail.paths.begin(), rail.paths.end());
  }
  return total;
}

bool is_guest() { return std::filesystem::exists("/job/run"); }

std::string compare(ByteView actual, ByteView expected) {
  if (actual.size() != expected.size())
    return fmt::format("{} bytes, not {}", actual.size(), expected.size());
  if (as_text(actual) == as_text(expected)) return "same";
  return fmt::format("byte {} differs",
                     std::ranges::mismatch(actual, expected).in1 - actual.begin());
}

std::vector<Event> await_events(const IOEngine& engine, std::size_t count) {
  std::vector<Event> events;
  while (events.size() < count) {
    const std::vector<Event> more = engine.poll(patience);
    if (more.empty())
      throw std::runtime_error(fmt::format("only {} of {} events came", events.size(), count));
    events.insert(events.end(), more.begin(), more.end());
  }
  return events;
}

std::size_t open_descriptors() { return entries_in("/proc/self/fd"); }
std::size_t running_threads() { return entries_in("/proc/self/task"); }

CapturedLog::CapturedLog() {
  set_log_sink([this](LogLevel /*level*/, std::string_view line) {
    const std::lock_guard lock(mutex_);
    lines_.emplace_back(line);
  });
}

std::size_t CapturedLog::lines_with(std::string_view part) {
  const std::lock_guard lock(mutex_);
  return static_cast<std::size_t>(
      std::ranges::count_if(lines_, [&](auto& line) { return has(line, part); }));
}

Setting& setting() {
  static Setting chosen;
  return chosen;
}

}  // namespace railio::test
