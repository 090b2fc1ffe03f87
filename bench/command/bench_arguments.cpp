#include "command/bench_arguments.h"

#include <algorithm>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

CLI::Validator size_from(std::uint64_t least) {
  return {[least](std::string& text) {
            const auto size = parse_size(text);
            if (!size) return size.error().message;
            text = std::to_string(*size);
            return *size >= least ? ""
                                  : fmt::format("it must be at least {}, not {}", least, *size);
          },
          ""};
}

void declare_sweep(CLI::App& bench, Sweep& sweep) {
  const auto values = [&](const char* flag, Values& list, const char* help,
                          std::uint64_t least = 1) {
    const auto read = [&list, flag, least](const std::string& text) {
      try {
        list = parse_values(text, least);
      } catch (const Failure& failure) {
        throw CLI::ValidationError(flag, failure.what());
      }
    };
    bench.add_option_function<std::string>(flag, read, help)
        ->type_name("N")
        ->group("Each takes one value, or sweeps a list such as 1,2,8 or a range such as 256..1M");
  };
  values("--page-size", sweep.page_size, "Bytes in a page, such as 4KiB, instead of a workload");
  values("--pages", sweep.pages, "The batch: pages that a transfer moves in each region");
  values("--depth", sweep.depth, "Transfers that each thread has in flight (4)");
  values("--threads", sweep.threads, "Threads that submit (1)");
  values("--workers", sweep.workers, "Threads of each engine (its default; for --latency, 0)", 0);
  values("--qps", sweep.qps, "QPs for each NIC, or TCP connections (2)");
  values("--nic-count", sweep.nic_count, "NICs that the session stripes over (the nearest)");
}

void declare_modes(CLI::App& bench, BenchArguments& a) {
  auto* latency = bench.add_flag("--latency", a.latency,
                                 "Ping-pong a write with a notification, of --page-size (64)");
  for (const char* flag : {"--op", "--workload", "--depth", "--threads"}) latency->excludes(flag);
  auto* matrix =
      bench.add_flag("--matrix", a.matrix, "Run on each pair of a local and a remote NIC");
  bench.add_flag("--all", a.all, "Run on all GPUs at once, or for host memory, on all NICs")
      ->excludes(matrix);
  auto* alone = bench.add_flag("--alone", a.alone, "Ignore torchrun, mpirun or Slurm");
  bench.add_option("--rendezvous", a.rendezvous, "Where rank 0 listens (as the launcher says)")
      ->type_name("HOST:PORT")
      ->excludes(alone);
}

void declare_flags(CLI::App& bench, BenchArguments& a) {
  const auto number = [&](const char* flag, std::uint64_t& value, const char* help,
                          std::uint64_t least = 1) {
    bench.add_option(flag, value, help)->transform(size_from(least))->type_name("N");
  };
  const auto setting = [&](const char* flag, const char* option, Settings& list, const char* help) {
    return add_setting(bench, flag, option, list, help);
  };
  auto* listen = bench.add_flag("--listen", a.listen, "Be the target: print an endpoint and serve");
  auto* connect =
      bench.add_option("--connect", a.connect, "Use a listening target instead of starting one")
          ->type_name("ENDPOINT")
          ->check(not_empty)
          ->excludes(listen);
  setting("--host", "host", a.own, "The address to listen on (127.0.0.1)");
  setting("--port", "port", a.own, "The port to listen on (any)");
  setting("--advertise", "advertise", a.own, "The HOST or HOST:PORT to put in the endpoint");
  setting("--backend", "backends", a.both, "shm, rdma or tcp (the best that works)");
  setting("--nics", "nics", a.own, "This process's RDMA devices, separated by commas (all)");
  setting("--target-nics", "nics", a.target, "Those of the target that it starts (all)")
      ->excludes(listen)
      ->excludes(connect);
  bench.add_option("--op", a.op, "(write)")->check(CLI::IsMember({"read", "write", "stream"}));
  bench
      .add_option(
          "--memory", a.memory,
          "allocated is the engine's own; offload is one engine's GPU and pinned memory; file and "
          "peer-file move allocated memory to and from files in TMPDIR or /var/tmp (host)")
      ->check(CLI::IsMember({"host", "allocated", "gpu", "offload", "file", "peer-file"}));
  bench.add_flag("--in-order", a.in_order, "The other end's pages follow each other");
  auto* workload = bench.add_option("--workload", a.workload, "(llama70b)")
                       ->check(CLI::IsMember(Workload::names()));
  declare_sweep(bench, a.sweep);
  bench.get_option("--page-size")->excludes(workload);
  declare_modes(bench, a);
  number("--regions", a.sweep.regions, "Regions on each side");
  number("--transfers", a.sweep.transfers, "Transfers in a round, each on pages of its own");
  number("--rounds", a.schedule.rounds, "Measured rounds (5)");
  number("--warmup", a.schedule.warmup, "Rounds before those (1)", 0);
  number("--spread", a.spread, "How many times the moved pages the pool holds (2)");
  number("--message-size", a.stream.message_bytes, "For a stream: bytes in a message (64)");
  number("--messages", a.stream.messages, "For a stream: messages in a round");
  number("--batch", a.stream.batch, "For a stream: messages in each call (1)");
  number("--ring-size", a.ring_bytes, "For a stream: bytes in each ring (1MiB, or two messages)");
  bench.add_flag("--ping-pong", a.stream.ping_pong,
                 "For a stream: each message comes back before the next goes");
  bench.add_flag("--poll", a.stream.poll, "For a stream: call again and again, instead of waiting");
  add_any_setting(bench, a.both, "An engine option, for the target that it starts too")
      ->check([](const std::string& text) {
        const std::string name = text.substr(0, text.find('='));
        // Two engines cannot share these.
        return name == "port" || name == "advertise" ? "use --" + name : "";
      });
  auto* json = bench.add_flag("--json", a.json, "Print the result as JSON");
  bench.add_flag("--csv", a.csv, "Print the result as CSV")->excludes(json);
  bench.add_flag("-q,--quiet", a.quiet, "Show no progress");
  bench
      .add_flag("--until-input-ends", a.until_input_ends,
                "With --listen: end when standard input does")
      ->needs(listen);
}

