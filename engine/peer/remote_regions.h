#pragma once

#include "engine/transfer/operation.h"

namespace railio::detail {

/// What this engine knows of one peer's regions, keys included. The peer says when one closes, so
/// the cache never needs checking.
class RemoteRegions {
 public:
  using Found = std::function<void(Result<std::vector<RemotePtr>>)>;

  explicit RemoteRegions(TransferTable& transfers) : transfers_(transfers) {}

  /// Calls `found` exactly once, perhaps before it returns. An id or a name gives one region.
  void find(control::FindRegions request, Found found);
  /// An engine listens before its owner has registered anything, so a caller that waits for it to
  /// start has to wait for its named regions too.
  void retry_missing_until(TimePoint time) { retry_until_ = std::max(retry_until_, time); }
  void on(const control::RegionList& list);
  void on(const control::KeysChanged& change);
  void on(const control::RegionClosed& closed);
  void fail_lookups(const Error& error);
  /// Between conversations, a region is kept only for as long as a handle holds it.
  void set_aside();
  void restore(const std::vector<std::uint64_t>& closed);
  std::vector<RemotePtr> set_aside_regions() const { return aside_.alive(); }

 private:
  struct Lookup {
    Found found;
    bool wants_one = false;
    TimerId timer;
    control::FindRegions request;
    /// A missing region is asked for again until then.
    TimePoint retry_until;
  };

  RemotePtr cached(const control::FindRegions& request) const;
  Result<RemotePtr> learn(const control::RegionInfo& info);
  void add(const RemotePtr& region);
  bool ask_again(std::uint64_t request);
  void answer(std::uint64_t request, Result<std::vector<RemotePtr>> result);

  TransferTable& transfers_;
  Runtime& runtime_ = transfers_.registry.runtime;
  PeerContext& peer_ = transfers_.peer;
  std::map<std::uint64_t, RemotePtr> by_id_;
  std::map<std::string, RemotePtr> by_name_;
  WeakList<RemoteRegionState> aside_;
  std::map<std::uint64_t, Lookup> lookups_;
  std::uint64_t last_request_ = 0;
  TimePoint retry_until_{};
};

}  // namespace railio::detail
