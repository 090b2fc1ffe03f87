#include "control/messages.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <msgpack/adaptor/bool.hpp>
#include <msgpack/adaptor/cpp17/vector_byte.hpp>
#include <msgpack/adaptor/int.hpp>
#include <msgpack/adaptor/string.hpp>
#include <msgpack/adaptor/vector_unsigned_char.hpp>
#include <msgpack/object.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <optional>
#include <tuple>
#include <utility>

namespace railio::control {
namespace {

struct ByteSink {
  Bytes& out;

  void write(const char* data, std::size_t size) {
    const auto* bytes = reinterpret_cast<const std::byte*>(data);
    out.insert(out.end(), bytes, bytes + size);
  }
};

using Packer = msgpack::packer<ByteSink>;
using Kind = msgpack::type::object_type;

template <class T>
concept Binary = std::same_as<T, Bytes> || std::same_as<T, std::vector<std::uint8_t>>;
template <class T>
concept Record = std::is_aggregate_v<T>;

struct AnyMember {
  template <class T>
  operator T() const;
};

/// A record has as many members as the most initialisers that it accepts.
template <Record T, class... Members>
constexpr std::size_t member_count() {
  if constexpr (requires { T{Members()..., AnyMember()}; }) {
    return member_count<T, Members..., AnyMember>();
  }
  return sizeof...(Members);
}

#define RAILIO_TIE_IF(count, ...)               \
  if constexpr (member_count<T>() == (count)) { \
    auto& [__VA_ARGS__] = record;               \
    return std::tie(__VA_ARGS__);               \
  }

/// References to a record's members, in order. A longer record needs one more line here.
template <Record T>
auto fields_of(T& record) {
  if constexpr (member_count<T>() == 0) return std::tie();
  RAILIO_TIE_IF(1, a)
  RAILIO_TIE_IF(2, a, b)
  RAILIO_TIE_IF(3, a, b, c)
  RAILIO_TIE_IF(4, a, b, c, d)
  RAILIO_TIE_IF(5, a, b, c, d, e)
  RAILIO_TIE_IF(6, a, b, c, d, e, f)
  RAILIO_TIE_IF(7, a, b, c, d, e, f, g)
  RAILIO_TIE_IF(8, a, b, c, d, e, f, g, h)
  RAILIO_TIE_IF(9, a, b, c, d, e, f, g, h, i)
  RAILIO_TIE_IF(10, a, b, c, d, e, f, g, h, i, j)
  RAILIO_TIE_IF(11, a, b, c, d, e, f, g, h, i, j, k)
  RAILIO_TIE_IF(12, a, b, c, d, e, f, g, h, i, j, k, l)
  RAILIO_TIE_IF(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
}

template <class T>
void pack(Packer& packer, const T& value) {
  if constexpr (Record<T>) {
    packer.pack_array(member_count<T>());
    std::apply([&](const auto&... field) { (pack(packer, field), ...); }, fields_of(value));
  } else if constexpr (std::integral<T> || std::same_as<T, std::string> || Binary<T>) {
    packer.pack(value);
  } else {
    packer.pack_array(static_cast<std::uint32_t>(value.size()));
    for (const auto& item : value) pack(packer, item);
  }
}

/// `field` is the position of the message's field that holds `object`, or 0 for the message itself.
void expect(bool fits, const msgpack::object& object, std::size_t field) {
  if (fits) return;
  throw std::invalid_argument(
      object.type == Kind::POSITIVE_INTEGER
          ? fmt::format("field {} holds the unexpected number {}", field, object.via.u64)
          : fmt::format("field {} holds the unexpected MessagePack type {}", field,
                        static_cast<int>(object.type)));
}

template <class T>
void unpack(const msgpack::object& object, T& value, std::size_t field = 0) {
  if constexpr (std::same_as<T, bool>) {
    expect(object.type == Kind::BOOLEAN, object, field);
    value = object.via.boolean;
  } else if constexpr (std::unsigned_integral<T>) {
    expect(object.type == Kind::POSITIVE_INTEGER && std::in_range<T>(object.via.u64), object,
           field);
    value = static_cast<T>(object.via.u64);
  } else if constexpr (std::same_as<T, std::string> || Binary<T>) {
    expect(object.type == (Binary<T> ? Kind::BIN : Kind::STR), object, field);
    object.convert(value);
  } else {
    expect(object.type == Kind::ARRAY, object, field);
    const std::span items(object.via.array.ptr, object.via.array.size);
    if constexpr (Record<T>) {
      // Fields that a newer peer added are skipped, and those an older one lacks keep their
      // default.
      std::size_t next = 0;
      const auto unpack_next = [&](auto& member) {
        if (next++ < items.size()) unpack(items[next - 1], member, field == 0 ? next : field);
      };
      std::apply([&](auto&... member) { (unpack_next(member), ...); }, fields_of(value));
    } else {
      for (const msgpack::object& item : items) unpack(item, value.emplace_back(), field);
    }
  }
}

/// Returns false if no message has this type.
template <class... Bodies>
bool unpack_message(Type type, const msgpack::object& body, std::variant<Bodies...>& message) {
  return ((type == Bodies::type && (unpack(body, message.template emplace<Bodies>()), true)) ||
          ...);
}

template <class... Bodies>
constexpr bool types_differ(const std::variant<Bodies...>* /*messages*/) {
  constexpr std::array types = {Bodies::type...};
  return ((std::ranges::count(types, Bodies::type) == 1) && ...);
}
static_assert(types_differ(static_cast<Message*>(nullptr)));

}  // namespace

void encode(const Message& message, Bytes& out) {
  ByteSink sink{out};
  Packer packer(sink);
  std::visit([&](const auto& body) { pack(packer.pack_array(2).pack_uint64(body.type), body); },
             message);
}

Expected<Message> decode(ByteView bytes) {
  // The parser allocates for a container as soon as it reads its length, so lengths are capped.
  const std::size_t max_items = std::min<std::size_t>(bytes.size(), 1 << 18);
  const msgpack::unpack_limit limit(max_items, 0, bytes.size(), bytes.size(), 0, 16);
  std::optional<Type> type;
  try {
    std::size_t used = 0;
    const msgpack::object_handle root = msgpack::unpack(
        reinterpret_cast<const char*>(bytes.data()), bytes.size(), used, nullptr, nullptr, limit);
    if (used != bytes.size() || root->type != Kind::ARRAY || root->via.array.size != 2) {
      return fault(Reason::malformed,
                   fmt::format("a control message of {} bytes is not one array [type, fields]",
                               bytes.size()));
    }
    type = root->via.array.ptr[0].as<Type>();
    if (Message message; unpack_message(*type, root->via.array.ptr[1], message)) return message;
    return fault(Reason::malformed,
                 fmt::format("a control message has the unknown type {}", *type));
  } catch (const std::exception& error) {
    return fault(Reason::malformed,
                 fmt::format("a control message{} is malformed: {}",
                             type ? fmt::format(" of type {}", *type) : "", error.what()));
  }
}

}  // namespace railio::control
