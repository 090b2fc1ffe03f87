// The control plane, on real sockets.
#include <fmt/core.h>
#include <sys/resource.h>

#include <future>
#include <set>
#include <thread>

#include "control/plane.h"
#include "engine/api/platform.h"
#include "tests/backends/tcp/raw_client.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

using Role = Bed::Role;

TEST_CASE("an engine listens on loopback, by address or by name", "[tcp]") {
  Bed bed("tcp");
  CHECK(bed.engine(Role::target).host() == "127.0.0.1");
  Pairing p(bed, {.target = {.host = "localhost"}});
  CHECK(has(p.target.endpoint(), "://localhost:"));
  check_both_ways(p);
}

TEST_CASE("a whole transfer runs over IPv6", "[ipv6]") {
  Bed bed("tcp");
  Pairing p(bed, {.initiator = {.host = "::1"}, .target = {.host = GENERATE("::1", "[::1]")}});
  CHECK(has(p.target.endpoint(), "://[::1]:"));
  check_both_ways(p);
}

TEST_CASE("a caller that comes late to its wait reads the answer before the timer", "[tcp]") {
  Bed bed("tcp");
  const IOEngine target = bed.engine(Role::target);
  const IOEngine caller =
      bed.engine(Role::initiator,
                 {.workers = 0, .connect_timeout = Seconds(1), .peer_timeout = Seconds(3600)});
  const Peer peer = must(caller.connect(target.endpoint(), patience));
  // Until the timers of the handshake have passed.
  caller.poll(Seconds(1.1));
  const auto regions = peer.regions_async();
  std::this_thread::sleep_for(Seconds(1.1));
  CHECK_OK(regions.wait(patience));
}

TEST_CASE("the advertised address need not be the bound one", "[tcp]") {
  Bed bed("tcp");
  Pairing p(bed, {.target = {.host = "127.0.0.1", .advertise = "localhost"}});
  CHECK(p.target.host() == "localhost");
  check_both_ways(p);
  const IOEngine forwarded = bed.engine(Role::target, {.advertise = "gateway.invalid:443"});
  CHECK(has(forwarded.endpoint(), "://gateway.invalid:443/"));
}

TEST_CASE("engines on port 0 each get a port, and a taken one is an error", "[tcp]") {
  Bed bed("tcp");
  std::vector<IOEngine> engines;
  std::set<std::uint16_t> ports;
  for (int i = 0; i < 64; ++i) ports.insert(engines.emplace_back(bed.engine(Role::target)).port());
  CHECK((ports.size() == 64 && !ports.contains(0)));
  CHECK_ERROR(invalid_argument, "in use", bed.try_engine(Role::target, {.port = *ports.begin()}));
}

TEST_CASE("with a shared secret, host and port are enough, and nothing shows it", "[tcp]") {
  Bed bed("tcp");
  CapturedLog log;
  const Options options{.secret = "open sesame, open sesame", .log_level = LogLevel::debug};
  Pairing p(bed, {.initiator = options, .target = options});
  const std::string bare = fmt::format("localhost:{}", p.target.port());
  CHECK(p.target.endpoint() ==
        fmt::format("railio1://127.0.0.1:{}/{:016x}", p.target.port(), p.target.id()));
  CHECK(!has(as_text(p.target_regions[0].descriptor()), "sesame"));
  CHECK(must(p.initiator.connect(bare)) == p.peer);
  const auto refused =
      bed.engine(Role::initiator, {.secret = "open barley, open barley"}).connect(bare);
  CHECK_ERROR(denied, "same secret", refused);
  CHECK(!has(describe(refused), "barley"));
  check_both_ways(p);
  CHECK((log.lines_with("connected") > 0 && log.lines_with("sesame") == 0));
}

TEST_CASE("a closed port and a mute listener give typed errors", "[tcp]") {
  Bed bed("tcp");
  const IOEngine engine = bed.engine(Role::initiator, {.secret = "a secret of the tests"});
  auto mute = control::socket_network()->listen({"127.0.0.1", 0}).value();
  const std::string address = to_string(mute->reachable_at().address);
  const Pending<Peer> unhurried = engine.connect_async(address, forever);
  CHECK_ERROR(deadline, address, engine.connect(address, std::chrono::milliseconds(30)));
  CHECK(!unhurried.done());
  mute.reset();
  CHECK_ERROR(peer_lost, address, unhurried.wait(patience));
  CHECK_ERROR(peer_lost, "refused", engine.connect(address));
}

TEST_CASE("silent, slow and malformed clients delay nobody", "[tcp]") {
  Bed bed("tcp");
  // Were any of them waited for, it would be for longer than the test lasts.
  const IOEngine target = bed.engine(Role::target, {.connect_timeout = Seconds(3600)});
  const RawClient silent(target);
  RawClient slow(target);
  slow.write(ByteView(RawClient::framed(control::Hello{})).first(6));
  RawClient deaf(target);
  deaf.log_in();
  const Bytes info(limits::info_bytes);
  const Region wordy = bed.buffer(8).register_with(target, {.name = "wordy", .info = info});
  for (int i = 0; i < 2000; ++i) deaf.write(RawClient::framed(control::FindRegions{}));

  const ByteView http = as_bytes("GET / HTTP/1.1\r\n\r\n");
  for (const Bytes& bytes : {Bytes(http.begin(), http.end()), Bytes(4, std::byte{0xff}), Bytes(4),
                             random_bytes(999, 3), RawClient::framed(control::FindRegions{})}) {
    RawClient rude(target);
    rude.write(bytes);
    CHECK(rude.is_hung_up());
  }
  Pairing p(bed, {}, bed.engine(Role::initiator), target);
  check_both_ways(p);
  CHECK(target.stats().connections_refused == 5);
  CHECK(target.poll().empty());
}

