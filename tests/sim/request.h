#pragma once

#include <fmt/core.h>

#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/base/time.h"
#include "railio/railio.h"

namespace railio::sim {

/// Memory that one transfer reads or writes, with gaps between its pages. As soon as its owner is
/// told that it may, it takes the slot back: it keeps what is there, and puts a canary in its
/// place.
class Slot {
 public:
  static constexpr std::size_t pages = 16;
  static constexpr std::size_t stride = 640;
  static constexpr std::size_t bytes = pages * stride;

  Slot(std::span<std::byte> memory, std::uint64_t offset, std::mt19937_64& random);

  std::uint64_t offset() const { return offset_; }
  const Bytes& initial() const { return initial_; }
  /// Gives what it held when it was first taken.
  const Bytes& take_back();
  bool is_taken() const { return !last_seen_.empty(); }
  bool canary_stands() const;

 private:
  std::span<std::byte> memory_;
  std::uint64_t offset_;
  Bytes initial_;
  Bytes last_seen_;
  std::byte canary_;
};

/// What an application does for one of its requests, and all that it may rely on. Breaches go into
/// `problems`.
struct Request {
  struct Part {
    Slot local;
    Slot remote;
    std::vector<std::uint64_t> local_pages{};
    std::vector<std::uint64_t> remote_pages{};
    std::uint64_t size = 0;
    std::optional<Transfer> transfer{};
    bool refused = false;
    unsigned results = 0;
    /// When it has to be final, if its engine is never frozen.
    detail::TimePoint due = detail::never;
  };

  void on_result(Part& part, const std::optional<Error>& error);
  void on_notification(const Notification& notification);
  void on_lease_end();
  /// For when the owner has been told that nothing touches its memory any more.
  void take_remote_back(bool complete);
  void check_side(Part& part, bool remote, bool complete);
  /// Once all is quiet.
  void check_last(bool initiator_lives, bool target_lives);

  template <class... Args>
  void expect(bool holds, fmt::format_string<Args...> what, Args&&... args) {
    if (!holds)
      problems->push_back(
          fmt::format("request {}: {}", id, fmt::format(what, std::forward<Args>(args)...)));
  }

  std::vector<std::string>* problems = nullptr;
  std::size_t id = 0;
  std::size_t from = 0;
  std::size_t to = 0;
  bool read = false;
  /// Several only under a lease. The last one notifies, if any does.
  std::deque<Part> parts{};
  std::optional<std::string> note{};
  std::optional<Lease> lease{};
  detail::TimePoint lease_due = detail::never;
  std::optional<Completion> region_closed{};
  /// Something was done to it that lets it fail.
  bool disturbed = false;
  unsigned notifications = 0;
  unsigned lease_ends = 0;
  bool notified_well = false;
};

}  // namespace railio::sim
