#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "railio/options.h"

namespace railio::bench {

/// Prints its endpoint, and serves initiators until it is killed or, if `until_input_ends`, until
/// standard input closes. `command` is the one that it tells people to connect with.
void serve(std::string_view command, const Options& options, bool json, bool until_input_ends);

/// A target in a process of its own, which ends when this is destroyed or its parent dies.
class ChildTarget {
 public:
  /// `settings` are options, as "name=value".
  explicit ChildTarget(const std::vector<std::string>& settings);
  ChildTarget(const ChildTarget&) = delete;
  ChildTarget& operator=(const ChildTarget&) = delete;
  ~ChildTarget() { stop(); }

  const std::string& endpoint() const { return endpoint_; }

 private:
  void stop();

  pid_t pid_ = -1;
  int link_ = -1;
  std::string endpoint_;
};

}  // namespace railio::bench
