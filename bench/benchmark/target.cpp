#include "benchmark/target.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <list>
#include <map>

#include "benchmark/child_target.h"
#include "benchmark/pool.h"
#include "benchmark/protocol.h"
#include "benchmark/rounds.h"
#include "benchmark/usage.h"
#include "command/common/errors.h"

namespace railio::bench {
namespace {

constexpr std::size_t max_children = 64;

class Target {
 public:
  Target(const std::string& name, Settings settings)
      : settings_(std::move(settings)),
        engine_(must(IOEngine::create(name, options_from(settings_)))),
        streams_(must(engine_.listen(stream_listener))) {}

  const IOEngine& engine() const { return engine_; }

  const Listener& streams() const { return streams_; }

  /// Other initiators wait while a stream or a ping-pong runs.
  void serve_waiting(Seconds timeout) {
    std::ranges::move(engine_.poll(timeout), std::back_inserter(events_));
    for (; !events_.empty(); events_.pop_front()) handle(events_.front());
    const auto channel = streams_.accept(Seconds(0));
    try {
      if (channel) serve_stream(*channel);
    } catch (const std::exception& error) {
      fmt::print(stderr, "railio bench: the stream of '{}': {}\n", channel->peer_name(),
                 error.what());
    }
  }

 private:
  struct Run {
    Workload workload;
    std::optional<Pool> pool;
    std::vector<Region> regions;
    /// For ping-pong.
    std::optional<Rounds> reverse;
    std::list<ChildTarget> children;
    std::optional<Region> reply;
    double cpu_at_reply = 0;
  };

  void handle(const Event& event) {
    if (const auto* lost = std::get_if<PeerLost>(&event)) runs_.erase(lost->id);
    const auto* note = std::get_if<Notification>(&event);
    if (note == nullptr) return;
    try {
      const Request request = decode_request(note->payload);
      if (request.verb == "finish") {
        runs_.erase(note->sender_id);
        return;
      }
      Run& run = runs_[note->sender_id];
      const std::string reply = encode(answer(run, note->sender_id, request));
      run.reply = must(engine_.register_memory(reply_memory_,
                                               {.name = reply_name(note->sender_id, request.number),
                                                .access = Access::read,
                                                .info = as_bytes(reply)}));
      run.cpu_at_reply = cpu_seconds();
      if (request.verb == "pong" && run.reverse) {
        run.reverse->pong(engine_, [this](const Event& other) { events_.push_back(other); });
      }
    } catch (const std::exception& error) {
      fmt::print(stderr, "railio bench: cannot answer '{}': {}\n", note->sender, error.what());
    }
  }

  Reply answer(Run& run, std::uint64_t initiator, const Request& request) {
    try {
      if (request.verb == "prepare") return prepare(run, initiator, request.workload);
      if (request.verb == "check" && run.pool) return check(run);
      if (request.verb == "connect" && run.pool) return connect_back(run, request.endpoint);
      if (request.verb == "pong" && run.reverse) return {};
      if (request.verb == "describe") return {.node = describe_node(engine_)};
      if (request.verb == "start") return start_child(run, request.settings);
      return {.error = fmt::format("request '{}' is unknown or out of sequence", request.verb)};
    } catch (const std::exception& error) {
      return {.error = error.what()};
    }
  }

  Reply prepare(Run& run, std::uint64_t initiator, const Workload& workload) const {
    must(workload.check());
    run.workload = workload;
    run.regions.clear();
    run.regions =
        run.pool.emplace(workload, End::remote).register_with(engine_, pool_prefix(initiator));
    return {};
  }

  Reply check(Run& run) const {
    Reply reply{.cpu_seconds = cpu_seconds() - run.cpu_at_reply};
    if (!run.workload.read) reply.wrong_byte = run.pool->check_and_clear().value_or("");
    reply.engine_memory = peak_memory_beyond(baseline_ + run.pool->host_bytes());
    return reply;
  }

  Reply connect_back(Run& run, const std::string& endpoint) const {
    const auto peer = engine_.connect(endpoint);
    if (!peer) throw Failure(peer.error().message + "; --latency from another host needs --host");
    const Workload back = run.workload.reverse();
    const auto session = engine_.session(Pool(back, End::remote).register_with(engine_, ""),
                                         find_pool(*peer, return_prefix, back.regions));
    run.reverse.emplace(must(session), back, End::remote);
    return {};
  }

  Reply start_child(Run& run, const Settings& wanted) const {
    if (run.children.size() == max_children)
      throw Failure(
          fmt::format("this initiator already has {} child targets, the limit", max_children));
    Settings settings = settings_;
    // The child listens on a port of its own, at the same host.
    std::erase_if(settings,
                  [](const std::string& setting) { return setting.starts_with("port="); });
    settings.push_back("advertise=" + engine_.host());
    for (const std::string& setting : wanted) {
      if (!setting.starts_with("nics=") && !setting.starts_with("workers=")) {
        throw Failure("an initiator may not set " + setting);
      }
      settings.push_back(setting);
    }
    return {.endpoint = run.children.emplace_back(settings).endpoint()};
  }

  const Settings settings_;
  const std::uint64_t baseline_ = resident_bytes();
  std::array<std::byte, 8> reply_memory_{};
  IOEngine engine_;
  Listener streams_;
  std::deque<Event> events_;
  std::map<std::uint64_t, Run> runs_;
};

}  // namespace

void serve(std::string_view command, const Settings& settings, bool json, bool until_input_ends) {
  Target target(fmt::format("{}-target", command), settings);
  const IOEngine& engine = target.engine();
  if (json) {
    fmt::print("{{\"format\": 1, \"endpoint\": \"{}\"}}\n", engine.endpoint());
  } else {
    fmt::print("{}\n", engine.endpoint());
  }
  std::ignore = std::fflush(stdout);
  if (!until_input_ends) {
    fmt::print(stderr, "Waiting for: railio {} --connect ENDPOINT{}\n", command,
               engine.options().host.given()
                   ? ""
                   : "\nThis listens on loopback only. For another host, add --host 0.0.0.0.");
  }
  const bool caller_driven = *engine.options().workers == 0;
  std::array<pollfd, 3> watched = {{{caller_driven ? -1 : engine.fileno(), POLLIN, 0},
                                    {until_input_ends ? STDIN_FILENO : -1, POLLIN, 0},
                                    {target.streams().fileno(), POLLIN, 0}}};
  while (watched[1].revents == 0) {
    poll(watched.data(), watched.size(), caller_driven ? 0 : -1);
    target.serve_waiting(Seconds(caller_driven ? 0.1 : 0));
  }
}

}  // namespace railio::bench