TEST_CASE("unauthenticated connections are bounded in time and in number", "[tcp]") {
  Bed bed("tcp");
  const IOEngine impatient =
      bed.engine(Role::target, {.connect_timeout = std::chrono::milliseconds(20)});
  CHECK(RawClient(impatient).is_hung_up());

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max<rlim_t>(files.rlim_cur, 2048);
  REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
  const IOEngine target = bed.engine(Role::target, {.connect_timeout = Seconds(3600)});
  std::vector<RawClient> crowd;
  for (std::size_t i = 0; i <= control::Plane::max_unauthenticated; ++i) crowd.emplace_back(target);
  CHECK(crowd.front().is_hung_up());
  Pairing p(bed, {}, bed.engine(Role::initiator), target);
  check_both_ways(p);
}

TEST_CASE("callers and transfers share a fixed number of connections", "[tcp]") {
  Bed bed("tcp");
  const IOEngine a = bed.engine(Role::initiator, {.tcp_connections = 3});
  const IOEngine b = bed.engine(Role::target);
  const std::size_t before = open_descriptors();
  const std::vector others = {a.connect_async(b.endpoint()), a.connect_async(b.endpoint())};
  Pairing p(bed, {.bytes = 4096}, a, b);
  for (const Pending<Peer>& other : others) CHECK(must(other.wait()) == p.peer);
  for (int i = 0; i < 200; ++i)
    must(finish(p.initiator.write(p.local_regions[0], 0, p.remote_regions[0], 0, 8)));
  CHECK(open_descriptors() == before + 2 * std::size_t{1 + 3});
  CHECK(has(p.session.explain(), "tcp on the packed path, with 3 lanes"));
}

TEST_CASE("a peer that vanishes is reported on the passive side", "[tcp]") {
  Bed bed("tcp");
  const IOEngine target = bed.engine(Role::target);
  RawClient(target).log_in();
  const auto lost = std::get<PeerLost>(await_events(target, 1).at(0));
  CHECK((lost.name == "raw" && lost.id == 99 && lost.error.code == ErrorCode::peer_lost));
}

/// The real network, but for names, which resolve to a closed port and a silent one first, and
/// only when let.
class SlowNames final : public control::Network {
 public:
  std::promise<void> release;
  std::atomic<int> asked = 0;

  control::Expected<std::unique_ptr<control::Listener>> listen(const control::Address& a) override {
    return real_->listen(a);
  }
  bool is_resolved(const control::Address& a) override { return real_->is_resolved(a); }
  control::Expected<std::unique_ptr<control::Stream>> dial(const control::Address& a) override {
    return real_->dial(a);
  }
  control::Expected<std::vector<control::Address>> resolve(const control::Address& a) override {
    ++asked;
    released_.wait();
    if (a.host == "unknown") return control::fault(control::Reason::unreachable, "no such name");
    const control::Address closed = real_->listen({"127.0.0.1", 0}).value()->reachable_at().address;
    return std::vector<control::Address>{
        closed, mute_->reachable_at().address, {"127.0.0.1", a.port}};
  }

 private:
  std::shared_future<void> released_ = release.get_future();
  std::shared_ptr<control::Network> real_ = control::socket_network();
  std::unique_ptr<control::Listener> mute_ = real_->listen({"127.0.0.1", 0}).value();
};

TEST_CASE("a slow name delays no other peer, and each of its addresses is tried", "[tcp]") {
  Bed bed("tcp");
  const auto names = std::make_shared<SlowNames>();
  detail::Platform platform = must(detail::system_platform());
  platform.network = names;
  const Options options{
      .backends = {"tcp"}, .secret = "a secret of the tests", .connect_timeout = patience};
  const IOEngine a = must(create_engine("initiator", options, std::move(platform)));
  const IOEngine named =
      bed.engine(Role::target, {.secret = "a secret of the tests", .advertise = "slow"});
  const Pending<Peer> slow = a.connect_async(named.endpoint());
  const Pending<Peer> unknown = a.connect_async("unknown:1");
  // More of them than there are helper threads.
  for (int port = 2; port < 20; ++port) a.connect_async(fmt::format("unknown:{}", port));
  {
    Pairing other(bed, {}, a, bed.engine(Role::target));
    check_both_ways(other);
  }
  CHECK(!slow.done());
  names->release.set_value();
  CHECK_ERROR(peer_lost, "no such name", unknown.wait(patience));
  Pairing p(bed, {}, a, named);
  check_both_ways(p);
}

TEST_CASE("an engine closes while a name server is silent", "[tcp]") {
  const auto names = std::make_shared<SlowNames>();
  detail::Platform platform = must(detail::system_platform());
  platform.network = names;
  {
    const IOEngine engine =
        must(create_engine("initiator", {.secret = "a secret of the tests"}, std::move(platform)));
    const Pending<Peer> pending = engine.connect_async("unknown:1", forever);
    REQUIRE(eventually([&] { return names->asked > 0; }));
    engine.close();
    CHECK_ERROR(closed, "", pending.wait(patience));
  }
  names->release.set_value();
  CHECK(eventually([&] { return names.use_count() == 1; }));
}

}  // namespace
}  // namespace railio::test
