#pragma once

// What every call of the C interface does with its arguments, its results and its errors.
#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <variant>

#include "railio/engine.h"
#include "railio/railio_c.h"

namespace railio::c {

/// What tl::expected throws, so that a refused argument and an engine's error take one way out.
using Failure = tl::bad_expected_access<Error>;

[[noreturn]] void refuse(std::string_view argument, std::string_view why);
int32_t report(ErrorCode code, const char* message, railio_error* error) noexcept;
int32_t report_exception(railio_error* error) noexcept;

/// `body` gives a Status or nothing. A result that is polled for, such as `timeout`, is returned
/// and not thrown.
template <class Body>
int32_t call(railio_error* error, Body&& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else if (const Status status = body(); !status) {
      return report(status.error().code, status.error().message.c_str(), error);
    }
    return RAILIO_OK;
  } catch (...) {
    return report_exception(error);
  }
}

/// The start of every handle, by which one of another kind is refused.
struct Handle {
  explicit Handle(const void* its_kind) : kind(its_kind) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;
  const void* const kind;
};

struct Work {
  using Any = std::variant<std::monostate, Completion, Transfer, Atomic, Pending<Peer>,
                           Pending<RemoteRegion>, Pending<Session>, Pending<Channel>>;
  const Completion& completion() const;

  Any any;
  /// An eventfd, which the work's callback shares, since that may outlast the handle.
  mutable std::shared_ptr<const int> fd;
  mutable std::mutex mutex;
};

// The C++ type behind each opaque one.
IOEngine type_behind(const railio_engine*);
Region type_behind(const railio_region*);
Peer type_behind(const railio_peer*);
RemoteRegion type_behind(const railio_remote_region*);
Session type_behind(const railio_session*);
Work type_behind(const railio_work*);
Lease type_behind(const railio_lease*);
std::vector<Event> type_behind(const railio_events*);
Listener type_behind(const railio_listener*);
Channel type_behind(const railio_channel*);
Message type_behind(const railio_message*);

template <class Opaque>
struct Box final : Handle {
  using Value = decltype(type_behind(static_cast<Opaque*>(nullptr)));
  static inline char tag = 0;

  template <class... Arguments>
  explicit Box(Arguments&&... arguments)
      : Handle(&tag), value(std::forward<Arguments>(arguments)...) {}
  Value value;
};

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name, "is null");
  return *pointer;
}

template <class Opaque>
const auto& open(const Opaque* opaque, const char* name) {
  const Handle& handle = required(reinterpret_cast<const Handle*>(opaque), name);
  if (handle.kind != &Box<Opaque>::tag) refuse(name, "is a handle of another kind");
  return static_cast<const Box<Opaque>&>(handle).value;
}

/// A result, which starts as null or 0.
template <class T>
T& result(T* pointer, const char* name) {
  return required(pointer, name) = T{};
}

/// Gives what puts a value in a new handle at `out`.
template <class Opaque>
auto boxing(Opaque** out, const char* name) {
  return [&place = result(out, name)](typename Box<Opaque>::Value value) {
    place = reinterpret_cast<Opaque*>(static_cast<Handle*>(new Box<Opaque>(std::move(value))));
  };
}

/// The handle is made first, so that no work which has begun is ever reported as refused.
template <class Start>
int32_t start_work(railio_work** out, railio_error* error, Start&& start) noexcept {
  return call(error, [&]() -> Status {
    if (out != nullptr) *out = nullptr;
    auto box = out != nullptr ? std::make_unique<Box<railio_work>>() : nullptr;
    const auto keep = [&]<class T>(const T& work) {
      if (!box) return;
      box->value.any.emplace<T>(work);
      *out = reinterpret_cast<railio_work*>(static_cast<Handle*>(box.release()));
    };
    if constexpr (std::derived_from<decltype(start()), Completion>) {
      return keep(start()), Status();
    } else {
      return start().map(keep);
    }
  });
}

template <class T>
std::span<T> array(T* values, std::size_t count, const char* name) {
  if (values == nullptr && count > 0) refuse(name, "is null, and its count is not 0");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some arrays are of pointers
  if (count > PTRDIFF_MAX / sizeof(T)) refuse(name, "has a count that no array can have");
  return {values, count};
}

