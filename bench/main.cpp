#include <CLI/CLI.hpp>
#include <algorithm>
#include <optional>

#include "errors.h"
#include "report.h"
#include "target.h"

namespace railio::bench {
namespace {

constexpr int usage_error = 2;

struct Arguments {
  bool listen = false;
  bool until_input_ends = false;
  bool json = false;
  bool quiet = false;
  std::string connect;
  std::string op = "write";
  std::string memory = "host";
  std::string workload;
  // 0 where not given.
  std::uint64_t page_size = 0;
  std::uint64_t pages = 0;
  std::uint64_t regions = 0;
  std::uint64_t transfers = 0;
  std::uint64_t spread = Workload().spread;
  Schedule schedule;

  // Engine options, as "name=value".
  std::vector<std::string> both;
  std::vector<std::string> own;
  std::vector<std::string> target;
};

CLI::Validator size_from(std::uint64_t least) {
  return {[least](std::string& text) {
            const auto size = parse_size(text);
            if (!size) return size.error().message;
            text = std::to_string(*size);
            return *size >= least ? "" : fmt::format("it must be at least {}", least);
          },
          ""};
}

void declare(CLI::App& bench, Arguments& a) {
  const auto number = [&](const char* flag, std::uint64_t& value, const char* help,
                          std::uint64_t least = 1) {
    bench.add_option(flag, value, help)->transform(size_from(least))->type_name("N");
  };
  const auto setting = [&](const char* flag, const char* option, std::vector<std::string>& list,
                           const char* help) {
    return bench.add_option_function<std::string>(
        flag,
        [&list, option](const std::string& v) { list.push_back(fmt::format("{}={}", option, v)); },
        help);
  };
  auto* listen = bench.add_flag("--listen", a.listen, "Be the target: print an endpoint and serve");
  auto* connect =
      bench.add_option("--connect", a.connect, "Use a listening target instead of starting one")
          ->type_name("ENDPOINT")
          ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; })
          ->excludes(listen);
  setting("--host", "host", a.own, "The address to listen on (127.0.0.1)");
  setting("--port", "port", a.own, "The port to listen on (any)");
  setting("--advertise", "advertise", a.own, "The HOST or HOST:PORT to put in the endpoint");
  setting("--backend", "backends", a.both, "rdma or tcp (the best that works)");
  setting("--nics", "nics", a.own, "This process's RDMA devices, separated by commas (all)");
  setting("--target-nics", "nics", a.target, "Those of the target that it starts (all)")
      ->excludes(listen)
      ->excludes(connect);
  bench.add_option("--op", a.op, "(write)")->check(CLI::IsMember({"read", "write"}));
  bench.add_option("--memory", a.memory, "(host)")->check(CLI::IsMember({"host", "gpu"}));
  auto* workload = bench.add_option("--workload", a.workload, "(llama70b)")
                       ->check(CLI::IsMember(Workload::names()));
  number("--page-size", a.page_size, "Bytes in a page, such as 4KiB, instead of a workload");
  bench.get_option("--page-size")->excludes(workload);
  number("--pages", a.pages, "Pages that a transfer moves in each region");
  number("--regions", a.regions, "Regions on each side");
  number("--transfers", a.transfers, "Transfers in a round, each on pages of its own");
  number("--depth", a.schedule.depth, "Transfers in flight (4)");
  number("--rounds", a.schedule.rounds, "Measured rounds (5)");
  number("--warmup", a.schedule.warmup, "Rounds before those (1)", 0);
  number("--spread", a.spread, "How many times the moved pages the pool holds (2)");
  bench
      .add_option_function<std::vector<std::string>>(
          "-o,--option",
          [&a](const auto& settings) {
            // In front, so that a flag of its own wins.
            a.both.insert(a.both.begin(), settings.begin(), settings.end());
          },
          "An engine option, for the target that it starts too")
      ->type_name("NAME=VALUE")
      ->check([](const std::string& text) {
        const std::string name = text.substr(0, text.find('='));
        if (name == text) return "'" + text + "' is not NAME=VALUE";
        // Two engines cannot share these.
        return name == "port" || name == "advertise" ? "use --" + name : "";
      });
  bench.add_flag("--json", a.json, "Print the result as JSON");
  bench.add_flag("-q,--quiet", a.quiet, "Show no progress");
  bench
      .add_flag("--until-input-ends", a.until_input_ends,
                "With --listen: end when standard input does")
      ->needs(listen);
}

std::vector<std::string> operator+(std::vector<std::string> a, const std::vector<std::string>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Options options_from(const std::vector<std::string>& settings) {
  Options options;
  for (const std::string_view setting : settings) {
    const std::size_t equals = setting.find('=');
    must(options.set(setting.substr(0, equals), setting.substr(equals + 1)));
  }
  must(options.resolved());
  return options;
}

Workload workload_from(const Arguments& a) {
  constexpr std::uint64_t round_bytes = 64 << 20;
  Workload w;
  if (a.page_size == 0) {
    w = must(Workload::named(a.workload.empty() ? "llama70b" : a.workload));
  } else {
    w.name = "pages";
    w.row_bytes = w.remote_row_stride = a.page_size;
    w.pages = std::max<std::uint64_t>(1, round_bytes / a.page_size);
  }
  if (a.pages != 0) w.pages = a.pages;
  if (a.regions != 0) w.regions = a.regions;
  if (a.transfers != 0) {
    w.transfers = a.transfers;
  } else if (a.page_size != 0) {
    w.transfers =
        std::clamp<std::uint64_t>(round_bytes / a.page_size / w.pages / w.regions, 1, 1024);
  }
  w.read = a.op == "read";
  w.gpu = a.memory == "gpu";
  w.spread = a.spread;
  must(w.check());
  return w;
}

void run(Arguments a) {
  const Options options = options_from(a.both + a.own);
  if (a.listen) return serve(options, a.json, a.until_input_ends);
  const Workload workload = workload_from(a);
  a.schedule.show_progress = !a.quiet;
  std::optional<ChildTarget> child;
  const std::string endpoint =
      a.connect.empty() ? child.emplace(a.both + a.target).endpoint() : a.connect;
  const Measurement measurement = measure(options, endpoint, workload, a.schedule);
  fmt::print("{}", a.json ? json_report(workload, a.schedule, measurement)
                          : text_report(workload, measurement));
}

int run_command(int argc, char** argv) {
  CLI::App app("Moves host and GPU memory between processes and nodes.", "railio");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(0, 1);
  Arguments arguments;
  declare(
      *app.add_subcommand("bench", "Move a workload between two processes, and check every byte"),
      arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_error;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return usage_error;
  }
  run(std::move(arguments));
  return 0;
}

}  // namespace
}  // namespace railio::bench

int main(int argc, char** argv) {
  try {
    return railio::bench::run_command(argc, argv);
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "railio: %s\n", error.what());
    return 1;
  }
}
