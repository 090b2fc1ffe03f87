#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "engine/disk/disk_queue.h"

namespace railio::test {

/// A disk that a test can hold up and break. It carries out requests one by one, on real files.
class TestDisk {
 public:
  using Request = detail::DiskRequest;

  TestDisk() = default;
  TestDisk(const TestDisk&) = delete;
  TestDisk& operator=(const TestDisk&) = delete;
  ~TestDisk() = default;

  /// For Platform::disk_queue. This outlives the engine.
  std::unique_ptr<detail::DiskQueue> make_queue() {
    ++queues_;
    return std::make_unique<Queue>(*this);
  }
  int queues() const { return queues_; }

  /// Requests of this kind wait until the result is reset.
  [[nodiscard]] std::shared_ptr<void> hold(Request::Kind kind) {
    change([&] { held_[kind] = true; });
    return {this, [this, kind](void*) { change([&] { held_[kind] = false; }); }};
  }
  void fail_next(Request::Kind kind, int error) {
    change([&] { failures_[kind] = error; });
  }
  /// From now on, a call moves at most one of its vectors, and this much of it.
  void shorten_to(std::size_t bytes) {
    change([&] { most_ = bytes; });
  }
  std::size_t waiting() {
    const std::lock_guard lock(mutex_);
    return requests_.size();
  }

 private:
  struct Queue final : detail::DiskQueue {
    explicit Queue(TestDisk& owner) : disk(owner) {}
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;
    ~Queue() override { const std::lock_guard in_no_request(disk.running_); }
    const char* name() const override { return "a test's disk"; }
    void submit(Request& request) override {
      disk.change([&] { disk.requests_.push_back(&request); });
    }
    TestDisk& disk;
  };

  struct Shortened final : Request {
    Shortened(Request& request, std::size_t most) : Request(request), whole(request) {
      first = {vectors.front().iov_base, std::min(vectors.front().iov_len, most)};
      vectors = {&first, 1};
    }
    int prepare() noexcept override { return whole.prepare(); }
    void ended(std::int64_t result) noexcept override { whole.ended(result); }
    Request& whole;
    iovec first{};
  };

  void change(const std::function<void()>& edit) {
    const std::lock_guard lock(mutex_);
    edit();
    changed_.notify_all();
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto next = [this] {
      return std::ranges::find_if(requests_, [this](Request* each) { return !held_[each->kind]; });
    };
    while (changed_.wait(lock, stop, [&] { return next() != requests_.end(); })) {
      Request& request = **next();
      requests_.erase(next());
      const int error = std::exchange(failures_[request.kind], 0);
      const std::size_t most = request.kind == Request::Kind::sync ? 0 : most_;
      lock.unlock();
      if (const std::lock_guard running(running_); error != 0) {
        request.ended(-error);
      } else if (most != 0) {
        Shortened part(request, most);
        execute(part);
      } else {
        execute(request);
      }
      lock.lock();
    }
  }

  std::atomic<int> queues_ = 0;
  std::mutex running_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Request*> requests_;
  std::map<Request::Kind, bool> held_;
  std::map<Request::Kind, int> failures_;
  std::size_t most_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace railio::test
