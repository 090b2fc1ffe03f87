// For libFuzzer. RAILIO_FUZZ names the parser.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  static const char* const name = std::getenv("RAILIO_FUZZ");
  static const auto parse = railio::fuzz::parsers().at(name != nullptr ? name : "");
  parse(std::as_bytes(std::span(data, size)));
  return 0;
}
