#include "tests/sim/pipes.h"

#include <algorithm>

namespace railio::sim {

using control::Address;
using control::Expected;
using control::Reason;

class Pipes::End final : public control::Stream {
 public:
  End(Pipes& pipes, std::shared_ptr<Connection> connection, std::size_t side)
      : pipes_(pipes),
        connection_(std::move(connection)),
        in_(connection_->directions[side]),
        out_(connection_->directions[1 - side]) {}
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() override {
    if (connection_->silent) return;
    in_.closed = out_.closed = true;
    ++pipes_.activity_;
  }

  Expected<std::size_t> write(std::span<const iovec> from) override {
    constexpr std::size_t capacity = 100'000;
    if (out_.closed && pipes_.now_ >= connection_->resumes)
      return control::fault(Reason::ended, "the pipe is broken");
    if (out_.bytes.empty() && pipes_.latency_ > detail::Duration::zero()) {
      pipes_.arrivals_.push_back(out_.arrival = pipes_.now_ + pipes_.latency_);
    }
    return each(from, capacity - out_.bytes.size(),
                [this](std::byte* at, std::size_t, std::size_t size) {
                  out_.bytes.insert(out_.bytes.end(), at, at + size);
                });
  }

  Expected<std::size_t> read(std::span<const iovec> into) override {
    Bytes& bytes = in_.bytes;
    if (pipes_.now_ < connection_->resumes) return 0;
    if (bytes.empty() && in_.closed) return control::fault(Reason::ended, "the pipe is closed");
    if (connection_->silent || pipes_.now_ < in_.arrival) return 0;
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
    if (pipes_.random_() % 4 == 0) most = std::min<std::size_t>(most, 1 + pipes_.random_() % 100);
    std::size_t done = 0;
    for (const iovec& part : parts) {
      const std::size_t size = std::min(part.iov_len, most - done);
      copy(static_cast<std::byte*>(part.iov_base), done, size);
      done += size;
    }
    pipes_.activity_ += done;
    return done;
  }

  Pipes& pipes_;
  std::shared_ptr<Connection> connection_;
  Connection::Direction& in_;
  Connection::Direction& out_;
};

class Pipes::Port final : public control::Listener {
 public:
  Port(Address address, std::shared_ptr<Backlog> backlog)
      : address_(std::move(address)), backlog_(std::move(backlog)) {}

  Expected<std::unique_ptr<control::Stream>> accept() override {
    if (backlog_->streams.empty()) return nullptr;
    auto stream = std::move(backlog_->streams.front());
    backlog_->streams.pop_front();
    return stream;
  }
  control::Reachability reachable_at() const override { return {address_}; }
  int fd() const override { return -1; }

 private:
  Address address_;
  std::shared_ptr<Backlog> backlog_;
};

class Pipes::HostNetwork final : public control::Network {
 public:
  HostNetwork(Pipes& pipes, std::size_t host) : pipes_(pipes), host_(host) {}

  Expected<std::unique_ptr<control::Listener>> listen(const Address& address) override {
    auto backlog = std::make_shared<Backlog>(Backlog{host_});
    const auto port =
        address.port != 0 ? address.port : static_cast<std::uint16_t>(pipes_.ports_.size() + 1);
    pipes_.ports_[port] = backlog;
    return std::make_unique<Port>(Address{address.host, port}, std::move(backlog));
  }

  bool is_resolved(const Address& /*address*/) override { return true; }
  Expected<std::vector<Address>> resolve(const Address& address) override {
    return std::vector{address};
  }

  Expected<std::unique_ptr<control::Stream>> dial(const Address& address) override {
    const auto backlog = pipes_.ports_[address.port].lock();
    if (!backlog || pipes_.crashed_.contains(backlog->host) || pipes_.crashed_.contains(host_)) {
      return control::fault(Reason::refused, "nobody listens");
    }
    const auto connection = std::make_shared<Connection>(Connection{{host_, backlog->host}});
    pipes_.connections_.push_back(connection);
    for (const std::size_t host : connection->hosts)
      pipes_.delay(*connection, pipes_.partitioned_until_[host]);
    backlog->streams.push_back(std::make_unique<End>(pipes_, connection, 1));
    return std::make_unique<End>(pipes_, connection, 0);
  }

 private:
  Pipes& pipes_;
  const std::size_t host_;
};

std::shared_ptr<control::Network> Pipes::network_of(std::size_t host) {
  return std::make_shared<HostNetwork>(*this, host);
}

std::size_t Pipes::connections() {
  std::erase_if(connections_, [](const auto& c) { return c->silent || c->directions[0].closed; });
  return connections_.size();
}

void Pipes::damage(std::size_t connection, Fault fault) {
  Connection& damaged = *connections_.at(connection);
  ++activity_;
  if (fault == Fault::silence) {
    damaged.silent = true;
  } else {
    for (Connection::Direction& direction : damaged.directions)
      direction = {.bytes = {}, .closed = true};
  }
}

void Pipes::delay(Connection& connection, detail::TimePoint until) {
  if (until <= std::max(now_, connection.resumes)) return;
  resumptions_.insert(connection.resumes = until);
}

void Pipes::partition(std::size_t host, detail::Duration time, detail::Duration back_off) {
  partitioned_until_[host] = std::max(partitioned_until_[host], now_ + time);
  for (std::size_t i = connections(); i-- > 0;) {
    if (std::ranges::count(connections_[i]->hosts, host) == 0) continue;
    delay(*connections_[i], now_ + time + back_off / 1024 * static_cast<int>(random_() % 1024));
  }
}

void Pipes::crash(std::size_t host) {
  crashed_.insert(host);
  for (std::size_t i = connections(); i-- > 0;) {
    if (std::ranges::count(connections_[i]->hosts, host) > 0) damage(i, Fault::reset);
  }
}

detail::TimePoint Pipes::next_due() {
  // Those of the last turn may not have been looked at yet.
  while (!arrivals_.empty() && arrivals_.front() + std::chrono::microseconds(2) < now_)
    arrivals_.pop_front();
  resumptions_.erase(resumptions_.begin(),
                     resumptions_.lower_bound(now_ - std::chrono::microseconds(2)));
  return std::min(arrivals_.empty() ? detail::never : arrivals_.front(),
                  resumptions_.empty() ? detail::never : *resumptions_.begin());
}

}  // namespace railio::sim
