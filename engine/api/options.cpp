#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <variant>

#include "engine/api/environment.h"
#include "engine/base/errors.h"
#include "engine/base/nic_lists.h"
#include "engine/base/text.h"
#include "railio/limits.h"
#include "railio/options.h"

namespace railio {
namespace {

using detail::fail;
using MaybeNumber = std::optional<std::uint64_t>;
using MaybeFlag = std::optional<bool>;

template <class T>
using Member = Option<T> Options::*;

struct Entry {
  std::string_view name;
  std::variant<Member<std::string>, Member<std::vector<std::string>>, Member<std::uint64_t>,
               Member<MaybeNumber>, Member<MaybeFlag>, Member<bool>, Member<Seconds>,
               Member<PollMode>, Member<LogLevel>>
      member;
  double least = 0;
  double most = 0;
};

constexpr double kib = 1 << 10;
constexpr double mib = 1 << 20;
constexpr double gib = 1 << 30;

constexpr std::array entries = {
    Entry{"host", &Options::host},
    Entry{"port", &Options::port, 0, 65535},
    Entry{"backends", &Options::backends},
    Entry{"nics", &Options::nics},
    Entry{"secret", &Options::secret},
    Entry{"advertise", &Options::advertise},
    Entry{"interfaces", &Options::interfaces},
    Entry{"old_secrets", &Options::old_secrets},
    Entry{"fallback", &Options::fallback},
    Entry{"log_level", &Options::log_level},
    Entry{"trace", &Options::trace},
    Entry{"workers", &Options::workers, 0, 64},
    Entry{"poll_mode", &Options::poll_mode},
    Entry{"spin", &Options::spin, 0, 60},
    Entry{"connect_timeout", &Options::connect_timeout, 0.001, 86400},
    Entry{"fence_timeout", &Options::fence_timeout, 0.001, 3600},
    Entry{"peer_timeout", &Options::peer_timeout, 0.01, 86400 * 365},
    Entry{"linger", &Options::linger, 0, 86400 * 365},
    Entry{"stall_timeout", &Options::stall_timeout, 0, 3600},
    Entry{"max_peers", &Options::max_peers, 1, mib},
    Entry{"max_leases", &Options::max_leases, 1, gib},
    Entry{"max_transfers", &Options::max_transfers, 1, gib},
    Entry{"max_events", &Options::max_events, 1, gib},
    Entry{"notifications", &Options::notifications},
    Entry{"exclude_nics", &Options::exclude_nics},
    Entry{"gpu_nics", &Options::gpu_nics},
    Entry{"host_nics", &Options::host_nics},
    Entry{"rail_affinity", &Options::rail_affinity},
    Entry{"topology", &Options::topology},
    Entry{"numa", &Options::numa},
    Entry{"chunk_bytes", &Options::chunk_bytes, kib, gib},
    Entry{"max_chunks", &Options::max_chunks, 0, mib},
    Entry{"window_bytes", &Options::window_bytes, 4 * kib, 4 * gib},
    Entry{"post_batch", &Options::post_batch, 1, 4096},
    Entry{"nics_per_session", &Options::nics_per_session, 0, 64},
    Entry{"qps_per_nic", &Options::qps_per_nic, 1, 16},
    Entry{"send_queue_depth", &Options::send_queue_depth, 2, 65536},
    Entry{"completion_queue_depth", &Options::completion_queue_depth, 0, mib},
    Entry{"notification_depth", &Options::notification_depth, 1, 4096},
    Entry{"read_depth", &Options::read_depth, 1, 255},
    Entry{"max_sge", &Options::max_sge, 1, 64},
    Entry{"inline_bytes", &Options::inline_bytes, 0, 1024},
    Entry{"max_mr_bytes", &Options::max_mr_bytes, 0, gib* mib},
    Entry{"relaxed_ordering", &Options::relaxed_ordering},
    Entry{"dmabuf", &Options::dmabuf},
    Entry{"gpu_flush", &Options::gpu_flush},
    Entry{"gid", &Options::gid},
    Entry{"gid_index", &Options::gid_index, 0, 255},
    Entry{"pkey_index", &Options::pkey_index, 0, 65535},
    Entry{"mtu", &Options::mtu, 256, 4096},
    Entry{"service_level", &Options::service_level, 0, 15},
    Entry{"traffic_class", &Options::traffic_class, 0, 255},
    Entry{"hop_limit", &Options::hop_limit, 1, 255},
    Entry{"qp_timeout", &Options::qp_timeout, 1, 31},
    Entry{"qp_retries", &Options::qp_retries, 0, 7},
    Entry{"ring_windows", &Options::ring_windows},
    Entry{"ece", &Options::ece},
    Entry{"shm_dirs", &Options::shm_dirs},
    Entry{"tcp_connections", &Options::tcp_connections, 1, 64},
    Entry{"frame_bytes", &Options::frame_bytes, 4 * kib, 16 * mib},
    Entry{"gpu_staging_bytes", &Options::gpu_staging_bytes, 8 * kib, 4 * gib},
    Entry{"gpu_blocks", &Options::gpu_blocks, 0, 65535},
    Entry{"packing", &Options::packing},
    Entry{"slots", &Options::slots, 2, 4096},
    Entry{"slots_per_peer", &Options::slots_per_peer, 1, 2048},
    Entry{"posting_rate", &Options::posting_rate, 0, gib},
    Entry{"gather_rate", &Options::gather_rate, 1, gib* mib},
    Entry{"gpu_gather_rate", &Options::gpu_gather_rate, 0, gib* mib},
    Entry{"gpu_mapping", &Options::gpu_mapping},
    Entry{"high_traffic_class", &Options::high_traffic_class, 0, 255},
    Entry{"low_traffic_class", &Options::low_traffic_class, 0, 255},
    Entry{"high_service_level", &Options::high_service_level, 0, 15},
    Entry{"low_service_level", &Options::low_service_level, 0, 15},
    Entry{"copy_threads", &Options::copy_threads, 0, 64},
    Entry{"min_mapped_bytes", &Options::min_mapped_bytes, 1, gib* mib},
    Entry{"shm_users", &Options::shm_users},
    Entry{"io_uring", &Options::io_uring},
    Entry{"file_depth", &Options::file_depth, 1, 512},
};

/// The value, or a description of what the text should have been.
template <class T>
tl::expected<T, const char*> read(std::string_view text) {
  const std::string word = detail::lowered(detail::trimmed(text));
  if constexpr (std::same_as<T, std::string>) {
    return std::string(detail::trimmed(text));
  } else if constexpr (std::same_as<T, std::vector<std::string>>) {
    return detail::read_names(detail::strip_blanks_around(text, "=+"));
  } else if constexpr (std::same_as<T, std::uint64_t>) {
    if (const auto number = detail::read_size(text)) return *number;
    return tl::make_unexpected("a whole number, such as 4096 or 64KiB");
  } else if constexpr (std::same_as<T, MaybeNumber>) {
    if (const auto number = detail::read_size(text); number || word == "auto") return number;
    return tl::make_unexpected("a whole number or auto");
  } else if constexpr (std::same_as<T, MaybeFlag>) {
    if (const auto flag = detail::read_flag(text); flag || word == "auto") return flag;
    return tl::make_unexpected("true, false or auto");
  } else if constexpr (std::same_as<T, bool>) {
    if (const auto flag = detail::read_flag(text)) return *flag;
    return tl::make_unexpected("true or false");
  } else if constexpr (std::same_as<T, Seconds>) {
    if (const auto time = detail::read_time(text)) return *time;
    return tl::make_unexpected("a time, such as 5, 1.5s, 250ms or 50us");
  } else if constexpr (std::same_as<T, PollMode>) {
    if (word == "polling" || word == "poll") return PollMode::polling;
    if (word == "event") return PollMode::event;
    return tl::make_unexpected("polling or event");
  } else {
    if (word == "debug") return LogLevel::debug;
    if (word == "info") return LogLevel::info;
    if (word == "warning" || word == "warn") return LogLevel::warning;
    if (word == "error") return LogLevel::error;
    if (word == "off") return LogLevel::off;
    return tl::make_unexpected("debug, info, warning, error or off");
  }
}

template <class T>
Status check(const Entry& entry, std::string_view label, const T& value) {
  if constexpr (std::same_as<T, MaybeNumber>) {
    if (value) return check(entry, label, *value);
  } else if constexpr (std::same_as<T, Seconds>) {
    if (!(value.count() >= entry.least && value.count() <= entry.most)) {
      return fail(ErrorCode::invalid_argument, "option {}: {} s is not between {} s and {} s",
                  label, value.count(), entry.least, entry.most);
    }
  } else if constexpr (std::same_as<T, std::uint64_t>) {
    const auto least = static_cast<std::uint64_t>(entry.least);
    const auto most = static_cast<std::uint64_t>(entry.most);
    if (value < least || value > most) {
      return fail(ErrorCode::invalid_argument, "option {}: {} is not between {} and {}", label,
                  value, least, most);
    }
    if (entry.name == "mtu" && !std::has_single_bit(value))
      return fail(ErrorCode::invalid_argument, "option {}: {} is not a power of two", label, value);
  }
  return {};
}

// Errors never quote a secret.
Status check_secrets(const Options& options) {
  // Anyone who sees a handshake can test guesses against it.
  constexpr std::size_t min_bytes = 16;
  const auto check_length = [](std::string_view name, const std::string& secret) -> Status {
    if (secret.size() >= min_bytes) return {};
    return fail(ErrorCode::invalid_argument,
                "option {}: a secret of under {} characters can be guessed; make one with: "
                "openssl rand -hex 32",
                name, std::size_t{min_bytes});
  };
  for (const std::string& old : *options.old_secrets) RAILIO_TRY(check_length("old_secrets", old));
  if (options.old_secrets->size() > limits::old_secrets) {
    return fail(ErrorCode::invalid_argument, "option old_secrets: it has {}, and may have {}",
                options.old_secrets->size(), limits::old_secrets);
  }
  if (!options.secret->empty()) return check_length("secret", *options.secret);
  if (options.old_secrets->empty()) return {};
  return fail(ErrorCode::invalid_argument, "option old_secrets: it needs the option secret too");
}

Status assign(Options& options, const Entry& entry, std::string_view label, std::string_view text) {
  if (entry.name == "old_secrets") {
    // A secret may hold blanks and signs, so only commas part them.
    std::vector<std::string> secrets = detail::read_names(detail::trimmed(text), ",");
    for (std::string& secret : secrets) secret = std::string(detail::trimmed(secret));
    options.old_secrets = std::move(secrets);
    return {};
  }
  return std::visit(
      [&]<class T>(Member<T> member) -> Status {
        auto value = read<T>(text);
        if (!value) {
          return fail(ErrorCode::invalid_argument, "option {}: '{}' is not {}", label, text,
                      value.error());
        }
        RAILIO_TRY(check(entry, label, *value));
        options.*member = Option<T>(std::move(*value));
        return {};
      },
      entry.member);
}

}  // namespace

Status Options::set(std::string_view name, std::string_view value) {
  std::string wanted = detail::lowered(detail::trimmed(name));
  std::ranges::replace(wanted, '-', '_');
  const auto* entry = std::ranges::find(entries, wanted, &Entry::name);
  if (entry == entries.end()) {
    return fail(ErrorCode::invalid_argument, "there is no option '{}'; docs/options.md lists them",
                name);
  }
  return assign(*this, *entry, entry->name, value);
}

Result<Options> Options::resolved() const {
  Options options = *this;
  for (const Entry& entry : entries) {
    if (std::visit([&](auto member) { return (options.*member).given(); }, entry.member)) {
      RAILIO_TRY(std::visit(
          [&](auto member) { return check(entry, entry.name, *(options.*member)); }, entry.member));
      continue;
    }
    // One port in the environment would be taken by every engine on the node.
    if (entry.name == "port") continue;
    const std::string variable = detail::variable_for(entry.name);
    const char* text = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): only reads
    if (text == nullptr || detail::trimmed(text).empty()) continue;
    RAILIO_TRY(assign(options, entry, fmt::format("{} (from {})", entry.name, variable), text));
  }
  RAILIO_TRY(check_secrets(options));
  RAILIO_TRY(detail::normalise_nic_lists(options));
  return options;
}

std::vector<std::string_view> Options::names() {
  std::vector<std::string_view> names(entries.size());
  std::ranges::transform(entries, names.begin(), &Entry::name);
  return names;
}

Result<std::uint64_t> parse_size(std::string_view text) {
  if (const auto size = detail::read_size(text)) return *size;
  return fail(ErrorCode::invalid_argument, "'{}' is not a size, such as 4096 or 64KiB", text);
}

}  // namespace railio
