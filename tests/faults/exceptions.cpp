// Exceptions on the engine's threads, and in its calls. An engine that has failed keeps some of its
// memory, so each case runs in a child, which also shows a std::terminate as a result.
#include <thread>

#include "engine/api/handles.h"
#include "tests/process/other_process.h"
#include "tests/support/allocator.h"
#include "tests/support/channels.h"

namespace railio::test {
namespace {

enum Ending : std::uint8_t {
  sound,
  not_reached,
  wrong_bytes,
  not_final,
  no_new_start,
  wrong_error
};

pid_t start_child(const std::function<Ending()>& body) {
  const pid_t child = fork_for_a_while();
  if (child != 0) return child;
  // Catch2's handlers would report for the parent.
  for (const int signal : {SIGABRT, SIGSEGV}) std::ignore = std::signal(signal, SIG_DFL);
  try {
    _exit(body());
  } catch (...) {
    _exit(wrong_error);
  }
}

/// Its Ending, or 128 and the signal that ended it.
int end_of(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int in_child(const std::function<Ending()>& body) { return end_of(start_child(body)); }

bool works(Bed& bed) {
  const Pairing p(bed, {.bytes = 4096});
  return finish(p.session.write(0, 0, 4096)) && p.remote[0].read() == p.local_model[0];
}

/// From starting the engines to closing them, with one of each kind of work.
class Job {
 public:
  explicit Job(Bed& bed) : bed_(bed), local_(bed.buffer(2 * half)), remote_(bed.buffer(2 * half)) {
    engines_.reserve(2);
  }

  /// It stops at the first error, as an exception.
  void run() {
    const IOEngine& initiator =
        engines_.emplace_back(bed_.engine(Bed::Role::initiator, {.connect_timeout = Seconds(1)}));
    const IOEngine& target = engines_.emplace_back(bed_.engine(Bed::Role::target));
    const Region own = local_.register_with(initiator);
    const Region pool = remote_.register_with(target, {.name = "pool"});
    const Peer peer = must(initiator.connect(target.endpoint()));
    const Session session = must(initiator.session(own, must(peer.region("pool"))));
    const Lease lease = must(target.lease({.scope = Scope{{pool}}}));
    write_ = must(session.write(0, 0, half, {.notify = ByteView(), .lease = lease.token()}));
    read_ = must(session.read(half, half, half, {.tag = 1}));
    must(write_->wait());
    must(read_->wait());
    if (session.backend() == "plugin") return;
    const Listener listener = must(target.listen("tokens"));
    const Channel near = must(peer.channel("tokens", {.ring_bytes = 4096, .timeout = Seconds(1)}));
    must(near.send(as_bytes("hello")));
    must(must(listener.accept(Seconds(1))).recv(Seconds(1)));
  }

  bool has_let_go() const {
    return std::ranges::all_of(engines_, [](const IOEngine& engine) {
      return eventually([&] { return engine.stats().regions == 0; });
    });
  }

  void close() const {
    for (const IOEngine& engine : engines_) engine.close();
  }

  Ending verdict() const {
    if (read_ && !has_event(engines_[0])) return not_final;
    const Bytes local = local_.read();
    const Bytes remote = remote_.read();
    for (const auto& [transfer, offset] : {std::pair(write_, 0UL), std::pair(read_, half)}) {
      if (transfer && !transfer->done()) return not_final;
      if (transfer && !transfer->error() && std::memcmp(&local[offset], &remote[offset], half) != 0)
        return wrong_bytes;
    }
    return sound;
  }

 private:
  static constexpr std::size_t half = 100'000;

  static bool has_event(const IOEngine& engine) {
    return std::ranges::any_of(
        engine.poll(), [](const Event& event) { return std::holds_alternative<Finished>(event); });
  }

  Bed& bed_;
  Buffer local_;
  Buffer remote_;
  std::vector<IOEngine> engines_;
  std::optional<Transfer> write_;
  std::optional<Transfer> read_;
};

Ending run_short_of_memory(const char* backend, std::uint64_t first, std::uint64_t count) {
  Bed& bed = *new Bed(backend);
  Job job(bed);
  first_failing_allocation = allocations + first;
  last_failing_allocation = first_failing_allocation + count - 1;
  try {
    job.run();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): any of it may fail
  }
  if (allocations > last_failing_allocation && !job.has_let_go()) return not_final;
  job.close();
  last_failing_allocation = 0;
  if (allocations < first_failing_allocation) return not_reached;
  return works(bed) ? job.verdict() : no_new_start;
}

TEST_CASE("an allocation that fails costs its work, or at worst its engine", "[exceptions]") {
  const char* const backend = GENERATE("tcp", "shm", "plugin");
  const std::uint64_t count = GENERATE(1, 1'000'000'000);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  const std::uint64_t step = std::getenv("RAILIO_TESTS_EACH_ALLOCATION") != nullptr ? 1 : 23;
  // So that no child has to look at the machine.
  std::ignore = must(detail::system_platform()).machine();
  std::uint64_t first = 1;
  for (bool reached = true; reached;) {
    // Several at once, since many wait out a timeout.
    std::map<std::uint64_t, pid_t> children;
    for (; children.size() < 16; first += step)
      children[first] = start_child([&] { return run_short_of_memory(backend, first, count); });
    reached = false;
    for (const auto& [number, child] : children) {
      const int ending = end_of(child);
      INFO(backend << ", " << count << " allocations from number " << number);
      CHECK((ending == sound ? not_reached : ending) == not_reached);
      reached |= ending != not_reached;
    }
  }
  CHECK(first > 500);
}

/// The test plug-in, which throws from the call that `throwing` names.
class ThrowingBackend final : public Backend {
 public:
  static inline std::atomic<const char*> throwing = "";
  /// If it is set, that call has it fail its engine instead.
  static inline detail::Core* victim = nullptr;
  static inline std::atomic<int> open_lanes = 0;

  explicit ThrowingBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  Path path() const override { return inner_->path(); }
  std::vector<RailInfo> rails() const override { return inner_->rails(); }
  Result<std::vector<RailPair>> pairs(const PeerRails& peer) const override {
    return enter("pairs").pairs(peer);
  }
  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    return enter("register_memory").register_memory(memory);
  }
  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    auto lane = must(enter("open_lane").open_lane(std::move(spec)));
    return std::make_unique<ThrowingLane>(std::move(lane));
  }

