#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "backends/shm/rendezvous.h"
#include "backends/shm/shm_backend.h"
#include "engine/api/handles.h"
#include "engine/base/bytes.h"
#include "engine/peer/outbound_peer.h"
#include "tests/support/channels.h"

namespace railio::test {
namespace {

namespace fs = std::filesystem;

struct Folder {
  Folder() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  std::ptrdiff_t files() const { return std::distance(fs::directory_iterator(path), {}); }

  std::string path = "/tmp/railio-XXXXXX";
};

/// This process's shared mappings of railio's, as the peer of each has them too.
std::vector<std::span<std::byte>> shared_mappings() {
  std::vector<std::span<std::byte>> mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (!has(line, "memfd:railio")) continue;
    const std::uintptr_t start = std::stoull(line, nullptr, 16);
    const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    mappings.emplace_back(reinterpret_cast<std::byte*>(start), end - start);
  }
  return mappings;
}

/// A lane that never carries anything.
struct UnusableLane : SharedLane {
  std::shared_ptr<std::byte> memory() const override { return nullptr; }
  std::function<void()> bell() const override { return nullptr; }
  Result<bool> take_rings() override { return false; }
};

/// Replaces the shm backend with one whose lanes come from `open`.
BackendFactory shm_backend_with(std::function<std::unique_ptr<Lane>()> open) {
  struct Replacement final : Backend {
    explicit Replacement(std::function<std::unique_ptr<Lane>()> given) : open(std::move(given)) {}
    Path path() const override { return Path::packed; }
    bool shares_memory() const override { return true; }
    std::vector<RailInfo> rails() const override { return {{"shm"}}; }
    Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override {
      return std::vector{RailPair{}};
    }
    Result<std::unique_ptr<Lane>> open_lane(LaneSpec /*spec*/) override { return open(); }
    std::function<std::unique_ptr<Lane>()> open;
  };
  return {"shm", [open = std::move(open)](auto&) -> Result<std::unique_ptr<Backend>> {
            return std::make_unique<Replacement>(open);
          }};
}

TEST_CASE("engines on one host share memory unless either is told not to", "[shm]") {
  Bed bed("shm");
  CapturedLog log;
  const Options any{
      .backends = std::vector<std::string>(), .fallback = false, .log_level = LogLevel::warning};
  const bool both = GENERATE(true, false);
  const Options other = both ? any : Options{.backends = {"tcp"}};
  const Options ours =
      both ? any
           : Options{.backends = {"shm", "tcp"}, .fallback = false, .log_level = LogLevel::warning};
  {
    Pairing p(bed, {.initiator = ours, .target = other});
    const Joined j(p.initiator, p.target, {});
    check_both_ways(p);
    CHECK(p.session.backend() == (both ? "shm" : "tcp"));
    CHECK(j.near.backend() == p.session.backend());
    CHECK(shared_mappings().empty() == !both);
    CHECK((p.initiator.stats().fallbacks == 0 && log.lines_with("shm") == 0));
  }
  CHECK(shared_mappings().empty());
}

TEST_CASE("a peer that cannot share memory is tried once, and is no fall-back", "[shm]") {
  // As on two hosts: the address names a socket that is not there.
  struct Elsewhere final : UnusableLane {
    Bytes address() const override {
      Bytes bytes;
      detail::append_bytes(bytes, shm::ShmAddress{.name = {1, 2}});
      return bytes;
    }
  };
  Bed bed("shm");
  CapturedLog log;
  std::atomic<int> tries = 0;
  const Options options{
      .backends = {"shm", "tcp"}, .fallback = false, .log_level = LogLevel::warning};
  const BackendFactory apart = shm_backend_with([&] {
    ++tries;
    return std::make_unique<Elsewhere>();
  });
  Pairing p(bed, {}, must(IOEngine::create("initiator", options, {apart})),
            bed.engine(Bed::Role::target, options));
  check_both_ways(p);
  const Joined j(p.initiator, p.target, {});
  CHECK(j.near.backend() == "tcp");
  CHECK_THAT(p.session.explain(), ContainsText("not shm: the peer: the two engines share neither"));
  CHECK(p.initiator.poll(Seconds(0.2)).empty());
  CHECK((tries == 1 && p.initiator.stats().fallbacks == 0 && log.lines_with("") == 0));
}

TEST_CASE("a refusal to share memory is no fault, even if the peer notices it first", "[shm]") {
  // As with another user's process: the initiator closes the socket that the target already uses.
  struct Refusing final : UnusableLane {
    explicit Refusing(CapturedLog& given) : log(given) {}
    Bytes address() const override {
      Bytes bytes;
      detail::append_bytes(bytes, own);
      return bytes;
    }
    Status connect(ByteView /*peer_address*/) override {
      acceptor.reset();
      std::ignore = eventually([&] { return log.lines_with("has ended: the other end") > 0; });
      // Lets the target's report arrive.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      return detail::fail(ErrorCode::not_found, "another user");
    }
    CapturedLog& log;
    shm::ShmAddress own{.name = {control::system_random()(), 0}};
    std::optional<shm::Acceptor> acceptor{must(shm::Acceptor::open(own, {}))};
  };
  Bed bed("shm");
  CapturedLog log;
  const Options options{.backends = {"shm", "tcp"}, .fallback = false, .log_level = LogLevel::info};
  const auto refusing = shm_backend_with([&] { return std::make_unique<Refusing>(log); });
  Pairing p(bed, {}, must(IOEngine::create("initiator", options, {refusing})),
            bed.engine(Bed::Role::target, options));
  check_both_ways(p);
  CHECK(log.lines_with("has ended: the other end") == 1);
  CHECK_THAT(p.session.explain(), ContainsText("not shm: another user"));
  CHECK(p.initiator.stats().fallbacks == 0);
}

TEST_CASE("only the peer with the password is let in, and no file stays", "[shm]") {
  const Folder folder;
  const std::vector folders = {folder.path};
  const auto random = control::system_random();
  const shm::ShmAddress address{.name = {random(), random()}, .password = {3, 4}};
  const auto memory = [] {
    return detail::UniqueFd([] { return memfd_create("test", MFD_CLOEXEC); });
  };
  {
    shm::Acceptor acceptor = must(shm::Acceptor::open(address, {folders}));
    REQUIRE(folder.files() == 1);
    CHECK(fs::directory_iterator(folder.path)->status().permissions() ==
          (fs::perms::owner_read | fs::perms::owner_write));
    const auto impostor = shm::connect({.name = address.name, .password = {3, 5}}, {}, memory());
    CHECK_ERROR(device, "did not arrive", acceptor.accept());
    const auto peer = shm::connect(address, {}, memory());
    CHECK_OK(acceptor.accept());
  }
  CHECK(folder.files() == 0);
  const shm::Acceptor killed_later = must(shm::Acceptor::open(address, {folders}));
  CHECK_OK(shm::connect(address, {folders}, memory()));
  CHECK(folder.files() == 0);
}

TEST_CASE("an engine removes the sockets of dead processes, and nothing else", "[shm]") {
  const Folder folder;
  const std::vector folders = {folder.path};
  const auto random = control::system_random();
  const shm::Acceptor alive = must(shm::Acceptor::open({.name = {random(), random()}}, {folders}));
  const std::string dead = folder.path + "/.railio-" + std::string(32, '0');
  REQUIRE(mknod(dead.c_str(), S_IFSOCK | S_IRUSR | S_IWUSR, 0) == 0);
  std::ofstream(folder.path + "/.railio-" + std::string(32, '1')) << "no socket";
  for (const auto& entry : fs::directory_iterator(folder.path))
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::minutes(1));
  REQUIRE_OK(IOEngine::create("sweeper", {.backends = {"shm"}, .shm_dirs = folders}));
  CHECK((folder.files() == 2 && !fs::exists(dead)));
  CHECK_ERROR(invalid_argument, "shm_dirs", IOEngine::create("bad", {.shm_dirs = {"relative"}}));
}

