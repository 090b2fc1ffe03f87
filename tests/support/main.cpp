// railio-tests [--bed BED] [--gpu hip|cuda|real] [--path packed] [--memory gpu|allocated|file]
//              [--io-uring false] [--needs WHAT] [CATCH2_ARGUMENT...]
//
// BED is tcp, shm, rdma, plugin or sim:PROFILE. WHAT is gpu, hip, nvrtc, nic, ipv6, two-cpus or vm:
// where it is missing the run is skipped, with status 77, unless RAILIO_TESTS_REQUIRE lists it.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#endif

#include <cstdlib>
#include <iostream>

#include "backends/gpu/runtimes.h"
#include "tests/support/check.h"
#include "topology/numa.h"

namespace {

constexpr int skipped = 77;

std::string look_for(std::string_view need) {
  using railio::test::describe;
  if (need == "gpu") return describe(railio::load_gpu_runtime());
  if (need == "hip") return describe(railio::gpu::load_hip());
  if (need == "nvrtc") return describe(railio::gpu::load_nvrtc());
  if (need == "nic") return describe(railio::IOEngine::create("probe", {.backends = {"rdma"}}));
  if (need == "ipv6") return describe(railio::IOEngine::create("probe", {.host = "::1"}));
  if (need == "two-cpus")
    return railio::topology::allowed_cpus().size() > 1 ? "ok" : "there is one CPU";
  if (need == "vm") return railio::test::is_guest() ? "ok" : "this is not the VM";
  throw std::invalid_argument("unknown need");
}

int run(int argc, char** argv) {
  std::vector<char*> rest;
  for (int i = 0; i < argc; ++i) {
    const std::string_view flag = i + 1 < argc ? argv[i] : "";
    if (flag == "--bed") {
      railio::test::setting().bed = argv[++i];
    } else if (flag == "--gpu") {
      railio::test::setting().gpu = argv[++i];
    } else if (flag == "--path") {
      railio::test::setting().packing = std::string_view(argv[++i]) == "packed";
    } else if (flag == "--memory") {
      railio::test::setting().on_gpu = std::string_view(argv[++i]) == "gpu";
      railio::test::setting().allocated = std::string_view(argv[i]) == "allocated";
      railio::test::setting().in_files = std::string_view(argv[i]) == "file";
    } else if (flag == "--io-uring") {
      setenv("RAILIO_IO_URING", argv[++i], 1);  // NOLINT(concurrency-mt-unsafe): no thread yet
    } else if (flag != "--needs") {
      rest.push_back(argv[i]);
    } else if (const std::string found = look_for(argv[++i]); found != "ok") {
      const char* required = std::getenv("RAILIO_TESTS_REQUIRE");  // NOLINT(concurrency-mt-unsafe)
      std::cout << "Cannot run: " << found << '\n';
      return required != nullptr && railio::test::has(required, argv[i]) ? 1 : skipped;
    }
  }
  // Catch2 gives the count of failures, which could pass for a skip.
  return Catch::Session().run(static_cast<int>(rest.size()), rest.data()) == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
