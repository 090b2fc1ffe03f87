#include "target.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <map>

#include "errors.h"
#include "pool.h"
#include "protocol.h"

namespace railio::bench {
namespace {

class Target {
 public:
  Target(const std::string& name, const Options& options)
      : baseline_(resident_bytes()),
        engine_(must(IOEngine::create(name, options))),
        streams_(must(engine_.listen(stream_listener))) {}

  const IOEngine& engine() const { return engine_; }

  const Listener& streams() const { return streams_; }

  /// Other initiators wait meanwhile.
  void serve_waiting_stream() const {
    const auto channel = streams_.accept(Seconds(0));
    try {
      if (channel) serve_stream(*channel);
    } catch (const std::exception& error) {
      fmt::print(stderr, "railio bench: the stream of '{}': {}\n", channel->peer_name(),
                 error.what());
    }
  }

  void handle(const Event& event) {
    if (const auto* lost = std::get_if<PeerLost>(&event)) runs_.erase(lost->id);
    const auto* note = std::get_if<Notification>(&event);
    if (note == nullptr) return;
    try {
      const Order order = decode_order(note->payload);
      if (order.verb == "finish") {
        runs_.erase(note->sender_id);
        return;
      }
      const std::string reply = encode(obey(note->sender_id, order));
      runs_[note->sender_id].reply = must(
          engine_.register_memory(reply_memory_, {.name = reply_name(note->sender_id, order.number),
                                                  .access = Access::read,
                                                  .info = as_bytes(reply)}));
    } catch (const std::exception& error) {
      fmt::print(stderr, "railio bench: cannot answer '{}': {}\n", note->sender, error.what());
    }
  }

 private:
  struct Run {
    std::optional<Pool> pool;
    std::vector<Region> regions;
    std::optional<Region> reply;
  };

  Reply obey(std::uint64_t initiator, const Order& order) {
    Run& run = runs_[initiator];
    Reply reply;
    try {
      if (order.verb == "prepare") {
        must(order.workload.check());
        run.regions.clear();
        run.regions = run.pool.emplace(order.workload, End::remote)
                          .register_with(engine_, pool_prefix(initiator));
      } else if (order.verb == "check" && run.pool) {
        if (!order.workload.read) reply.wrong_byte = run.pool->check_and_clear().value_or("");
        const std::uint64_t others = baseline_ + run.pool->host_bytes();
        reply.engine_memory = std::max(peak_resident_bytes(), others) - others;
      } else {
        reply.error = "it does not know the order " + order.verb;
      }
    } catch (const std::exception& error) {
      reply.error = error.what();
    }
    return reply;
  }

  std::uint64_t baseline_;
  std::array<std::byte, 8> reply_memory_{};
  IOEngine engine_;
  Listener streams_;
  std::map<std::uint64_t, Run> runs_;
};

}  // namespace

void serve(std::string_view command, const Options& options, bool json, bool until_input_ends) {
  Target target(fmt::format("{}-target", command), options);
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
  std::array<pollfd, 3> watched = {{{engine.fileno(), POLLIN, 0},
                                    {until_input_ends ? STDIN_FILENO : -1, POLLIN, 0},
                                    {target.streams().fileno(), POLLIN, 0}}};
  while (watched[1].revents == 0) {
    poll(watched.data(), watched.size(), caller_driven ? 0 : -1);
    for (const Event& event : engine.poll(Seconds(caller_driven ? 0.1 : 0))) target.handle(event);
    target.serve_waiting_stream();
  }
}

ChildTarget::ChildTarget(const std::vector<std::string>& settings) {
  std::vector<std::string> words = {"railio", "bench", "--listen", "--until-input-ends"};
  for (const std::string& setting : settings) words.push_back("--option=" + setting);
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Failure("cannot make a socket for the target");
  }
  link_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  if (posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) != 0)
    pid_ = -1;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  char next = 0;
  while (read(link_, &next, 1) == 1 && next != '\n') endpoint_ += next;
  if (next != '\n') {
    stop();
    throw Failure("the target did not start");
  }
}

void ChildTarget::stop() {
  close(link_);
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
}

}  // namespace railio::bench
