#include "benchmark/series_report.h"

#include <array>
#include <map>
#include <set>

#include "command/common/table.h"

namespace railio::bench {
namespace {

struct Column {
  const char* name;
  /// A JSON pointer into a record.
  const char* pointer;
  bool is_figure = false;
};

constexpr int format_version = 1;

// Those of the CSV format after its version, in its order.
constexpr auto series_columns = std::to_array<Column>({
    {"op", "/op"},
    {"memory", "/memory"},
    {"workload", "/workload/name"},
    {"member", "/member"},
    {"local_nic", "/local_nic"},
    {"remote_nic", "/remote_nic"},
    {"nic_count", "/nic_count"},
    {"qps", "/qps"},
    {"workers", "/workers"},
    {"threads", "/threads"},
    {"depth", "/depth"},
    {"regions", "/workload/regions"},
    {"pages", "/workload/pages"},
    {"piece_bytes", "/workload/piece_bytes"},
    {"transfers", "/workload/transfers"},
    {"backend", "/backend", true},
    {"path", "/path", true},
    {"gb_per_s", "/gb_per_s", true},
    {"pieces_per_s", "/pieces_per_s", true},
    {"p50_us", "/p50_us", true},
    {"p99_us", "/p99_us", true},
    {"cpu_seconds_per_gb", "/cpu_seconds_per_gb/initiator", true},
    {"target_cpu_seconds_per_gb", "/cpu_seconds_per_gb/target", true},
    {"error", "/error"},
});

std::string cell_of(const Json& record, const char* pointer) {
  const Json value = record.value(Json::json_pointer(pointer), Json(""));
  if (value.is_string()) return value;
  if (!value.is_number_float()) return value.dump();
  const double number = value;
  return number < 1000 ? fmt::format("{:.4g}", number) : fmt::format("{:.0f}", number);
}

bool varies(const Records& records, const Column& column) {
  std::set<std::string> seen;
  for (const Json& record : records) seen.insert(cell_of(record, column.pointer));
  seen.erase("");
  return seen.size() > 1;
}

std::string failures_in(const Records& records) {
  std::string text;
  for (const Json& record : records) {
    if (!record.contains("error")) continue;
    text += fmt::format("{} to {}: {}\n", cell_of(record, "/local_nic"),
                        cell_of(record, "/remote_nic"), cell_of(record, "/error"));
  }
  return text;
}

bool are_latencies(const Records& records) {
  return std::ranges::any_of(
      records, [](const Json& record) { return cell_of(record, "/op") == "latency"; });
}

/// Empty unless each pair of NICs has one record.
std::string as_grid(const Records& records) {
  const bool times = are_latencies(records);
  std::vector<Row> rows = {{times ? "p50_us" : "gb_per_s"}};
  std::set<std::pair<std::string, std::string>> pairs;
  for (const Json& record : records) {
    const std::string local = cell_of(record, "/local_nic");
    const std::string remote = cell_of(record, "/remote_nic");
    if (local.empty() || !pairs.emplace(local, remote).second) return "";
    if (rows.back().front() != local) rows.push_back({local});
    if (rows.size() == 2) rows.front().push_back(remote);
    rows.back().push_back(
        record.contains("error") ? "-" : cell_of(record, times ? "/p50_us" : "/gb_per_s"));
  }
  return tabulate(rows);
}

std::string as_table(const Records& records) {
  std::vector<Row> rows(records.size() + 1);
  for (const Column& column : std::span(series_columns).first(series_columns.size() - 1)) {
    if (!column.is_figure && !varies(records, column)) continue;
    rows[0].emplace_back(column.name);
    for (std::size_t i = 0; i < records.size(); ++i) {
      rows[i + 1].push_back(cell_of(records[i], column.pointer));
    }
  }
  return tabulate(rows);
}

std::string csv_field(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace

std::string text_report(const Records& records) {
  const std::string grid = as_grid(records);
  return (grid.empty() ? as_table(records) : grid) +
         (are_latencies(records) ? "Times are one way.\n" : "") + failures_in(records);
}

std::string json_report(const Records& records) {
  return to_text({{"format", format_version}, {"railio", version()}, {"runs", records}});
}

std::string csv_report(const Records& records) {
  std::string text;
  const auto add_line = [&](const std::string& first, const auto& cell) {
    text += first + ',';
    for (const Column& column : series_columns) text += csv_field(cell(column)) + ',';
    text.back() = '\n';
  };
  add_line("format", [](const Column& column) { return column.name; });
  for (const Json& record : records) {
    add_line(std::to_string(format_version),
             [&](const Column& column) { return cell_of(record, column.pointer); });
  }
  return text;
}

}  // namespace railio::bench