 private:
  struct ThrowingLane final : DirectLane {
    explicit ThrowingLane(std::unique_ptr<Lane> lane) : inner(std::move(lane)) { ++open_lanes; }
    ~ThrowingLane() override { --open_lanes; }
    DirectLane& enter(std::string_view call) const {
      throw_in(call);
      return dynamic_cast<DirectLane&>(*inner);
    }
    Bytes address() const override { return enter("address").address(); }
    Status connect(ByteView address) override { return enter("connect").connect(address); }
    DirectLimits limits() const override { return enter("limits").limits(); }
    Posted post(std::span<const WorkRequest> chain) override { return enter("post").post(chain); }
    void reap(Harvest& harvest) override { enter("reap").reap(harvest); }

    std::unique_ptr<Lane> inner;
  };

  static void throw_in(std::string_view call) {
    if (call != throwing.load()) return;
    if (victim == nullptr) throw std::runtime_error("the plug-in is broken");
    victim->mark_failed("a test");
  }
  Backend& enter(std::string_view call) const {
    throw_in(call);
    return *inner_;
  }

  std::unique_ptr<Backend> inner_;
};

BackendFactory throwing_backend() {
  return {"plugin", [](const BackendContext& context) {
            return plugin_backend().create(context).map([](auto inner) -> std::unique_ptr<Backend> {
              return std::make_unique<ThrowingBackend>(std::move(inner));
            });
          }};
}

Ending run_with_throwing_backend(const char* call) {
  const Options options{.backends = {"plugin"}, .log_level = LogLevel::off};
  const IOEngine a = must(IOEngine::create("a", options, {throwing_backend()}));
  const IOEngine b = must(IOEngine::create("b", options, {plugin_backend()}));
  const Buffer local(4096, 1);
  const Buffer remote(4096, 2);
  const Region pool = remote.register_with(b);
  const auto write = [&] {
    const Session session =
        must(a.session(local.register_with(a), must(a.attach(pool.descriptor()))));
    must(finish(session.write(0, 0, 4096)));
  };
  ThrowingBackend::throwing = call;
  try {
    write();
  } catch (const std::exception& error) {
    return has(error.what(), "the plug-in is broken") ? sound : wrong_error;
  }
  return not_reached;
}

TEST_CASE("a plug-in that throws fails the work, whose error has its text", "[exceptions]") {
  const char* const call = GENERATE("pairs", "register_memory", "open_lane", "address", "connect",
                                    "limits", "post", "reap");
  INFO(call);
  CHECK(in_child([&] { return run_with_throwing_backend(call); }) == sound);
}

TEST_CASE("an engine that fails destroys the lanes that it was opening", "[exceptions]") {
  CHECK(in_child([] {
          const Options options{.backends = {"plugin"}, .log_level = LogLevel::off};
          const IOEngine a = must(IOEngine::create("a", options, {plugin_backend()}));
          const IOEngine b = must(IOEngine::create("b", options, {throwing_backend()}));
          const Buffer local(4096, 1);
          const Buffer remote(4096, 2);
          const Region pool = remote.register_with(b);
          ThrowingBackend::victim = detail::Handles::core(b).get();
          ThrowingBackend::throwing = "connect";
          std::ignore = a.session(local.register_with(a), must(a.attach(pool.descriptor())));
          return b.closed() && ThrowingBackend::open_lanes == 0 ? sound : wrong_error;
        }) == sound);
}

TEST_CASE("an accept that waits while its engine fails ends with peer_lost", "[exceptions]") {
  CHECK(in_child([] {
          const IOEngine engine =
              must(IOEngine::create("a", {.log_level = LogLevel::off, .workers = 0}));
          const Listener listener = must(engine.listen("door"));
          // With no worker, the timer runs only once the call below waits.
          detail::Core& core = *detail::Handles::core(engine);
          core.locked(
              [&] { core.timers.add(Seconds(0), [] { throw std::runtime_error("a test"); }); });
          return listener.accept(patience).error().code == ErrorCode::peer_lost ? sound
                                                                                : wrong_error;
        }) == sound);
}

TEST_CASE("what a plug-in's factory holds lasts until its backend is destroyed", "[exceptions]") {
  auto state = std::make_shared<int>();
  const std::weak_ptr<int> watched = state;
  const IOEngine engine =
      must(IOEngine::create("a", {.backends = {"plugin"}},
                            {{"plugin", [state = std::move(state)](const BackendContext& context) {
                                return plugin_backend().create(context);
                              }}}));
  CHECK_FALSE(watched.expired());
  engine.close();
  CHECK(watched.expired());
}

TEST_CASE("a log sink that throws costs only its lines", "[exceptions]") {
  std::atomic<int> lines = 0;
  set_log_sink(
      [&](LogLevel, std::string_view) { throw ++lines; });  // NOLINT(hicpp-exception-baseclass)
  {
    Bed bed("tcp");
    const Options loud{.log_level = LogLevel::debug};
    Pairing p(bed, {.initiator = loud, .target = loud});
    check_both_ways(p);
  }
  set_log_sink({});
  CHECK(lines > 0);
}

TEST_CASE("a child that is forked while another thread logs can log too", "[exceptions]") {
  std::atomic<int> stage = 0;
  set_log_sink([&](LogLevel, std::string_view) {
    if (stage == 0) stage = 1;
    stage.notify_all();
    stage.wait(1);
  });
  Bed bed("tcp");
  const Options loud{.log_level = LogLevel::debug};
  std::thread logging([&] { const Pairing p(bed, {.initiator = loud}); });
  stage.wait(0);
  CHECK(in_child([&] {
          CapturedLog log;
          const IOEngine engine = must(IOEngine::create("child", loud));
          must(engine.connect(engine.endpoint()));
          return log.lines_with("connected") > 0 ? sound : not_reached;
        }) == sound);
  stage = 2;
  stage.notify_all();
  logging.join();
  set_log_sink({});
}

TEST_CASE("a child does not use its parent's in-process registry, whose lock may be held",
          "[exceptions]") {
  const auto neighbours = [] { return must(detail::system_platform()).in_process; };
  const auto parents = neighbours();
  CHECK(neighbours() == parents);
  CHECK(in_child([&] { return neighbours() != parents ? sound : not_reached; }) == sound);
}

}  // namespace
}  // namespace railio::test
