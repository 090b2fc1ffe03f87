#pragma once

#include <functional>
#include <map>
#include <optional>

#include "railio/error.h"

namespace railio::detail {

/// A set of numbers that come nearly in order, so that ranges hold them in a few entries.
class SeenNumbers {
 public:
  /// False if it was there already.
  bool insert(std::uint64_t number);
  bool contains(std::uint64_t number) const;
  std::size_t ranges() const { return ranges_.size(); }
  void forget_lowest_range() { ranges_.erase(ranges_.begin()); }

 private:
  /// From each range's first number to its last.
  std::map<std::uint64_t, std::uint64_t> ranges_;
};

/// What has become of one sender's notifications, by their numbers.
class DuplicateFilter {
 public:
  /// Nothing if that notification has not arrived.
  std::optional<Status> outcome_of(std::uint64_t number) const;
  /// Calls `deliver` unless the number has come before, and gives the first outcome either way.
  Status once(std::uint64_t number, const std::function<Status()>& deliver);

 private:
  SeenNumbers seen_;
  SeenNumbers refused_;
  ErrorCode last_refusal_ = ErrorCode::exhausted;
};

}  // namespace railio::detail
