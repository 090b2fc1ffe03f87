#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#define ContainsText Catch::Matchers::ContainsSubstring
#else
#include <catch2/catch.hpp>
#define ContainsText Catch::Matchers::Contains
#endif

#include <functional>
#include <mutex>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "railio/railio.h"
#include "tests/support/must.h"
#include "tests/support/random_bytes.h"
#include "tests/support/source_root.h"

namespace railio::test {

/// Long enough for a sanitizer in a VM. No passing test waits it out.
inline constexpr Seconds patience{120};

inline Status finish(const Result<Transfer>& transfer) {
  return transfer.and_then([](const Transfer& submitted) { return submitted.wait(patience); });
}

/// "ok", or the error's code and text. Assertions compare this, so that a failure shows it.
std::string describe(const std::optional<Error>& error);
template <class T>
std::string describe(const Result<T>& result) {
  return result ? "ok" : to_string(result.error());
}

bool has(std::string_view text, std::string_view part);
/// Whether the condition comes to hold in time.
bool eventually(const std::function<bool()>& condition);
bool is_readable(int fd, Seconds timeout = Seconds(0));

/// The session's explanation, once no lane of it is on its first attempt, and a control lane stands
/// by.
std::string settled(const Session& session);
/// The sum of an engine's rails' bytes.
RailStats total_of(const IOEngine& engine);
/// Whether this is the guest of tests/vm/run.
bool is_guest();

/// "same", or where they first differ.
std::string compare(ByteView actual, ByteView expected);

/// Waits for `count` events, and gives all that came.
std::vector<Event> await_events(const IOEngine& engine, std::size_t count);

std::size_t open_descriptors();
std::size_t running_threads();

/// Collects the log while it stands.
class CapturedLog {
 public:
  CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog() { set_log_sink({}); }

  std::size_t lines_with(std::string_view part);

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
};

/// From the command line: where the conformance suite runs, and with which GPU.
struct Setting {
  std::string bed = "tcp";
  std::string gpu = "cuda";
  /// Whether RDMA packs every transfer.
  bool packing = false;
  /// Whether memory is on the GPU, unless a test says which kind.
  bool on_gpu = false;
  /// Host memory is such as IOEngine::allocate() gives.
  bool allocated = false;
  /// Files take the place of memory, unless a test says which kind.
  bool in_files = false;
};
Setting& setting();

}  // namespace railio::test

#define CHECK_OK(...) CHECK(::railio::test::describe(__VA_ARGS__) == "ok")
#define REQUIRE_OK(...) REQUIRE(::railio::test::describe(__VA_ARGS__) == "ok")
#define CHECK_SAME(actual, ...) CHECK(::railio::test::compare(actual, __VA_ARGS__) == "same")

/// The result is an error with this code, whose text holds `part`.
#define CHECK_ERROR(code, part, ...)                                                    \
  do {                                                                                  \
    const std::string described = ::railio::test::describe(__VA_ARGS__);                \
    INFO(described);                                                                    \
    CHECK((described.starts_with(#code ": ") && ::railio::test::has(described, part))); \
  } while (false)
