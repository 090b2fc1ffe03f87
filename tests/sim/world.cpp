#include "tests/sim/world.h"

#include <map>
#include <random>
#include <stdexcept>

#include "backends/rdma/rdma_backend.h"
#include "backends/tcp/tcp_backend.h"

namespace railio::sim {

/// One direction of a connection.
struct Pipe {
  static constexpr std::size_t capacity = 100'000;
  Bytes bytes;
  bool closed = false;
};

namespace {

using control::Address;
using control::Expected;

/// Moves bytes in pieces of random size.
class PipeStream final : public control::Stream {
 public:
  PipeStream(std::shared_ptr<Pipe> in, std::shared_ptr<Pipe> out, std::mt19937_64& random)
      : in_(std::move(in)), out_(std::move(out)), random_(random) {}
  PipeStream(const PipeStream&) = delete;
  PipeStream& operator=(const PipeStream&) = delete;
  ~PipeStream() override { in_->closed = out_->closed = true; }

  Expected<std::size_t> write(std::span<const iovec> from) override {
    if (out_->closed) return control::fault(control::Reason::unreachable, "the pipe is broken");
    return each(from, Pipe::capacity - out_->bytes.size(),
                [this](std::byte* at, std::size_t, std::size_t size) {
                  out_->bytes.insert(out_->bytes.end(), at, at + size);
                });
  }

  Expected<std::size_t> read(std::span<const iovec> into) override {
    Bytes& bytes = in_->bytes;
    if (bytes.empty() && in_->closed)
      return control::fault(control::Reason::unreachable, "the pipe is closed");
    const std::size_t moved =
        each(into, bytes.size(), [&](std::byte* at, std::size_t done, std::size_t size) {
          std::copy_n(bytes.data() + done, size, at);
        });
    bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(moved));
    return moved;
  }

  int fd() const override { return -1; }

 private:
  template <class Copy>
  std::size_t each(std::span<const iovec> parts, std::size_t most, Copy copy) {
    if (most == 0) return 0;
    if (random_() % 4 == 0) most = std::min<std::size_t>(most, 1 + random_() % 100);
    std::size_t done = 0;
    for (const iovec& part : parts) {
      const std::size_t size = std::min(part.iov_len, most - done);
      copy(static_cast<std::byte*>(part.iov_base), done, size);
      done += size;
    }
    return done;
  }

  std::shared_ptr<Pipe> in_;
  std::shared_ptr<Pipe> out_;
  std::mt19937_64& random_;
};

using Backlog = std::deque<std::unique_ptr<control::Stream>>;

class PipeListener final : public control::Listener {
 public:
  PipeListener(Address address, std::shared_ptr<Backlog> backlog)
      : address_(std::move(address)), backlog_(std::move(backlog)) {}

  Expected<std::unique_ptr<control::Stream>> accept() override {
    if (backlog_->empty()) return nullptr;
    auto stream = std::move(backlog_->front());
    backlog_->pop_front();
    return stream;
  }
  Address reachable_at() const override { return address_; }
  int fd() const override { return -1; }

 private:
  Address address_;
  std::shared_ptr<Backlog> backlog_;
};

}  // namespace

class World::Services final : public detail::Clock,
                              public detail::Executor,
                              public control::Network {
 public:
  Services(World& world, std::uint64_t seed) : random(seed), world_(world) {}

  detail::TimePoint now() override { return world_.now(); }
  void sleep(int /*fd*/, detail::TimePoint until) override { world_.turn(until); }
  void pause() override { world_.turn(detail::never); }
  void post(std::function<void()> task) override { tasks.push_back(std::move(task)); }

  Expected<std::unique_ptr<control::Listener>> listen(const Address& address) override {
    auto backlog = std::make_shared<Backlog>();
    const auto port =
        address.port != 0 ? address.port : static_cast<std::uint16_t>(ports_.size() + 1);
    ports_[port] = backlog;
    return std::make_unique<PipeListener>(Address{address.host, port}, std::move(backlog));
  }

  bool is_resolved(const Address& /*address*/) override { return true; }
  Expected<std::vector<Address>> resolve(const Address& address) override {
    return std::vector{address};
  }

  Expected<std::unique_ptr<control::Stream>> dial(const Address& address) override {
    const auto backlog = ports_[address.port].lock();
    if (!backlog) return control::fault(control::Reason::unreachable, "nobody listens");
    const auto there = std::make_shared<Pipe>();
    const auto back = std::make_shared<Pipe>();
    newest = {there, back};
    backlog->push_back(std::make_unique<PipeStream>(there, back, random));
    return std::make_unique<PipeStream>(back, there, random);
  }

  std::mt19937_64 random;
  std::deque<std::function<void()>> tasks;
  std::vector<std::shared_ptr<Pipe>> newest;

 private:
  World& world_;
  std::map<std::uint16_t, std::weak_ptr<Backlog>> ports_;
};

World::World(std::uint64_t seed)
    : fabric_(seed), services_(std::make_shared<Services>(*this, ~seed)) {}

World::~World() {
  fabric_.hold(false);
  for (Member& member : members_) member.frozen = false;
  for (const Member& member : members_) member.engine.close();
}

IOEngine World::add_engine(std::string_view name, const std::vector<Profile>& nics,
                           Options options) {
  options.workers = 0;
  options.poll_mode = PollMode::event;
  const detail::Platform platform{
      services_,
      services_,
      services_,
      [services = services_] { return services->random(); },
      {rdma::backend_factory([host = fabric_.add_host(nics)] { return host; }),
       tcp::backend_factory()},
      [] { return std::vector<std::shared_ptr<GpuRuntime>>(); }};
  const auto engine = create_engine(name, options, platform);
  if (!engine) throw std::runtime_error(to_string(engine.error()));
  return members_.emplace_back(Member{*engine}).engine;
}

void World::freeze(const IOEngine& engine, bool frozen) {
  for (Member& member : members_) {
    if (member.engine.id() == engine.id()) member.frozen = frozen;
  }
}

void World::break_newest_connection() {
  for (const auto& pipe : services_->newest) pipe->closed = true;
}

void World::turn(detail::TimePoint until) {
  bool worked = fabric_.step();
  for (const Member& member : members_) worked |= !member.frozen && member.engine.step();
  if (auto& tasks = services_->tasks; !tasks.empty()) {
    // Helper threads finish in any order.
    std::swap(tasks.front(), tasks[services_->random() % tasks.size()]);
    const auto task = std::move(tasks.front());
    tasks.pop_front();
    task();
    worked = true;
  }
  now_ += std::chrono::microseconds(1);
  if (!worked) now_ = std::clamp(until, now_, now_ + std::chrono::milliseconds(1));
}

void World::run_for(Seconds time) {
  for (const detail::TimePoint end = detail::later(now_, time); now_ < end;) turn(end);
}

}  // namespace railio::sim
