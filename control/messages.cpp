#include "control/messages.h"

#include <algorithm>
#include <array>
#include <limits>
#include <msgpack/object.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <utility>

namespace railio::control {
namespace {

class ByteSink {
 public:
  explicit ByteSink(Bytes& out) : out_(&out) {}
  void write(const char* data, std::size_t size) {
    const auto* bytes = reinterpret_cast<const std::byte*>(data);
    out_->insert(out_->end(), bytes, bytes + size);
  }

 private:
  Bytes* out_;
};

using Packer = msgpack::packer<ByteSink>;
using Kind = msgpack::type::object_type;

template <class T>
concept Record = requires(T value) { value.fields(); };

template <class T>
void pack(Packer& packer, const T& value) {
  if constexpr (Record<T>) {
    // fields() hands out references that could write, but they are only read here.
    const auto fields = const_cast<T&>(value).fields();
    packer.pack_array(std::tuple_size_v<decltype(fields)>);
    std::apply([&](const auto&... field) { (pack(packer, field), ...); }, fields);
  } else if constexpr (std::same_as<T, bool>) {
    value ? packer.pack_true() : packer.pack_false();
  } else if constexpr (std::signed_integral<T>) {
    packer.pack_int64(value);
  } else if constexpr (std::unsigned_integral<T>) {
    packer.pack_uint64(value);
  } else {
    const auto size = static_cast<std::uint32_t>(value.size());
    if constexpr (std::same_as<T, std::string>) {
      packer.pack_str(size).pack_str_body(value.data(), size);
    } else if constexpr (std::same_as<T, Bytes>) {
      packer.pack_bin(size).pack_bin_body(reinterpret_cast<const char*>(value.data()), size);
    } else {
      packer.pack_array(size);
      for (const auto& item : value) pack(packer, item);
    }
  }
}

template <std::integral T>
bool unpack_integer(const msgpack::object& object, T& value) {
  if (object.type == Kind::POSITIVE_INTEGER && std::in_range<T>(object.via.u64)) {
    value = static_cast<T>(object.via.u64);
  } else if (object.type == Kind::NEGATIVE_INTEGER && std::in_range<T>(object.via.i64)) {
    value = static_cast<T>(object.via.i64);
  } else {
    return false;
  }
  return true;
}

template <class T>
bool unpack(const msgpack::object& object, T& value) {
  if constexpr (std::same_as<T, bool>) {
    if (object.type != Kind::BOOLEAN) return false;
    value = object.via.boolean;
    return true;
  } else if constexpr (std::integral<T>) {
    return unpack_integer(object, value);
  } else if constexpr (std::same_as<T, std::string>) {
    if (object.type != Kind::STR) return false;
    value = std::string_view(object.via.str.ptr, object.via.str.size);
    return true;
  } else if constexpr (std::same_as<T, Bytes>) {
    if (object.type != Kind::BIN) return false;
    const auto* bytes = reinterpret_cast<const std::byte*>(object.via.bin.ptr);
    value.assign(bytes, bytes + object.via.bin.size);
    return true;
  } else {
    if (object.type != Kind::ARRAY) return false;
    const std::span items(object.via.array.ptr, object.via.array.size);
    if constexpr (Record<T>) {
      // Fields that a newer peer added are skipped, and those an older one lacks keep their
      // default.
      std::size_t next = 0;
      return std::apply(
          [&](auto&... field) {
            return ((next == items.size() || unpack(items[next++], field)) && ...);
          },
          value.fields());
    } else {
      return std::ranges::all_of(
          items, [&](const msgpack::object& item) { return unpack(item, value.emplace_back()); });
    }
  }
}

template <std::size_t... Index>
bool unpack_message(Type type, const msgpack::object& body, Message& message,
                    std::index_sequence<Index...> /*types*/) {
  return ((type == std::variant_alternative_t<Index, Message>::type &&
           unpack(body, message.emplace<Index>())) ||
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
  ByteSink sink(out);
  Packer packer(sink);
  std::visit([&](const auto& body) { pack(packer.pack_array(2).pack_uint64(body.type), body); },
             message);
}

Expected<Message> decode(ByteView bytes) {
  // The parser allocates for a container as soon as it reads its length, so lengths are capped.
  const std::size_t most_items = std::min<std::size_t>(bytes.size(), 1 << 18);
  const msgpack::unpack_limit limit(most_items, 0, bytes.size(), bytes.size(), 0, 16);
  try {
    std::size_t used = 0;
    const msgpack::object_handle handle = msgpack::unpack(
        reinterpret_cast<const char*>(bytes.data()), bytes.size(), used, nullptr, nullptr, limit);
    const msgpack::object& root = handle.get();
    Type type = 0;
    Message message;
    if (used == bytes.size() && root.type == Kind::ARRAY && root.via.array.size == 2 &&
        unpack(root.via.array.ptr[0], type) &&
        unpack_message(type, root.via.array.ptr[1], message,
                       std::make_index_sequence<std::variant_size_v<Message>>())) {
      return message;
    }
    return fault(Reason::malformed, "a control message has an unknown type or a wrong field");
  } catch (const std::exception& error) {
    return fault(Reason::malformed, std::string("a control message is damaged: ") + error.what());
  }
}

}  // namespace railio::control
