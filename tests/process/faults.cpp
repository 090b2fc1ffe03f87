// Real processes that are killed, frozen and restarted, on the beds tcp, shm and rdma.
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "tests/process/other_process.h"

namespace railio::test {
namespace {

constexpr std::size_t pool_bytes = 4 << 20;

/// This process writes to the other's memory.
struct Writer {
  explicit Writer(Bed& bed, const Options& options = {})
      : owner(bed, {"own", "0"}),
        descriptor(owner.descriptor()),
        memory(bed.buffer(pool_bytes)),
        engine(bed.engine(Bed::Role::initiator, options)),
        region(memory.register_with(engine)),
        session(must(engine.session(region, must(engine.attach(descriptor))))) {
    CHECK((session.path() == Path::mapped) ==
          (usual_kind() != Kind::host && bed.backend() == "shm"));
  }

  /// Returns when the first has ended, and the last is far from it.
  std::vector<Transfer> start_many() const {
    std::vector<Transfer> transfers;
    // Soft-RoCE and the stand-in GPU are slow.
    const int count = session.backend() == "rdma"                   ? 8
                      : setting().on_gpu && setting().gpu != "real" ? 60
                                                                    : 400;
    transfers.reserve(count);
    for (int i = 0; i < count; ++i) transfers.push_back(must(session.write(0, 0, pool_bytes)));
    REQUIRE_OK(transfers.front().wait(patience));
    return transfers;
  }

  OtherProcess owner;
  Bytes descriptor;
  Buffer memory;
  IOEngine engine;
  Region region;
  Session session;
};

/// The other process writes to this one's memory, under a lease.
struct Owner {
  explicit Owner(Bed& bed)
      : memory(bed.buffer(pool_bytes)),
        engine(bed.engine(Bed::Role::initiator)),
        region(memory.register_with(engine, {.name = "pool"})),
        lease(must(engine.lease({.ttl = forever}))),
        writer(bed, {"write", engine.endpoint(), lease.token()}) {
    REQUIRE(writer.word() == "writing");
  }

  Buffer memory;
  IOEngine engine;
  Region region;
  Lease lease;
  OtherProcess writer;
};

void check_lanes_are_closed(const IOEngine& engine) {
  for (const RailStats& rail : engine.stats().rails) {
    CHECK(rail.lanes == 0);
    CHECK(rail.inbound_lanes == 0);
  }
  // A control lane reaches no region, so nothing waits for it to close.
  CHECK(eventually([&] { return engine.stats().lanes == 0; }));
}

TEST_CASE("a target that is killed, and then restarted on its port", "[process]") {
  Bed bed;
  Writer w(bed);
  const std::string port = w.owner.word();
  const std::vector<Transfer> transfers = w.start_many();
  w.owner.kill();
  CHECK_ERROR(peer_lost, "'other'", wait_all(transfers, patience));
  CHECK(std::get<PeerLost>(await_events(w.engine, 1).at(0)).name == "other");
  CHECK(!w.session.alive());
  check_lanes_are_closed(w.engine);

  const OtherProcess again(bed, {"own", port});
  const Bytes fresh = again.descriptor();
  CHECK_ERROR(stale, "restart", w.engine.attach(w.descriptor));
  REQUIRE_OK(finish(w.engine.read(w.region, 0, must(w.engine.attach(fresh)), 0, pool_bytes)));
  CHECK_SAME(w.memory.read(), Bytes(pool_bytes, std::byte{0x55}));
}

TEST_CASE("a target that is frozen", "[process]") {
  Bed bed;
  const bool by_heartbeats = GENERATE(false, true);
  const Writer w(bed, by_heartbeats ? Options{.peer_timeout = Seconds(2)} : Options());
  const std::vector<Transfer> transfers = w.start_many();
  w.owner.freeze();
  if (by_heartbeats) {
    CHECK_ERROR(peer_lost, "heartbeat", wait_all(transfers, patience));
  } else {
    CHECK_ERROR(timeout, "", wait_all(transfers, Seconds(0.3)));
    w.owner.thaw();
    CHECK_OK(wait_all(transfers, patience));
    w.owner.freeze();
    CHECK_ERROR(peer_lost, "no fence",
                finish(w.session.write(0, 0, 64, {.deadline = Seconds(0.1)})));
  }
  CHECK(std::holds_alternative<PeerLost>(await_events(w.engine, 1).at(0)));
}

TEST_CASE("a writer that is killed ends its lease", "[process]") {
  Bed bed;
  Owner o(bed);
  o.writer.kill();
  CHECK_ERROR(peer_lost, "'other'", o.lease.wait(patience));
  CHECK(std::get<PeerLost>(await_events(o.engine, 1).at(0)).name == "other");
  check_lanes_are_closed(o.engine);
}

TEST_CASE("a writer that is frozen in mid-transfer changes nothing once it thaws", "[process]") {
  Bed bed;
  const Owner o(bed);
  const bool by_closing = GENERATE(false, true);
  o.writer.freeze();
  by_closing ? o.region.close() : o.lease.revoke();
  const Bytes canary = random_bytes(pool_bytes, 5);
  o.memory.write(canary);
  o.writer.thaw();
  CHECK(o.writer.word() == (by_closing ? "closed" : "revoked"));
  CHECK_SAME(o.memory.read(), canary);
}

TEST_CASE("connections that are cut under way fail no transfer", "[process]") {
  Bed bed;
  const Writer w(bed);
  std::vector<Transfer> transfers = w.start_many();
  transfers.push_back(must(w.session.write(0, 0, 64, {.notify = as_bytes("n")})));
  const auto port = static_cast<std::uint16_t>(std::stoi(w.owner.word()));
  // Those of this process's own sockets that lead to the other process.
  for (int fd = 0; fd < 1024; ++fd) {
    sockaddr_in far{};
    socklen_t size = sizeof far;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&far), &size) == 0 &&
        far.sin_family == AF_INET && ntohs(far.sin_port) == port) {
      shutdown(fd, SHUT_RDWR);
    }
  }
  CHECK_OK(wait_all(transfers, patience));
  CHECK(eventually([&] { return w.engine.stats().reconnections == 1; }));
  const Bytes sent = w.memory.read();
  w.memory.write(Bytes(pool_bytes));
  REQUIRE_OK(finish(w.session.read(0, 0, pool_bytes)));
  CHECK_SAME(w.memory.read(), sent);
}

