#include "engine/events/duplicate_filter.h"

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

/// A sender has fewer notifications than this under way, and asks about no others.
constexpr std::size_t max_number_ranges = 1 << 18;

}  // namespace

bool SeenNumbers::insert(std::uint64_t number) {
  const auto next = ranges_.upper_bound(number);
  auto range = next == ranges_.begin() ? ranges_.end() : std::prev(next);
  if (range != ranges_.end() && range->second >= number) return false;
  if (range != ranges_.end() && range->second + 1 == number) {
    range->second = number;
  } else {
    range = ranges_.emplace_hint(next, number, number);
  }
  if (next != ranges_.end() && next->first == number + 1) {
    range->second = next->second;
    ranges_.erase(next);
  }
  return true;
}

bool SeenNumbers::contains(std::uint64_t number) const {
  const auto next = ranges_.upper_bound(number);
  return next != ranges_.begin() && std::prev(next)->second >= number;
}

std::optional<Status> DuplicateFilter::outcome_of(std::uint64_t number) const {
  if (!seen_.contains(number)) return std::nullopt;
  return refused_.contains(number) ? Status(fail(last_refusal_, "the notification was refused"))
                                   : Status();
}

Status DuplicateFilter::once(std::uint64_t number, const std::function<Status()>& deliver) {
  if (auto earlier = outcome_of(number)) return std::move(*earlier);
  if (seen_.ranges() >= max_number_ranges)
    return fail(ErrorCode::exhausted, "over {} notifications are out of order", max_number_ranges);
  seen_.insert(number);
  Status outcome = deliver();
  if (outcome) return outcome;
  if (refused_.ranges() == max_number_ranges) refused_.forget_lowest_range();
  refused_.insert(number);
  last_refusal_ = outcome.error().code;
  return outcome;
}

}  // namespace railio::detail
