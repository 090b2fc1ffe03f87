#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace railio::bench {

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
  /// Gives its status, as waitpid() does.
  int stop();

  pid_t pid_ = -1;
  int link_ = -1;
  std::string endpoint_;
};

}  // namespace railio::bench
