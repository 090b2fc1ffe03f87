#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/log.h"
#include "railio/types.h"

namespace railio {

/// A value that remembers whether it was given, so that it can win over the environment.
template <class T>
class Option {
 public:
  Option() = default;
  Option(T value) : value_(std::move(value)), given_(true) {}

  template <class U>
    requires(!std::is_arithmetic_v<T> && std::convertible_to<const U&, T>)
  Option(const U& value) : Option(T(value)) {}

  /// Text would convert to `true`; Options::set() reads it.
  template <std::size_t N>
    requires(!std::same_as<T, std::string>)
  Option(const char (&)[N]) = delete;

  Option(std::initializer_list<std::string> names)
    requires std::same_as<T, std::vector<std::string>>
      : Option(T(names)) {}

  static Option defaulted(T value) {
    Option option;
    option.value_ = std::move(value);
    return option;
  }

  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }
  bool given() const { return given_; }

 private:
  T value_{};
  bool given_ = false;
};

enum class PollMode : std::uint8_t {
  polling,  ///< Workers spin for `spin` after their last work, then sleep.
  event,    ///< Workers sleep as soon as they have nothing to do.
};

/// An engine's settings. Each one but `port` that is not given here is read from the environment
/// variable RAILIO_<NAME>. docs/options.md says when to change what.
struct RAILIO_API Options {
  using Text = Option<std::string>;
  using Names = Option<std::vector<std::string>>;
  using Number = Option<std::uint64_t>;
  using Flag = Option<bool>;
  using Time = Option<Seconds>;

  Text host = Text::defaulted("127.0.0.1");
  Number port{};
  Names backends{};
  Names nics{};
  Text secret{};
  Text advertise{};
  Names interfaces{};
  Names old_secrets{};
  Flag fallback = Flag::defaulted(true);
  Option<LogLevel> log_level = Option<LogLevel>::defaulted(LogLevel::warning);
  Text trace{};

  Number workers = Number::defaulted(1);
  Option<PollMode> poll_mode = Option<PollMode>::defaulted(PollMode::polling);
  Time spin = Time::defaulted(std::chrono::microseconds(200));
  Time connect_timeout = Time::defaulted(Seconds(5));
  Time fence_timeout = Time::defaulted(Seconds(1));
  Time peer_timeout = Time::defaulted(Seconds(10));
  Time linger = Time::defaulted(Seconds(60));
  Time stall_timeout = Time::defaulted(std::chrono::milliseconds(50));
  Number max_peers = Number::defaulted(1 << 14);
  Number max_leases = Number::defaulted(1 << 18);
  Number max_transfers = Number::defaulted(1 << 18);
  Number max_events = Number::defaulted(1 << 16);
  Flag notifications = Flag::defaulted(true);

  // Which NICs, and where.
  Names exclude_nics{};
  Names gpu_nics{};
  Names host_nics{};
  Flag rail_affinity = Flag::defaulted(false);
  Text topology{};
  Flag numa = Flag::defaulted(true);

  // The direct path.
  Number chunk_bytes = Number::defaulted(128 << 10);
  Number max_chunks{};
  Number window_bytes = Number::defaulted(8 << 20);
  Number post_batch = Number::defaulted(64);

  // RDMA.
  Number nics_per_session{};
  Number qps_per_nic = Number::defaulted(2);
  Number send_queue_depth = Number::defaulted(512);
  Number completion_queue_depth{};
  Number notification_depth = Number::defaulted(64);
  Number read_depth = Number::defaulted(16);
  Number max_sge = Number::defaulted(4);
  Number inline_bytes = Number::defaulted(64);
  Number max_mr_bytes{};
  Flag relaxed_ordering = Flag::defaulted(true);
  Flag dmabuf = Flag::defaulted(true);
  /// Whether a NIC always flushes its writes to a GPU, or never. Unset, the GPU says.
  Option<std::optional<bool>> gpu_flush{};
  Names gid{};
  Option<std::optional<std::uint64_t>> gid_index{};
  Number pkey_index{};
  Number mtu = Number::defaulted(4096);
  Number service_level{};
  /// Unset, it is NCCL_IB_TC, or else the port's own.
  Option<std::optional<std::uint64_t>> traffic_class{};
  Number hop_limit = Number::defaulted(64);
  Number qp_timeout = Number::defaulted(17);
  Number qp_retries = Number::defaulted(6);
  Flag ring_windows = Flag::defaulted(false);
  Flag ece = Flag::defaulted(true);

  // Shared memory.
  Names shm_dirs = Names::defaulted({"/dev/shm"});

  // The packed path.
  Number tcp_connections = Number::defaulted(2);
  Number frame_bytes = Number::defaulted(1 << 20);
  Number gpu_staging_bytes = Number::defaulted(32 << 20);
  /// With 0, for this and `gpu_gather_rate`, each vendor has its own.
  Number gpu_blocks{};

  // Packing over RDMA.
  /// Whether transfers are always packed, or never. Unset, those with small pieces are.
  Option<std::optional<bool>> packing{};
  Number slots = Number::defaulted(64);
  Number slots_per_peer = Number::defaulted(16);
  Number posting_rate{};
  Number gather_rate = Number::defaulted(5'000'000'000);
  Number gpu_gather_rate{};

  // The mapped path.
  Flag gpu_mapping = Flag::defaulted(true);

  // Classes in the network for transfers of high and of low priority. Unset, they are the normal
  // ones.
  Option<std::optional<std::uint64_t>> high_traffic_class{};
  Option<std::optional<std::uint64_t>> low_traffic_class{};
  Option<std::optional<std::uint64_t>> high_service_level{};
  Option<std::optional<std::uint64_t>> low_service_level{};

  // One host.
  /// Threads that help the workers with copies of host memory. Unset, they follow the allowed CPUs.
  Option<std::optional<std::uint64_t>> copy_threads{};
  Number min_mapped_bytes = Number::defaulted(64 << 10);
  /// Other users whose engines may share memory with this one, by name or number.
  Option<std::vector<std::string>> shm_users{};

  // Files.
  Flag io_uring = Flag::defaulted(true);
  Number file_depth = Number::defaulted(128);

  /// Gives the option `name` from text as people type it: "64KiB", "64k", "TRUE", "250ms", "a, b".
  Status set(std::string_view name, std::string_view value);

  /// These options, with the environment filling in those not given, checked against their ranges.
  Result<Options> resolved() const;

  static std::vector<std::string_view> names();
};

/// Reads a count or a size: "4096", "64k", "64KiB", "1.5 MB". Every suffix is a power of 1,024.
RAILIO_API Result<std::uint64_t> parse_size(std::string_view text);

}  // namespace railio
