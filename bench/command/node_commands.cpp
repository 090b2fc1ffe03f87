// railio topo and railio doctor.
#include <iostream>
#include <memory>

#include "benchmark/target.h"
#include "command/commands.h"
#include "command/common/errors.h"
#include "command/doctor.h"
#include "command/topo.h"

namespace railio::bench {
namespace {

struct NodeArguments {
  Settings settings;
  bool json = false;
  std::string input;
  std::string connect;
  bool listen = false;
  bool until_input_ends = false;
};

std::shared_ptr<NodeArguments> declare_common(CLI::App& command) {
  auto a = std::make_shared<NodeArguments>();
  add_setting(command, "--nics", "nics", a->settings, "The RDMA devices to use (all)");
  add_any_setting(command, a->settings, "An engine option, such as exclude_nics or topology");
  command.add_flag("--json", a->json, "Print the result as JSON");
  return a;
}

}  // namespace

Runner declare_topo(CLI::App& command) {
  const auto a = declare_common(command);
  command.add_option("--input", a->input, "Read an hwloc or NCCL file instead of this node")
      ->type_name("FILE")
      ->check(not_empty);
  return [a] {
    const Options options = options_from(a->settings);
    const auto topology =
        a->input.empty() ? inspect_topology(options) : inspect_topology_file(a->input, options);
    // A damaged file is not a usage error.
    if (!topology) throw Failure(to_string(topology.error()));
    fmt::print("{}", a->json ? json_report(*topology) : text_report(*topology));
    return 0;
  };
}

Runner declare_doctor(CLI::App& command) {
  const auto a = declare_common(command);
  auto* listen = command.add_flag("--listen", a->listen, "Be the peer: print an endpoint and wait");
  command
      .add_option("--connect", a->connect,
                  "Also probe every pair of rails with a running engine; - reads its endpoint from "
                  "standard input")
      ->type_name("ENDPOINT")
      ->check(not_empty)
      ->excludes(listen);
  add_setting(command, "--host", "host", a->settings, "The address to listen on (127.0.0.1)")
      ->needs(listen);
  add_setting(command, "--port", "port", a->settings, "The port to listen on (any)")->needs(listen);
  command
      .add_flag("--until-input-ends", a->until_input_ends,
                "With --listen: end when standard input does")
      ->needs(listen);
  return [a] {
    const Options options = options_from(a->settings);
    if (a->listen) {
      serve("doctor", a->settings, a->json, a->until_input_ends);
      return 0;
    }
    if (a->connect == "-" && !(std::cin >> a->connect))
      throw UsageError("--connect - found no endpoint on standard input");
    const Diagnosis diagnosis = diagnose(options, a->connect);
    fmt::print("{}", a->json ? json_report(diagnosis) : text_report(diagnosis));
    return diagnosis.count(Health::broken) == 0 ? 0 : 1;
  };
}

}  // namespace railio::bench