/// In a forked child. It must not use the test's assertions.
bool finds_all_dead(std::optional<Writer>& w, const Transfer& transfer,
                    std::optional<Lease>& lease) {
  const auto is_closed = [](const auto& result) {
    return !result && result.error().code == ErrorCode::closed;
  };
  const Peer peer = w->session.peer();
  transfer.cancel();
  lease->revoke();
  const bool dead = is_closed(w->session.write(0, 0, 8)) && is_closed(peer.regions()) &&
                    is_closed(peer.notify()) && is_closed(w->engine.attach(w->descriptor)) &&
                    is_closed(w->engine.lease()) && is_closed(lease->wait()) &&
                    is_closed(w->engine.register_address(w->memory.data(), 8)) && transfer.done() &&
                    !peer.alive() && !w->session.alive() && w->engine.fileno() == -1 &&
                    w->engine.poll(forever).empty();
  lease.reset();
  w->region.close();
  peer.close();
  w->engine.close();
  return dead;
}

/// A helper that opens a lane reads sysfs and netlink, in libraries that a fork may catch in the
/// act. Those descriptors keep nothing of the engine's alive, and are not counted.
bool keeps_more_than(std::size_t allowed) {
  std::vector<std::string> kept;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::string target = std::filesystem::read_symlink(entry);
    int domain = 0;
    socklen_t size = sizeof domain;
    getsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_DOMAIN, &domain, &size);
    if (domain != AF_NETLINK && !target.starts_with("/sys/")) kept.push_back(std::move(target));
  }
  if (kept.size() <= allowed) return false;
  for (const std::string& target : kept) fmt::print(stderr, "the child has {}\n", target);
  return true;
}

TEST_CASE("a fork during a transfer harms nothing, and the child keeps nothing", "[process]") {
  Bed bed;
  const std::size_t without_engine = open_descriptors();
  std::optional<Writer> w(std::in_place, bed);
  std::optional<Lease> lease = must(w->engine.lease({.ttl = forever}));
  const std::vector<Transfer> transfers = w->start_many();
  for (int i = 0; i < 5; ++i) {
    const pid_t child = fork_for_a_while();
    // One is the test's own link to the other process.
    if (child == 0)
      _exit(keeps_more_than(without_engine + 1)          ? 1
            : finds_all_dead(w, transfers.back(), lease) ? 0
                                                         : 2);
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
  }
  CHECK_OK(wait_all(transfers, patience));
  CHECK((!lease->done() && w->engine.poll().empty() && w->engine.stats().reconnections == 0));
}

}  // namespace
}  // namespace railio::test
