#pragma once

#include "engine/channel/channel_state.h"
#include "railio/channel.h"

namespace railio::detail {

struct ListenerState {
  /// Null if no channel waits.
  Result<ChannelPtr> accept();
  int fd();

  std::string name;
  ListenerOptions options;

  std::size_t opening = 0;
  std::deque<ChannelPtr> waiting{};
  std::optional<Error> closed{};
  ReadyFlag flag{};
  WaitQueue acceptors{};
};

using ListenerPtr = std::shared_ptr<ListenerState>;

/// An engine's listeners, and the channels that its callers have not closed.
class Channels {
 public:
  explicit Channels(Runtime& runtime) : runtime_(runtime) {}

  Result<ListenerPtr> listen(std::string_view name, const ListenerOptions& options);
  /// The listener of this name, if it can take another channel.
  Result<ListenerPtr> find_room(std::string_view name) const;
  void close(ListenerState& listener, const Error& why);

  /// `listener` is null at the dialler.
  void opened(const ChannelPtr& channel, const ListenerPtr& listener);
  void closed(const ChannelPtr& channel) { unclosed_.erase(channel); }

  /// Pauses or resumes sends to that engine. A message must not overtake an abandoned write.
  void hold(std::uint64_t peer, bool held);

  void close_all(const Error& why);
  /// For an engine that has failed: only makes callers stop waiting.
  void fail_all(const Error& why);

 private:
  Runtime& runtime_;
  std::map<std::string, ListenerPtr, std::less<>> listeners_;
  std::set<ChannelPtr> unclosed_;
  std::set<std::uint64_t> held_;
};

}  // namespace railio::detail
