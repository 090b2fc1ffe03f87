#include "engine/memory/host_copy.h"

#include "engine/base/non_temporal_writer.h"
#include "engine/base/store_choice.h"
#include "engine/plan/runs.h"
#include "topology/numa.h"

namespace railio::detail {
namespace {

/// Bytes that are contiguous on both sides.
struct Piece {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t length = 0;
};

/// Walks two slices side by side.
class Pieces {
 public:
  Pieces(const Slice& from, const Slice& to, Range range) : from_(from, range), to_(to, range) {}

  /// Gives the part of `batch` that it has filled, which is empty at the end. Short runs are cut
  /// to about `most` bytes, where a cache line of the destination ends.
  std::span<Piece> take(std::span<Piece> batch, std::uint64_t most) {
    std::size_t count = 0;
    for (; count < batch.size() && (destination_.length > 0 || to_.left() > 0); ++count) {
      if (source_.length == 0) source_ = from_.next(from_.left());
      if (destination_.length == 0) destination_ = to_.next(to_.left());
      std::uint64_t length = std::min(source_.length, destination_.length);
      if (length < long_run)
        length = std::min(length, most - destination_.start % cache_line_bytes);
      batch[count] = {reinterpret_cast<std::byte*>(destination_.start),
                      reinterpret_cast<const std::byte*>(source_.start), length};
      for (Run* run : {&source_, &destination_}) run->start += length, run->length -= length;
    }
    return batch.first(count);
  }

 private:
  /// The CPU's own prefetcher keeps up with a run of this size, so it stays whole.
  static constexpr std::uint64_t long_run = 32 << 10;

  Runs from_;
  Runs to_;
  /// What is left of each side's present run.
  Run source_;
  Run destination_;
};

constexpr std::size_t pieces_in_batch = 256;

/// Each piece starts with a miss of the cache and the TLB, so it is asked for ahead of its copy. A
/// streaming store does not read its line, so only ordinary ones have their destination fetched.
/// Short pieces keep a streaming copy's loads a steady 4 KiB ahead, which the CPU alone does not.
template <bool streams>
[[gnu::flatten]] void copy_pieces(Pieces pieces) {
  constexpr std::size_t lookahead = 8;
  constexpr std::size_t prefetched_bytes = 1024;
  constexpr std::uint64_t most = streams ? 512 : HostCopy::part_bytes;
  std::array<Piece, pieces_in_batch> storage;
  for (std::span<Piece> batch; !(batch = pieces.take(storage, most)).empty();) {
    for (std::size_t i = 0; i < batch.size() + lookahead; ++i) {
      const std::size_t wanted = i < batch.size() ? std::min(batch[i].length, prefetched_bytes) : 0;
      for (std::size_t at = 0; at < wanted; at += cache_line_bytes) {
        __builtin_prefetch(batch[i].from + at);
        if (!streams) prefetch_for_writing(batch[i].to + at);
      }
      if (i < lookahead) continue;
      const auto& [to, from, length] = batch[i - lookahead];
      // Within one engine, the caller may have allowed the two to overlap.
      streams ? NonTemporalWriter::copy(to, {from, length}) : void(std::memmove(to, from, length));
    }
  }
  if (streams) NonTemporalWriter::fence();
}

Status copy_checked_pieces(Pieces pieces) {
  std::array<Piece, pieces_in_batch> storage;
  std::array<iovec, pieces_in_batch> from;
  std::array<iovec, pieces_in_batch> to;
  for (std::span<Piece> batch; !(batch = pieces.take(storage, HostCopy::part_bytes)).empty();) {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      from[i] = {const_cast<std::byte*>(batch[i].from), batch[i].length};
      to[i] = {batch[i].to, batch[i].length};
    }
    RAILIO_TRY(
        checked_copy(std::span(from).first(batch.size()), std::span(to).first(batch.size())));
  }
  return {};
}

/// Which kind of store wins depends on the CPU, and on what is in its caches.
void copy_by_faster_stores(const Pieces& pieces, std::uint64_t bytes) {
  thread_local StoreChoice choice(1.05);
  if (!NonTemporalWriter::is_supported || bytes < HostCopy::part_bytes)
    return copy_pieces<false>(pieces);
  const TimePoint start = std::chrono::steady_clock::now();
  choice.streams() ? copy_pieces<true>(pieces) : copy_pieces<false>(pieces);
  choice.observe(bytes, start, std::chrono::steady_clock::now());
}

std::uint64_t copy_threads_of(const Options& options) {
  // With the worker, this many fill most of one socket's memory bus.
  constexpr std::uint64_t usual = 3;
  if (*options.workers == 0) return 0;
  const std::uint64_t others = std::max<std::size_t>(topology::allowed_cpus().size(), 1) - 1;
  return options.copy_threads->value_or(std::min(usual, others));
}

}  // namespace

bool HostCopy::copy_part() {
  const std::uint64_t part = next_part_.fetch_add(1, std::memory_order_relaxed);
  if (part >= parts()) return false;
  const Range range{part * part_bytes, std::min(length_, (part + 1) * part_bytes)};
  const Pieces pieces(from_, to_, range);
  if (!may_vanish_) {
    copy_by_faster_stores(pieces, range.size());
  } else if (!catching([&] { return copy_checked_pieces(pieces); })) {
    has_failed_ = true;
  }
  ended_parts_.fetch_add(1, std::memory_order_release);
  return true;
}

void HostCopy::stop() {
  const std::uint64_t taken = next_part_.exchange(parts());
  if (taken < parts()) ended_parts_ += parts() - taken;
  while (!has_ended()) std::this_thread::yield();
}

CopyThreads::CopyThreads(Runtime& runtime)
    : runtime_(runtime), most_threads_(copy_threads_of(runtime.options)) {}

void CopyThreads::help_with(const std::shared_ptr<HostCopy>& copy) {
  if (most_threads_ == 0 || copy->parts() < 2) return;
  const MutexLock lock(queue_->mutex);
  std::erase_if(queue_->copies, std::mem_fn(&std::weak_ptr<HostCopy>::expired));
  queue_->copies.push_back(copy);
  const auto threads = static_cast<std::uint64_t>(queue_.use_count() - 1);
  for (std::uint64_t i = threads; i < std::min(most_threads_, threads + copy->parts() - 1); ++i)
    runtime_.run_beside([queue = queue_] { queue->serve(); });
}

void CopyThreads::Queue::serve() {
  for (std::shared_ptr<HostCopy> copy;;) {
    {
      const MutexLock lock(mutex);
      while (!copies.empty() && (copies.front().expired() || copies.front().lock() == copy))
        copies.pop_front();
      if (copies.empty()) return;
      copy = copies.front().lock();
    }
    while (copy && copy->copy_part()) {
    }
  }
}

}  // namespace railio::detail
