#include "control/address.h"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "control/crypto.h"
#include "engine/base/bytes.h"
#include "engine/base/errors.h"
#include "engine/base/text.h"

namespace railio::control {
namespace {

constexpr std::string_view scheme = "railio";
constexpr unsigned endpoint_version = 1;
constexpr std::string_view descriptor_magic = "RIOD";
constexpr unsigned descriptor_version = 1;
constexpr std::size_t incarnation_digits = 16;
constexpr std::size_t checksum_bytes = 4;

template <class T>
std::optional<T> parse_number(std::string_view text, int base) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// Removes and returns what comes before the next slash.
std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find('/'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

bool is_host(std::string_view host) {
  return !host.empty() && host.size() <= 255 && std::ranges::all_of(host, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view(".-_:%").find(static_cast<char>(c)) != std::string_view::npos;
  });
}

tl::unexpected<Fault> bad_endpoint(std::string_view why) {
  return fault(Reason::bad_address, fmt::format("not a railio endpoint: {}", why));
}

tl::unexpected<Fault> bad_descriptor(std::string_view why) {
  return fault(Reason::bad_address, fmt::format("not a railio descriptor: {}", why));
}

void append(Bytes& bytes, std::string_view text) {
  for (const char c : text) bytes.push_back(static_cast<std::byte>(c));
}

}  // namespace

std::string to_string(const Address& address) {
  const bool v6 = address.host.find(':') != std::string::npos;
  return v6 ? fmt::format("[{}]:{}", address.host, address.port)
            : fmt::format("{}:{}", address.host, address.port);
}

Expected<Address> parse_address(std::string_view text) {
  std::string_view host = detail::trimmed(text);
  std::optional<std::string_view> port;
  if (host.starts_with('[')) {
    const std::size_t close = host.find(']');
    if (close == std::string_view::npos) return fault(Reason::bad_address, "a '[' has no ']'");
    const std::string_view rest = host.substr(close + 1);
    if (!rest.empty()) port = rest.starts_with(':') ? rest.substr(1) : std::string_view();
    host = host.substr(1, close - 1);
  } else if (std::ranges::count(host, ':') == 1) {
    port = host.substr(host.find(':') + 1);
    host = host.substr(0, host.find(':'));
  }
  if (!is_host(host)) return fault(Reason::bad_address, "the host is not a name or an IP address");
  const auto number = port ? parse_number<std::uint16_t>(*port, 10) : std::uint16_t{0};
  if (!number) return fault(Reason::bad_address, "the port is not a number up to 65535");
  return Address{std::string(host), *number};
}

std::string to_string(const Endpoint& endpoint) {
  return fmt::format("{}{}://{}/{:016x}{}{}", scheme, endpoint_version, to_string(endpoint.address),
                     endpoint.incarnation, endpoint.key.empty() ? "" : "/", endpoint.key);
}

Expected<Endpoint> parse_endpoint(std::string_view text) {
  text = detail::trimmed(text);
  const std::size_t separator = text.find("://");
  const bool bare = separator == std::string_view::npos;
  if (!bare) {
    const auto version =
        text.starts_with(scheme)
            ? parse_number<unsigned>(text.substr(scheme.size(), separator - scheme.size()), 10)
            : std::nullopt;
    if (!version) return bad_endpoint("it does not start with railio1://");
    if (*version != endpoint_version) {
      return fault(Reason::unsupported,
                   fmt::format("the endpoint has version {}, and this railio reads version {}",
                               *version, endpoint_version));
    }
    text.remove_prefix(separator + 3);
  }
  auto address = parse_address(bare ? text : take_field(text));
  if (!address) return bad_endpoint(address.error().text);
  if (address->port == 0) return bad_endpoint("it has no port");
  if (bare) return Endpoint{std::move(*address), 0, {}};

  const std::string_view digits = take_field(text);
  const auto incarnation = parse_number<std::uint64_t>(digits, 16);
  if (digits.size() != incarnation_digits || !incarnation || *incarnation == 0)
    return bad_endpoint("its incarnation is cut or damaged");
  if (!text.empty() && !is_key(text)) return bad_endpoint("its key is cut or damaged");
  return Endpoint{std::move(*address), *incarnation, std::string(text)};
}

Bytes encode(const Descriptor& descriptor) {
  Bytes bytes;
  append(bytes, descriptor_magic);
  bytes.push_back(std::byte{descriptor_version});
  detail::append_bytes(bytes, htole64(descriptor.region));
  append(bytes, to_string(descriptor.endpoint));
  const Bytes checksum = sha256(bytes);
  bytes.insert(bytes.end(), checksum.begin(), checksum.begin() + checksum_bytes);
  return bytes;
}

Expected<Descriptor> parse_descriptor(ByteView bytes) {
  constexpr std::size_t version_at = descriptor_magic.size();
  constexpr std::size_t region_at = version_at + 1;
  constexpr std::size_t endpoint_at = region_at + sizeof(std::uint64_t);
  const std::string_view text = as_text(bytes);
  if (text.size() < endpoint_at + checksum_bytes)
    return bad_descriptor(fmt::format("it is cut short at {} bytes", text.size()));
  if (!text.starts_with(descriptor_magic)) return bad_descriptor("something else made it");
  if (const auto version = static_cast<unsigned>(bytes[version_at]);
      version != descriptor_version) {
    return fault(Reason::unsupported,
                 fmt::format("the descriptor has version {}, and this railio reads version {}",
                             version, descriptor_version));
  }
  const std::size_t body = bytes.size() - checksum_bytes;
  const Bytes checksum = sha256(bytes.first(body));
  if (checksum.empty() ||
      !std::ranges::equal(bytes.subspan(body), ByteView(checksum).first(checksum_bytes))) {
    return bad_descriptor("it is cut or damaged");
  }
  RAILIO_TRY_GET(endpoint, parse_endpoint(text.substr(endpoint_at, body - endpoint_at)));
  if (endpoint.incarnation == 0) return bad_descriptor("it names no incarnation");
  std::uint64_t region = 0;
  std::memcpy(&region, &bytes[region_at], sizeof region);
  if (region == 0) return bad_descriptor("it names no region");
  return Descriptor{std::move(endpoint), le64toh(region)};
}

}  // namespace railio::control
