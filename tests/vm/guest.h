#pragma once

#include <cstdlib>
#include <string>

#include "tests/support/bed.h"

/// For tests that change the network. They run with "--needs vm", in the guest of tests/vm/run.
namespace railio::test {

inline void in_guest(const std::string& commands) {
  if (!is_guest()) throw std::runtime_error("this changes the network, so it runs only in the VM");
  // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe): fixed commands, on a throw-away system
  if (std::system(("set -e; " + commands).c_str()) != 0)
    throw std::runtime_error("failed: " + commands);
}

/// Changes the network for as long as it stands.
class Change {
 public:
  Change(const std::string& commands, std::string undo) : undo_(std::move(undo)) {
    in_guest(commands);
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { CHECK_NOTHROW(in_guest(undo_)); }

 private:
  std::string undo_;
};

/// Once the kernel has given both ends of both rails their ports and addresses.
inline void await_rails(const char* address = "198.18.") {
  REQUIRE(eventually([&] {
    const auto findings = must(check_node({.backends = {"rdma"}, .nics = {"rxe_[ab][01]"}}));
    return std::ranges::none_of(findings, [](auto& f) { return f.health == Health::broken; }) &&
           std::ranges::count_if(findings, [&](const Finding& f) {
             return f.check == "gid" && (has(f.text, ": 198.18.") || has(f.text, address));
           }) == 4;
  }));
}

/// Whether a rail of the initiator has moved bytes.
inline bool has_carried(const Pairing& p, std::string_view rail) {
  return std::ranges::any_of(p.initiator.stats().rails,
                             [&](auto& r) { return r.name == rail && r.bytes > 0; });
}

}  // namespace railio::test
