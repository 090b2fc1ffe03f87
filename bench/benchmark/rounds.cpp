#include "benchmark/rounds.h"

#include <algorithm>
#include <deque>
#include <future>
#include <utility>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

End opposite(End end) { return end == End::local ? End::remote : End::local; }

Seconds time_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

Rounds::Rounds(const Session& session, const Workload& workload, End own)
    : session_(session),
      peer_(session_.peer().id()),
      workload_(workload),
      own_(own),
      own_pages_(workload.page_list(own)),
      other_pages_(workload.page_list(opposite(own))) {}

Transfer Rounds::submit(std::uint64_t transfer, const How& how) const {
  const Workload& w = workload_;
  const auto pages = [&](const std::vector<std::uint32_t>& list, End end) {
    return Pages{std::span(list).subspan(transfer * w.pages, w.pages), w.page_stride(end), 0,
                 w.row_stride(end)};
  };
  const auto call = w.source() == own_ ? &Session::write_pages : &Session::read_pages;
  return must((session_.*call)(pages(own_pages_, own_), pages(other_pages_, opposite(own_)),
                               w.row_bytes, w.rows, {}, how));
}

std::vector<double> Rounds::run(std::uint64_t depth, std::uint64_t threads) const {
  std::vector<std::future<std::vector<double>>> others;
  for (std::uint64_t i = 1; i < threads; ++i) {
    others.push_back(std::async(std::launch::async, &Rounds::run_share, this, depth, i, threads));
  }
  std::vector<double> seconds = run_share(depth, 0, threads);
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(seconds));
  return seconds;
}

std::vector<double> Rounds::run_share(std::uint64_t depth, std::uint64_t first,
                                      std::uint64_t step) const {
  std::vector<double> seconds;
  std::deque<std::pair<Transfer, Seconds>> in_flight;
  for (std::uint64_t next = first; next < workload_.transfers || !in_flight.empty();) {
    if (next < workload_.transfers && in_flight.size() < depth) {
      const Seconds called = time_now();
      in_flight.emplace_back(submit(next, {.deadline = Seconds(3600)}), called);
      next += step;
      continue;
    }
    must(in_flight.front().first.wait());
    seconds.push_back((time_now() - in_flight.front().second).count());
    in_flight.pop_front();
  }
  return seconds;
}

// A ping or a pong is an empty notification, which tells it from a request.
void Rounds::await_notification(const IOEngine& engine,
                                const std::function<void(const Event&)>& other) const {
  for (bool arrived = false; !arrived;) {
    const std::vector<Event> events = engine.poll(Seconds(60));
    if (events.empty()) throw Failure("the other end of the ping-pong sent nothing for 60 s");
    for (const Event& event : events) {
      const auto* note = std::get_if<Notification>(&event);
      if (note != nullptr && note->sender_id == peer_ && note->payload.empty()) {
        if (note->error) throw Failure(to_string(*note->error));
        arrived = true;
        continue;
      }
      other(event);
      if (!session_.alive()) throw Failure(session_.explain());
    }
  }
}

std::vector<double> Rounds::ping(const IOEngine& engine) const {
  std::vector<double> seconds;
  seconds.reserve(workload_.transfers);
  Seconds last = time_now();
  for (std::uint64_t i = 0; i < workload_.transfers; ++i) {
    submit(i, {.notify = ByteView()});
    await_notification(engine, [](const Event&) {});
    const Seconds now = time_now();
    seconds.push_back((now - std::exchange(last, now)).count() / 2);
  }
  return seconds;
}

void Rounds::pong(const IOEngine& engine, const std::function<void(const Event&)>& other) const {
  for (std::uint64_t i = 0; i < workload_.transfers; ++i) {
    await_notification(engine, other);
    const Transfer answer = submit(i, {.notify = ByteView()});
    if (i + 1 == workload_.transfers) must(answer.wait());
  }
}

}  // namespace railio::bench
