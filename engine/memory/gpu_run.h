#pragma once

#include <memory>
#include <tuple>

#include "railio/gpu.h"

namespace railio::detail {

/// One copy on a GPU, from its start until it is known to touch nothing more. The destructor waits
/// for a copy that is still running, so declare it after the memory and the copier that it uses.
class GpuRun {
 public:
  bool has_started() const { return started_; }
  bool is_running() const { return running_ != nullptr; }
  bool has_ended() const { return started_ && !is_running(); }

  /// `copier` must stay valid until the run has ended.
  Status start(GpuCopier& copier, const GpuPages& from, const GpuPages& to, std::uint64_t length) {
    started_ = true;
    return copier.start(from, to, length).map([&] { running_.reset(&copier); });
  }

  /// Only while it runs. After an error, it has ended too.
  Status poll() {
    const Result<bool> finished = running_->finished();
    if (!finished) running_.reset();
    if (finished.value_or(false)) std::ignore = running_.release();
    return finished.map([](bool) {});
  }

 private:
  struct Drain {
    void operator()(GpuCopier* copier) const { copier->drain(); }
  };

  std::unique_ptr<GpuCopier, Drain> running_;
  bool started_ = false;
};

}  // namespace railio::detail
