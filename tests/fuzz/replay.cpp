// The corpus, without libFuzzer. Each file has one input on a line, in hexadecimal.
#include <fstream>

#include "tests/fuzz/parsers.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

TEST_CASE("each parser accepts some of its corpus, refuses some, and survives all", "[unit]") {
  for (const auto& [name, parse] : fuzz::parsers()) {
    std::ifstream corpus(source_root() + "/tests/fuzz/corpus/" + name + ".hex");
    std::array<std::size_t, 2> outcomes{};
    for (std::string line; std::getline(corpus, line);) {
      CAPTURE(name, line);
      Bytes input;
      for (std::size_t at = 0; at < line.size(); at += 2) {
        input.push_back(static_cast<std::byte>(std::stoi(line.substr(at, 2), nullptr, 16)));
      }
      ++outcomes[parse(input) ? 1 : 0];
    }
    CAPTURE(name);
    CHECK((outcomes[0] > 0 && outcomes[1] > 0));
  }
}

}  // namespace
}  // namespace railio::test
