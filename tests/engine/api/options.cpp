#include <cstdlib>
#include <fstream>
#include <sstream>

#include "tests/support/check.h"

namespace railio::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no engine runs while these are set
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_CASE("options are taken as people type them", "[unit]") {
  Options o;
  for (const char* text : {"65536", "64k", "64K", "64KiB", " 64 kb ", "0.0625MiB"}) {
    REQUIRE_OK(o.set("chunk_bytes", text));
    CHECK(*o.chunk_bytes == 65536);
  }
  for (const auto& [name, text] : {std::pair{"dmabuf", "OFF"},
                                   {"Relaxed-Ordering", "TRUE"},
                                   {"nics", "mlx5_0, mlx5_1,"},
                                   {"fence_timeout", "250ms"},
                                   {"poll_mode", "Event"},
                                   {"gid_index", "3"},
                                   {"log_level", "WARN"}}) {
    REQUIRE_OK(o.set(name, text));
  }
  CHECK(
      (!*o.dmabuf && *o.relaxed_ordering && *o.poll_mode == PollMode::event && *o.gid_index == 3));
  CHECK(*o.nics == std::vector<std::string>{"mlx5_0", "mlx5_1"});
  CHECK(o.fence_timeout->count() == 0.25);
}

TEST_CASE("a wrong option is an error that names it", "[unit]") {
  Options o;
  CHECK_ERROR(invalid_argument, "no option 'chunk_size'", o.set("chunk_size", "1"));
  for (const char* text :
       {"", "lots", "-1", "64q", "1.5", "99999999999999999999", "17179869184G", "nan", "8"}) {
    CHECK_ERROR(invalid_argument, "option chunk_bytes", o.set("chunk_bytes", text));
  }
  CHECK_ERROR(invalid_argument, "true or false", o.set("fallback", "maybe"));
  CHECK_ERROR(invalid_argument, "option mtu", o.set("mtu", "1500"));
  CHECK_ERROR(invalid_argument, "option spin", o.set("spin", "nan"));
  CHECK(!o.chunk_bytes.given());

  CHECK_ERROR(invalid_argument, "option port", IOEngine::create("e", {.port = 70'000}));
  CHECK_ERROR(invalid_argument, "option workers", IOEngine::create("e", {.workers = 65}));
  CHECK_ERROR(invalid_argument, "no 'smoke'",
              IOEngine::create("e", {.backends = {"tcp", "smoke"}}));
  CHECK_ERROR(invalid_argument, "option nics", IOEngine::create("e", {.nics = {"no_such_nic"}}));
  CHECK_ERROR(invalid_argument, "option host", IOEngine::create("e", {.host = "a b"}));
  CHECK_ERROR(invalid_argument, "option advertise", IOEngine::create("e", {.advertise = "[::1"}));
  CHECK_ERROR(invalid_argument, "name", IOEngine::create(""));
}

TEST_CASE("taking the value of an error throws its text", "[unit]") {
  CHECK_THROWS_WITH(parse_size("big").value(), describe(parse_size("big")));
}

TEST_CASE("the environment fills in what is not given", "[unit]") {
  const Variable chunk("RAILIO_CHUNK_BYTES", "1M");
  const Variable workers("RAILIO_WORKERS", "4");
  const Variable port("RAILIO_PORT", "1234");
  const Variable blank("RAILIO_MTU", " ");
  // Given, though it is the default.
  const Options resolved = must(Options{.workers = 1}.resolved());
  CHECK((*resolved.chunk_bytes == 1 << 20 && *resolved.workers == 1));
  CHECK((*resolved.port == 0 && *resolved.mtu == 4096));

  const Variable wrong("RAILIO_QPS_PER_NIC", "many");
  CHECK_ERROR(invalid_argument, "RAILIO_QPS_PER_NIC", Options().resolved());
  CHECK_OK(Options{.qps_per_nic = 1}.resolved());
}

TEST_CASE("the manual lists every option", "[unit]") {
  std::stringstream manual;
  manual << std::ifstream(source_root() + "/docs/options.md").rdbuf();
  for (const std::string_view name : Options::names()) {
    INFO(name);
    CHECK(has(manual.str(), "| `" + std::string(name) + "` |"));
  }
}

}  // namespace
}  // namespace railio::test
