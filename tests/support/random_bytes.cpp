#include "tests/support/random_bytes.h"

#include <cstring>

namespace railio::test {

// The tests fill gigabytes, so this is SplitMix64 in a loop that calls nothing.
Bytes random_bytes(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size + 7);
  std::byte* const out = bytes.data();
  for (std::size_t at = 0; at < size; at += 8) {
    std::uint64_t word = seed += 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    word ^= word >> 31;
    std::memcpy(out + at, &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace railio::test
