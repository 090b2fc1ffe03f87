#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace railio::detail {

/// The ids of the latest tokens: at least `least` of them, and at most twice as many.
class TokenHistory {
 public:
  explicit TokenHistory(std::size_t least) : least_(least) {}

  bool contains(std::uint64_t id) const {
    return std::ranges::any_of(generations_, [id](const Buckets& buckets) {
      return !buckets.empty() && std::ranges::binary_search(buckets[id % bucket_count], id);
    });
  }

  void insert(std::uint64_t id) {
    if (count_++ % least_ == 0) generations_ = {Buckets(bucket_count), std::move(generations_[0])};
    std::vector<std::uint64_t>& bucket = generations_[0][id % bucket_count];
    // Doubling would leave up to half of all this memory unused.
    if (bucket.size() == bucket.capacity()) bucket.reserve(bucket.size() + 32);
    bucket.insert(std::ranges::upper_bound(bucket, id), id);
  }

 private:
  /// Ids are hashes, so they spread evenly. Small sorted buckets never pause for a rehash.
  using Buckets = std::vector<std::vector<std::uint64_t>>;
  static constexpr std::size_t bucket_count = 4096;

  const std::size_t least_;
  std::size_t count_ = 0;
  /// The newer one first.
  std::array<Buckets, 2> generations_;
};

}  // namespace railio::detail