/// A flag that the chosen op would ignore is most likely a mistake.
void check_flags(const CLI::App& bench, const BenchArguments& a) {
  const auto others = a.op == "stream"
                          ? std::vector{"--memory",  "--workload",  "--page-size", "--pages",
                                        "--regions", "--transfers", "--depth",     "--spread",
                                        "--threads", "--workers",   "--qps",       "--nic-count",
                                        "--matrix",  "--all",       "--csv",       "--in-order"}
                          : std::vector{"--message-size", "--messages",  "--batch",
                                        "--ring-size",    "--ping-pong", "--poll"};
  // The channel checks these too, but its errors do not name the flags.
  const std::uint64_t ring = a.ring_bytes != 0 ? a.ring_bytes : limits::most_ring_bytes;
  if (ring < limits::least_ring_bytes || ring > limits::most_ring_bytes) {
    throw CLI::ValidationError("--ring-size",
                               fmt::format("it must be from 4KiB to 1GiB, not {}", ring));
  }
  if (a.stream.message_bytes > ring / 2) {
    throw CLI::ValidationError("--message-size",
                               fmt::format("{} is more than half the ring, which is {}",
                                           a.stream.message_bytes, ring / 2));
  }
  const auto names_backends = [](const std::string& text) { return text.starts_with("backends="); };
  if (bench.count("--backend") > 0 && std::ranges::count_if(a.both, names_backends) > 1) {
    throw CLI::ValidationError("--backend", "it does not go with -o backends");
  }
  for (const char* flag : others) {
    if (bench.count(flag) > 0) throw CLI::ValidationError(flag, "it does not go with --op " + a.op);
  }
}

}  // namespace

void BenchArguments::declare(CLI::App& bench) {
  declare_flags(bench, *this);
  bench.callback([&bench, this] {
    check_flags(bench, *this);
    schedule.show_progress = !quiet;
    // Inserted first, so that any other setting of the workers overrides it.
    if (latency) both.insert(both.begin(), "workers=0");
  });
}

std::vector<Point> BenchArguments::points() const {
  Point base{.schedule = schedule};
  Workload& w = base.workload;
  if (latency || !sweep.page_size.empty()) {
    w.name = "pages";
    w.row_bytes = w.remote_row_stride = 64;
  } else {
    w = must(Workload::named(workload.empty() ? "llama70b" : workload));
  }
  w.read = op == "read";
  w.in_files = memory.ends_with("file");
  w.allocated = memory == "allocated" || w.in_files;
  w.gpu = memory == "gpu" || memory == "offload";
  w.offload = has_no_target();
  w.in_order = in_order;
  w.spread = spread;
  w.ping_pong = latency;
  if (latency) base.schedule.depth = 1;
  return points_of(sweep, base);
}

Stream BenchArguments::stream_with_defaults() const {
  constexpr std::uint64_t round_bytes = 128 << 20;
  Stream whole = stream;
  const std::uint64_t most = whole.ping_pong ? 20'000 : 2'000'000;
  if (whole.messages == 0)
    whole.messages = std::clamp<std::uint64_t>(round_bytes / whole.message_bytes, 1, most);
  if (whole.ping_pong && whole.messages < 2)
    throw UsageError(fmt::format("--ping-pong needs at least 2 messages, not {}", whole.messages));
  return whole;
}

}  // namespace railio::bench
