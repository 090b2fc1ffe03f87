#pragma once

#include <exception>
#include <memory>
#include <thread>

#include "engine/runtime/executor.h"
#include "railio/error.h"

namespace railio::detail {

/// A thread that takes none of the process's signals.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

/// Does a caller's work on a thread of its own, after `set_up`. If no thread can be had, the
/// constructor does the work, with no set-up.
class SideThread {
 public:
  explicit SideThread(const std::function<void()>& work, const std::function<void()>& set_up = {});
  SideThread(const SideThread&) = delete;
  SideThread& operator=(const SideThread&) = delete;
  ~SideThread();

  /// Throws what the work threw.
  void join();

 private:
  std::exception_ptr thrown_;
  std::thread thread_;
};

/// Adds threads when all are busy, so that one slow driver call or name look-up delays nothing
/// else. All but one end after an idle second.
Result<std::shared_ptr<Executor>> make_helper_threads();

}  // namespace railio::detail
