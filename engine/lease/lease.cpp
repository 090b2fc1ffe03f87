#include "engine/lease/lease.h"

namespace railio::detail {

Error reused_token() {
  return {ErrorCode::invalid_argument,
          "the token has been used for an earlier lease, whose holders could still act under it; "
          "give each attempt a token of its own"};
}

Status check_ttl(Seconds ttl) {
  if (ttl.count() > 0) return {};
  return fail(ErrorCode::invalid_argument, "the ttl is {} s; it must be above 0", ttl.count());
}

Result<std::uint64_t> lease_id(std::string_view token) {
  if (token.empty() || token.size() > limits::name_bytes) {
    return fail(ErrorCode::invalid_argument, "a lease's token has 1 to {} bytes, not {}",
                limits::name_bytes, token.size());
  }
  const Bytes digest = control::sha256(as_bytes(token));
  if (digest.empty()) return fail(ErrorCode::device, "libcrypto gives no SHA-256");
  std::uint64_t id = 0;
  std::memcpy(&id, digest.data(), sizeof id);
  return std::max<std::uint64_t>(id, 1);
}

}  // namespace railio::detail