TEST_CASE("memory that its peer could shrink is refused", "[shm]") {
  const BackendContext context{.options = {},
                               .log = {},
                               .random = control::system_random(),
                               .now = {},
                               .defer = {},
                               .skip = {}};
  const auto backend = must(shm::backend_factory().create(context));
  const auto lane = must(backend->open_lane(
      {.route = {}, .initiator = true, .connection = nullptr, .shared_bytes = 4096}));
  detail::UniqueFd unsealed([] { return memfd_create("test", MFD_CLOEXEC); });
  REQUIRE(ftruncate(unsealed.get(), 4096) == 0);
  shm::ShmAddress address;
  std::memcpy(&address, lane->address().data(), sizeof address);
  const auto peer = shm::connect(address, {}, std::move(unsealed));
  CHECK_ERROR(invalid_argument, "not sealed", lane->connect({}));
}

TEST_CASE("a listener that answers twice loses that channel", "[shm]") {
  Bed bed("shm");
  const Joined j(bed);
  detail::Core& core = *detail::Handles::core(j.peer);
  core.locked([&] {
    detail::Handles::state(j.peer)->channels->on(control::ChannelOpened{1, 4096, 100});
  });
  CHECK_ERROR(device, "out of turn", j.near.recv(patience));
  CHECK(j.near.max_message() == j.far.max_message());
}

// It races with the engines on purpose.
TEST_CASE("a peer that scribbles on shared memory causes errors, and no more", "[scribbling]") {
  for (std::uint64_t seed = 0; seed < 9; ++seed) {
    CAPTURE(seed);
    Bed bed("shm");
    Pairing p(bed, {});
    const Joined j(p.initiator, p.target, {.ring_bytes = 4096});
    const Bytes bytes = random_bytes(100, seed);
    fill(j.near, bytes);
    // Of its own, as a peer has them, since an engine drops its mapping at the first fault.
    std::vector<std::span<std::byte>> copies = shared_mappings();
    for (auto& copy : copies) {
      copy = {static_cast<std::byte*>(mremap(copy.data(), 0, copy.size(), MREMAP_MAYMOVE)),
              copy.size()};
    }
    const auto before = p.session.write(0, 0, 1 << 19);
    for (const std::span<std::byte> mapping : copies) {
      // The rings alone, the counts alone, or both.
      const std::size_t counts = 64 << 10;
      const auto part = seed % 3 == 0   ? mapping.subspan(counts)
                        : seed % 3 == 1 ? mapping.first(counts)
                                        : mapping;
      std::ranges::copy(random_bytes(part.size(), seed), part.begin());
      munmap(mapping.data(), mapping.size());
    }
    CHECK_ERROR(device, "broke the protocol", j.far.recv(patience));
    CHECK_ERROR(device, "broke the protocol", j.near.send(bytes, patience));
    CHECK(!has(describe(finish(before)), "timeout"));
    p.remote_model[0] = p.remote[0].read();
    check_both_ways(p);
  }
}

}  // namespace
}  // namespace railio::test
