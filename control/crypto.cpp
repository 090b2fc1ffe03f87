#include "control/crypto.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include "engine/base/bytes.h"

namespace railio::control {
namespace {

constexpr std::size_t digest_bytes = 32;
constexpr std::size_t key_digits = 32;

unsigned char* raw(Bytes& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

}  // namespace

Random system_random() {
  std::uint64_t probe = 0;
  if (getentropy(&probe, sizeof probe) != 0) return {};
  return [] {
    std::uint64_t value = 0;
    // Having worked once, a request this small cannot fail (getrandom(2)).
    [[maybe_unused]] const int status = getentropy(&value, sizeof value);
    return value;
  };
}

Bytes random_bytes(const Random& random, std::size_t count) {
  Bytes bytes;
  while (bytes.size() < count) detail::append_bytes(bytes, random());
  bytes.resize(count);
  return bytes;
}

std::string make_key(const Random& random) {
  const std::uint64_t high = random();
  return fmt::format("{:016x}{:016x}", high, random());
}

bool is_key(std::string_view text) {
  return text.size() == key_digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Bytes sha256(ByteView data) {
  Bytes digest(digest_bytes);
  const int ok = EVP_Digest(data.data(), data.size(), raw(digest), nullptr, EVP_sha256(), nullptr);
  return ok == 1 ? digest : Bytes();
}

Bytes hmac_sha256(std::string_view key, ByteView data) {
  Bytes digest(digest_bytes);
  const auto* ok =
      HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(data.data()), data.size(), raw(digest), nullptr);
  return ok != nullptr ? digest : Bytes();
}

bool same_proof(ByteView a, ByteView b) {
  return !a.empty() && a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace railio::control
