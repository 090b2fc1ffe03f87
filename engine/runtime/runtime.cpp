#include "engine/runtime/runtime.h"

namespace railio::detail {

Runtime::Runtime(std::string_view engine_name, Options resolved,
                 std::shared_ptr<Clock> engine_clock, std::shared_ptr<Executor> executor,
                 control::Random random_numbers)
    : options_(std::move(resolved)),
      name(engine_name),
      clock(std::move(engine_clock)),
      random(std::move(random_numbers)),
      incarnation(std::max<std::uint64_t>(1, random())),
      executor_(std::move(executor)) {}

bool Runtime::wait(WaitQueue& queue, const Condition& ready, TimePoint deadline) {
  if (is_inherited()) return false;
  const bool in_time = Monitor::wait(queue, ready, deadline);
  flush_output();
  return in_time;
}

void Runtime::flush_output() {
  without_throwing([this] {
    control_output.flush();
    log_output.flush();
  });
}

void Runtime::offload(Task work, Task then, Executor::Kind kind) {
  background.add();
  executor_->post(
      kind, [this, token = task_token_, work = std::move(work), then = std::move(then)]() mutable {
        try {
          std::exchange(work, nullptr)();
          locked([&] {
            if (then && !has_failed()) std::exchange(then, nullptr)();
            background.done();
          });
        } catch (...) {
          mark_failed(current_exception_text());
        }
        then = nullptr;
      });
}

Status Runtime::check_open() const {
  if (has_failed()) return defunct_error();
  return is_open() ? Status() : fail(ErrorCode::closed, "engine '{}' is closed", name);
}

tl::unexpected<Error> Runtime::defunct_error() const {
  return fail(Error{ErrorCode::closed, stop_error().message});
}

Error Runtime::stop_error() const {
  if (is_inherited()) {
    return make_error(ErrorCode::closed,
                      "engine '{}' belongs to the process that this one was forked from", name);
  }
  // As with any loss, nothing is known of what its writes have done to its peers' memory.
  return make_error(ErrorCode::peer_lost,
                    "engine '{}' has failed, and has dropped all its peers; make a new one. The "
                    "cause: {}",
                    name, cause());
}

bool Runtime::await_stop() noexcept {
  while (!stopped_ && !releasing_) {
    if (!step()) nap();
  }
  return true;
}

void Runtime::await_helpers() const noexcept {
  while (task_token_.use_count() > 1) nap();
}

}  // namespace railio::detail
