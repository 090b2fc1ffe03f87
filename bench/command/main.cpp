#include <map>

#include "command/commands.h"
#include "command/common/errors.h"

namespace railio::bench {

CLI::Option* add_setting(CLI::App& command, const char* flag, const char* option,
                         Settings& settings, const char* help) {
  return command.add_option_function<std::string>(
      flag,
      [&settings, option](const std::string& v) {
        settings.push_back(fmt::format("{}={}", option, v));
      },
      help);
}

CLI::Option* add_any_setting(CLI::App& command, Settings& settings, const char* help) {
  return command
      .add_option_function<Settings>(
          "-o,--option",
          [&settings](const Settings& given) {
            settings.insert(settings.begin(), given.begin(), given.end());
          },
          help)
      ->type_name("NAME=VALUE")
      ->check([](const std::string& text) {
        return text.find('=') == std::string::npos ? "'" + text + "' is not NAME=VALUE" : "";
      });
}

namespace {

int run_command(int argc, char** argv) {
  CLI::App app("Moves host and GPU memory between processes and nodes.", "railio");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Runner> runners;
  const auto add = [&](const char* name, Runner (*declare)(CLI::App&), const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    runners[command] = declare(*command);
  };
  add("bench", declare_bench, "Move a workload between two processes, and check every byte");
  add("topo", declare_topo, "Show how far each GPU is from each NIC, and which it uses");
  add("doctor", declare_doctor,
      "Check this node, and its rails to a peer, and say how to fix them");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_error;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return usage_error;
  }
  const int status = runners.at(app.get_subcommands().front())();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Failure("cannot write the result");
  return status;
}

}  // namespace
}  // namespace railio::bench

int main(int argc, char** argv) {
  try {
    return railio::bench::run_command(argc, argv);
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "railio: %s\n", error.what());
    return dynamic_cast<const railio::bench::UsageError*>(&error) != nullptr
               ? railio::bench::usage_error
               : 1;
  }
}
