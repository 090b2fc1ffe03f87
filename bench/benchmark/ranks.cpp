#include "benchmark/ranks.h"

#include <array>
#include <cstdlib>
#include <map>
#include <thread>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

constexpr std::string_view ranks_listener = "bench1.ranks";
constexpr Seconds join_timeout{120};
constexpr std::uint64_t default_master_port = 29500;

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::uint64_t number_in(const char* name, std::uint64_t otherwise) {
  if (variable(name).empty()) return otherwise;
  const auto number = parse_size(variable(name));
  if (!number)
    throw UsageError(fmt::format("{} is '{}', which is not a number", name, variable(name)));
  return *number;
}

/// From a list such as "gpu[07-09,12],other".
std::string first_node(const std::string& list) {
  std::string node;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      node += list[at];
      continue;
    }
    node += list.substr(at + 1, list.find_first_not_of("0123456789", at + 1) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return node;
}

IOEngine rank_engine(const Launch& launch, const Options& given) {
  if (given.secret->empty()) {
    throw UsageError(
        "ranks need a shared secret; start the launcher with RAILIO_SECRET=$(openssl rand -hex "
        "16), "
        "or pass --alone");
  }
  const std::size_t colon = launch.rendezvous.rfind(':');
  if (colon == std::string::npos) {
    throw UsageError("the launcher does not say where rank 0 is; pass --rendezvous HOST:PORT");
  }
  Options options{.host = given.host, .backends = {"tcp"}, .secret = given.secret};
  if (!given.host.given() && !launch.on_one_host) options.host = "0.0.0.0";
  if (launch.rank == 0) must(options.set("port", launch.rendezvous.substr(colon + 1)));
  options.peer_timeout = given.peer_timeout;
  options.poll_mode = PollMode::event;
  return must(IOEngine::create(std::to_string(launch.rank), options));
}

Channel join(const IOEngine& engine, const std::string& rendezvous) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const auto channel = engine.connect(rendezvous).and_then([](const Peer& first) {
      return first.channel(ranks_listener);
    });
    if (channel || channel.error().code == ErrorCode::denied ||
        std::chrono::steady_clock::now() - start > join_timeout) {
      return must(channel);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

/// As a stream of lines, since a value may be longer than a message.
void send_value(const Channel& channel, const Json& value) {
  const std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  for (ByteView rest = as_bytes(line); !rest.empty();) {
    rest = rest.subspan(must(channel.write(rest)));
  }
}

Json receive_value(const Channel& channel) {
  std::string line;
  while (!line.ends_with('\n')) {
    const auto part = channel.recv();
    if (!part || !*part) throw Failure(fmt::format("rank {} has ended", channel.peer_name()));
    line += as_text((*part)->data());
  }
  return Json::parse(line);
}

}  // namespace

std::optional<Launch> Launch::from_environment() {
  // The innermost launcher first: torchrun and mpirun are often started by Slurm.
  constexpr std::array<std::array<const char*, 4>, 4> launchers = {{
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
       "OMPI_COMM_WORLD_LOCAL_SIZE"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
  }};
  for (const auto& [rank, size, local_rank, local_size] : launchers) {
    if (variable(rank).empty() || variable(size).empty()) continue;
    Launch launch{number_in(rank, 0), number_in(size, 1),
                  number_in(local_rank, number_in("SLURM_LOCALID", 0)), ""};
    if (launch.size < 2) return std::nullopt;
    if (launch.rank >= launch.size)
      throw UsageError(
          fmt::format("{}={} is not below {}={}", rank, launch.rank, size, launch.size));
    launch.on_one_host = variable(local_size).empty() ? number_in("SLURM_STEP_NUM_NODES", 0) == 1
                                                      : number_in(local_size, 0) == launch.size;
    std::string host = launch.on_one_host ? "127.0.0.1" : variable("MASTER_ADDR");
    if (host.empty()) host = first_node(variable("SLURM_STEP_NODELIST"));
    if (host.find(':') != std::string::npos) host = fmt::format("[{}]", host);
    // torchrun's own store has MASTER_PORT.
    const std::uint64_t port = number_in("MASTER_PORT", default_master_port) + 1;
    if (!host.empty()) launch.rendezvous = fmt::format("{}:{}", host, port);
    return launch;
  }
  return std::nullopt;
}

Ranks::Ranks(const Launch& launch, const Options& options)
    : rank_(launch.rank), engine_(rank_engine(launch, options)), host_(*engine_.options().host) {
  if (rank_ != 0) {
    channels_.push_back(join(engine_, launch.rendezvous));
    return;
  }
  const Listener listener = must(engine_.listen(ranks_listener));
  std::map<std::uint64_t, Channel> joined;
  while (joined.size() + 1 < launch.size) {
    const auto channel = listener.accept(join_timeout);
    if (!channel)
      throw Failure(fmt::format("only {} of {} ranks joined", joined.size() + 1, launch.size));
    const std::uint64_t rank = parse_size(channel->peer_name()).value_or(0);
    if (rank == 0 || rank >= launch.size || !joined.emplace(rank, *channel).second) {
      throw Failure(fmt::format(
          "rank '{}' joined twice, or from another job; give each job its own --rendezvous",
          channel->peer_name()));
    }
  }
  for (const auto& [rank, channel] : joined) channels_.push_back(channel);
}

Json Ranks::gather(const Json& value, std::uint64_t count) const {
  if (rank_ != 0) {
    send_value(channels_.front(), value);
    return receive_value(channels_.front());
  }
  const auto others = std::span(channels_).first(count - 1);
  Json all = Json::array({value});
  for (const Channel& channel : others) all.push_back(receive_value(channel));
  for (const Channel& channel : others) send_value(channel, all);
  return all;
}

void Ranks::finish() const {
  gather("done", channels_.size() + 1);
  // Closing flushes rank 0's replies before it exits. It may fail if a rank has already left.
  for (const Channel& channel : channels_) std::ignore = channel.close();
}

}  // namespace railio::bench
