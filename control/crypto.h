#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "railio/types.h"

namespace railio::control {

/// A source of unpredictable numbers, safe from any thread.
using Random = std::function<std::uint64_t()>;

/// The kernel's generator, or an empty function where it cannot be read.
Random system_random();

Bytes random_bytes(const Random& random, std::size_t count);

/// A key is 128 random bits in hexadecimal.
std::string make_key(const Random& random);
bool is_key(std::string_view text);

/// These give no bytes if libcrypto fails.
Bytes sha256(ByteView data);
Bytes hmac_sha256(std::string_view key, ByteView data);

/// Compares in constant time. An empty proof matches nothing.
bool same_proof(ByteView a, ByteView b);

}  // namespace railio::control
