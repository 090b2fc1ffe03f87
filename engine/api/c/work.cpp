// The library's own calls, and work.
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdlib>

#include "engine/api/c/calls.h"

using namespace railio;
using namespace railio::c;

namespace {

template <class Kind>
const Kind& work_of_kind(const railio_work* work) {
  const Kind* const found = std::get_if<Kind>(&open(work, "work").any);
  if (found == nullptr) refuse("work", "has a result of another kind");
  return *found;
}

template <class Opaque>
int32_t take_result(const railio_work* work, double timeout, Opaque** out, railio_error* error) {
  return call(error, [&] {
    const auto box = boxing(out, "the place for the result");
    return work_of_kind<Pending<typename Box<Opaque>::Value>>(work).wait(wait_of(timeout)).map(box);
  });
}

std::shared_ptr<const int> make_eventfd() {
  const std::shared_ptr<int> fd(new int(-1), [](const int* own) {
    if (*own >= 0) close(*own);
    delete own;
  });
  *fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (*fd < 0) throw Failure({ErrorCode::exhausted, "no descriptor is left"});
  return fd;
}

}  // namespace

const Completion& Work::completion() const {
  return *std::visit(
      []<class T>(const T& work) -> const Completion* {
        if constexpr (std::derived_from<T, Completion>) return &work;
        refuse("work", "has not begun");
      },
      any);
}

// Both views are of literals, which end with a null character.
const char* railio_version() { return version().data(); }

const char* railio_code_name(int32_t code) {
  if (code < RAILIO_OK || code > RAILIO_TIMEOUT) return "unknown";
  return code == RAILIO_OK ? "ok" : to_string(static_cast<ErrorCode>(code)).data();
}

void railio_release(void* handle) { delete static_cast<Handle*>(handle); }

void railio_free(void* memory) { std::free(memory); }

int32_t railio_set_log_sink(railio_log_sink sink, void* context, railio_error* error) {
  return call(error, [=] {
    const auto forward = [=](LogLevel level, std::string_view line) {
      sink(context, static_cast<int32_t>(level), std::string(line).c_str());
    };
    set_log_sink(sink != nullptr ? LogSink(forward) : LogSink());
  });
}

int32_t railio_work_wait(const railio_work* work, double timeout, railio_error* error) {
  return call(error, [=] { return open(work, "work").completion().wait(wait_of(timeout)); });
}

int32_t railio_work_fileno(const railio_work* work, int* fd, railio_error* error) {
  return call(error, [=] {
    int& out = required(fd, "fd") = -1;
    const Work& own = open(work, "work");
    const std::lock_guard lock(own.mutex);
    if (!own.fd) {
      const std::shared_ptr<const int> made = make_eventfd();
      own.completion().on_done([made] { eventfd_write(*made, 1); });
      own.fd = made;
    }
    out = *own.fd;
  });
}

int32_t railio_work_cancel(const railio_work* work, railio_error* error) {
  return call(error, [=] {
    const Work::Any& any = open(work, "work").any;
    const Transfer* transfer = std::get_if<Transfer>(&any);
    if (transfer == nullptr) transfer = std::get_if<Atomic>(&any);
    if (transfer == nullptr) refuse("work", "is not a transfer");
    transfer->cancel();
  });
}

int32_t railio_work_peer(const railio_work* work, double timeout, railio_peer** peer,
                         railio_error* error) {
  return take_result(work, timeout, peer, error);
}

int32_t railio_work_remote_region(const railio_work* work, double timeout,
                                  railio_remote_region** region, railio_error* error) {
  return take_result(work, timeout, region, error);
}

int32_t railio_work_session(const railio_work* work, double timeout, railio_session** session,
                            railio_error* error) {
  return take_result(work, timeout, session, error);
}

int32_t railio_work_channel(const railio_work* work, double timeout, railio_channel** channel,
                            railio_error* error) {
  return take_result(work, timeout, channel, error);
}

int32_t railio_work_old_value(const railio_work* work, double timeout, uint64_t* value,
                              railio_error* error) {
  return call(error, [=] {
    uint64_t& out = result(value, "value");
    return work_of_kind<Atomic>(work).wait(wait_of(timeout)).map([&](uint64_t old) { out = old; });
  });
}