inline ByteView bytes_of(railio_bytes bytes, const char* name) {
  return array(static_cast<const std::byte*>(bytes.data), bytes.size, name);
}

inline std::string_view text_of(const char* text, const char* name) {
  return &required(text, name);
}

template <class T>
std::optional<T> unless_zero(T value) {
  return value != T{} ? std::optional(value) : std::nullopt;
}

inline std::optional<std::string_view> unless_null(const char* text) {
  return text != nullptr ? std::optional<std::string_view>(text) : std::nullopt;
}

template <class Get>
int32_t give_fd(int* fd, railio_error* error, Get&& get) noexcept {
  return call(error, [&] {
    int& out = required(fd, "fd") = -1;
    out = get();
    if (out < 0) throw Failure({ErrorCode::closed, "it is closed"});
  });
}

inline Seconds wait_of(double timeout) {
  if (!(timeout >= 0)) refuse("timeout", "is negative or not a number; no limit is RAILIO_FOREVER");
  return Seconds(timeout);
}

/// The engine ends the lease of a call that it refuses. So must this layer, or the lease's owner
/// could take a request with a missing piece for complete.
template <class GetPeer, class Submit>
auto failing_lease_if_refused(GetPeer&& get_peer, const char* token, Submit&& submit) {
  try {
    return submit();
  } catch (...) {
    railio_error why;
    const auto code = static_cast<ErrorCode>(report_exception(&why));
    if (token != nullptr) std::ignore = get_peer().notify({}, token, Error{code, why.message});
    throw;
  }
}

template <class Opaque>
auto open_all(Opaque* const* handles, std::size_t count, const char* name) {
  std::vector<typename Box<Opaque>::Value> values;
  for (const Opaque* handle : array(handles, count, name)) values.push_back(open(handle, name));
  return values;
}

/// The size that a caller's structure states, if that is one which a release could have had.
std::size_t checked_size(std::size_t stated, std::size_t least, const char* name);
/// A newer program may run on this library, unless it sets a field that this one lacks.
void check_unknown_fields(ByteView fields, const char* name);

// The size that each structure had in its first release, which is the least that is accepted.
constexpr std::size_t first_size(const railio_region_options*) { return 56; }
constexpr std::size_t first_size(const railio_region_info*) { return 64; }
constexpr std::size_t first_size(const railio_peer_info*) { return 32; }
constexpr std::size_t first_size(const railio_how*) { return 64; }
constexpr std::size_t first_size(const railio_pages*) { return 88; }
constexpr std::size_t first_size(const railio_page_shape*) { return 48; }
constexpr std::size_t first_size(const railio_event*) { return 64; }
constexpr std::size_t first_size(const railio_scope*) { return 40; }
constexpr std::size_t first_size(const railio_lease_options*) { return 72; }
constexpr std::size_t first_size(const railio_channel_options*) { return 40; }
constexpr std::size_t first_size(const railio_channel_info*) { return 48; }

template <class T>
T read_struct(const T* given, const char* name) {
  T own{};
  if (given == nullptr) return own;
  const std::size_t size = checked_size(given->struct_size, first_size(given), name);
  std::memcpy(&own, given, std::min(size, sizeof own));
  if (size > sizeof own)
    check_unknown_fields({reinterpret_cast<const std::byte*>(given + 1), size - sizeof own}, name);
  return own;
}

template <class T>
void write_struct(T* out, T value, const char* name) {
  value.struct_size = checked_size(required(out, name).struct_size, first_size(out), name);
  std::memset(out, 0, value.struct_size);
  std::memcpy(out, &value, std::min(value.struct_size, sizeof value));
}

/// A copy for railio_free(), with a null character after it.
char* copy_out(std::string_view text);
Access access_of(uint32_t access, Access usual);
std::optional<After> after_of(const railio_after* after);
/// Each views the caller's lists.
Pages pages_of(const railio_pages* pages, const char* name);
struct PageShape {
  Integers size;
  Integers rows;
};
PageShape shape_of(const railio_page_shape* shape);

}  // namespace railio::c
