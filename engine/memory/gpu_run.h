#pragma once

#include <utility>

#include "railio/gpu.h"

namespace railio::detail {

/// One copy on a GPU, from its start until it is known to touch nothing more.
class GpuRun {
 public:
  bool has_started() const { return started_; }
  bool is_running() const { return copier_ != nullptr; }
  bool has_ended() const { return started_ && copier_ == nullptr; }

  /// `copier` stands until the run has ended.
  Status start(GpuCopier& copier, const GpuPages& from, const GpuPages& to, std::uint64_t length) {
    started_ = true;
    return copier.start(from, to, length).map([&] { copier_ = &copier; });
  }

  /// While it runs. After an error, it has ended too.
  Status poll() {
    const Result<bool> finished = copier_->finished();
    if (!finished) copier_->drain();
    if (finished.value_or(true)) copier_ = nullptr;
    return finished.map([](bool) {});
  }

  /// Waits for a copy that is still running.
  void reset() {
    if (is_running()) std::exchange(copier_, nullptr)->drain();
    started_ = false;
  }

 private:
  GpuCopier* copier_ = nullptr;
  bool started_ = false;
};

}  // namespace railio::detail
