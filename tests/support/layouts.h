#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "engine/plan/planner.h"
#include "railio/session.h"

namespace railio::test {

struct Piece {
  std::size_t pair = 0;
  std::uint64_t local = 0;
  std::uint64_t remote = 0;
  std::uint64_t size = 0;
};

/// A random batch or paged call, and the pieces that it stands for, worked out the plain way. No
/// two pieces overlap on either side. It favours what is awkward: odd sizes, pieces that touch,
/// empty ones, nested rows.
class RandomCall {
 public:
  RandomCall(std::mt19937_64& random, std::size_t pairs, std::uint64_t region_bytes);

  const std::vector<Piece>& pieces() const { return pieces_; }
  Result<Transfer> submit(const Session& session, bool read, const How& how = {}) const;
  Result<detail::Plan> plan(std::span<const detail::PairBounds> bounds) const;

 private:
  using Values = std::vector<std::uint64_t>;
  struct Side {
    Values indices;
    Values stride;
    Values offset;
    Values row_stride;

    Pages pages() const { return {indices, stride, offset, row_stride}; }
  };

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  /// Distinct numbers below `limit`, in stretches that count up.
  Values places(std::uint64_t count, std::uint64_t limit);
  void make_batch(std::size_t pairs, std::uint64_t region_bytes);
  void make_pages(std::size_t pairs, std::uint64_t region_bytes);
  void list_rows(Piece piece, std::size_t dimension);
  Selection chosen() const;

  std::mt19937_64& random_;
  bool paged_;
  Side local_;
  Side remote_;
  Values sizes_;
  Values rows_;
  /// A batch's `pairs`, or a paged call's `regions`.
  std::optional<Values> chosen_;
  std::vector<Piece> pieces_;
};

}  // namespace railio::test
