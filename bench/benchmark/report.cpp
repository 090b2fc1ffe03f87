#include "benchmark/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace railio::bench {
namespace {

struct Figures {
  Figures(const Workload& workload, const Measurement& measurement)
      : seconds(median(measurement.round_seconds)),
        gb_per_s(static_cast<double>(workload.round_bytes()) / seconds / 1e9),
        pieces_per_s(static_cast<double>(workload.round_pieces()) / seconds),
        p50_us(percentile(measurement.transfer_seconds, 0.5) * 1e6),
        p99_us(percentile(measurement.transfer_seconds, 0.99) * 1e6),
        max_us(percentile(measurement.transfer_seconds, 1) * 1e6),
        gigabytes(static_cast<double>(workload.round_bytes() * measurement.round_seconds.size()) /
                  1e9) {}

  double seconds;
  double gb_per_s;
  double pieces_per_s;
  double p50_us;
  double p99_us;
  double max_us;
  double gigabytes;
};

std::string time_text(double us) {
  return us < 1000 ? fmt::format("{:.{}f} us", us, us < 10 ? 2 : 1)
                   : fmt::format("{:.2f} ms", us / 1000);
}

constexpr const char* checked = "check     every byte of every round is right\n";

std::string rails_text(const std::vector<RailStats>& rails) {
  std::string text;
  for (const RailStats& rail : rails) {
    if (rails.size() == 1 && rail.bytes == 0) break;
    text += fmt::format("rail      {}: {} bytes", rail.name, rail.bytes);
    if (rail.work_requests > 0) {
      if (const std::uint64_t packed = rail.bytes_on(Path::packed))
        text += fmt::format(" ({} packed)", packed);
      text += fmt::format(", {} work requests, {} doorbells, {} completions", rail.work_requests,
                          rail.doorbells, rail.completions);
    }
    text += '\n';
  }
  return text;
}

Json rails_json(const std::vector<RailStats>& rails) {
  Json list = Json::array();
  for (const RailStats& rail : rails) {
    list.push_back({{"name", rail.name},
                    {"bytes", rail.bytes},
                    {"packed_bytes", rail.bytes_on(Path::packed)},
                    {"mapped_bytes", rail.bytes_on(Path::mapped)},
                    {"work_requests", rail.work_requests},
                    {"doorbells", rail.doorbells},
                    {"completions", rail.completions}});
  }
  return list;
}

}  // namespace

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::max<std::size_t>(rank, 1) - 1];
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string text_report(const Workload& w, const Measurement& m) {
  const Figures figures(w, m);
  std::string text = fmt::format(
      "workload  {}: {} {} pieces of {} B in {} region{} of {} memory, as {} transfer{}\n"
      "session   {}\n"
      "rate      {:.4g} GB/s, {:.0f} pieces/s (median of {} rounds)\n"
      "{:10}p50 {}, p99 {}, longest {}\n"
      "cpu       {:.3g} s for each GB here, and {:.3g} in the target\n",
      w.name,
      w.ping_pong ? "ping-pong"
      : w.read    ? "read"
                  : "write",
      w.round_pieces(), w.row_bytes, w.regions, w.regions == 1 ? "" : "s",
      w.in_files  ? "file and host"
      : w.offload ? "GPU and pinned"
      : w.gpu     ? "GPU"
                  : "host",
      w.transfers, w.transfers == 1 ? "" : "s", m.explanation, figures.gb_per_s,
      figures.pieces_per_s, m.round_seconds.size(), w.ping_pong ? "one way" : "transfer",
      time_text(figures.p50_us), time_text(figures.p99_us), time_text(figures.max_us),
      m.initiator_cpu / figures.gigabytes, m.target_cpu / figures.gigabytes);
  return text + rails_text(m.rails) + checked;
}

Json workload_json(const Workload& w) {
  return {{"name", w.name},     {"regions", w.regions},       {"pages", w.pages},
          {"rows", w.rows},     {"piece_bytes", w.row_bytes}, {"transfers", w.transfers},
          {"spread", w.spread}, {"pieces", w.round_pieces()}, {"bytes", w.round_bytes()}};
}

Json record_of(const Workload& w, const Schedule& schedule, const Measurement& m) {
  const Figures figures(w, m);
  return {
      {"backend", m.backend},
      {"path", to_string(m.path)},
      {"explanation", m.explanation},
      {"op", w.ping_pong ? "latency"
             : w.read    ? "read"
                         : "write"},
      {"memory", w.memory_name()},
      {"workload", workload_json(w)},
      {"depth", schedule.depth},
      {"threads", schedule.threads},
      {"workers", *m.options.workers},
      {"qps", m.backend == "tcp" ? *m.options.tcp_connections : *m.options.qps_per_nic},
      {"nic_count",
       std::ranges::count_if(m.rails, [](auto& rail) { return rail.work_requests > 0; })},
      {"round_seconds", m.round_seconds},
      {"gb_per_s", figures.gb_per_s},
      {"pieces_per_s", figures.pieces_per_s},
      {"p50_us", figures.p50_us},
      {"p99_us", figures.p99_us},
      {"max_us", figures.max_us},
      {"cpu_seconds_per_gb",
       {{"initiator", m.initiator_cpu / figures.gigabytes},
        {"target", m.target_cpu / figures.gigabytes}}},
      {"rails", rails_json(m.rails)},
      {"engine_memory_bytes", {{"initiator", m.initiator_memory}, {"target", m.target_memory}}}};
}

std::string summary_of(const Json& record) {
  if (record.contains("error")) return "failed";
  const std::string figure = record["op"] == "latency"
                                 ? time_text(record["p50_us"]) + " one way"
                                 : fmt::format("{:.4g} GB/s", record["gb_per_s"].get<double>());
  return figure + ", every byte checked";
}

std::string text_report(const Stream& s, const StreamMeasurement& m) {
  const double rate = static_cast<double>(s.messages) / median(m.round_seconds);
  std::string text = fmt::format(
      "workload  {}: {} messages of {} B, {} in each call\n"
      "channel   {}, with rings of {} B\n"
      "rate      {:.4g} GB/s, {:.0f} messages/s (median of {} rounds)\n",
      s.ping_pong ? "ping-pong" : "stream", s.messages, s.message_bytes, s.batch, m.backend,
      m.ring_bytes, rate * static_cast<double>(s.message_bytes) / 1e9, rate,
      m.round_seconds.size());
  if (s.ping_pong) {
    text += fmt::format("one way   p50 {:.3f} us, p99 {:.3f} us, mean {:.3f} us\n",
                        percentile(m.one_way_seconds, 0.5) * 1e6,
                        percentile(m.one_way_seconds, 0.99) * 1e6, 1e6 / rate / 2);
  }
  return text + rails_text(m.rails) + checked;
}

Json record_of(const Stream& s, const StreamMeasurement& m) {
  const double rate = static_cast<double>(s.messages) / median(m.round_seconds);
  Json report = {{"backend", m.backend},
                 {"op", "stream"},
                 {"stream",
                  {{"message_bytes", s.message_bytes},
                   {"messages", s.messages},
                   {"batch", s.batch},
                   {"ping_pong", s.ping_pong},
                   {"poll", s.poll},
                   {"ring_bytes", m.ring_bytes}}},
                 {"round_seconds", m.round_seconds},
                 {"gb_per_s", rate * static_cast<double>(s.message_bytes) / 1e9},
                 {"messages_per_s", rate},
                 {"rails", rails_json(m.rails)}};
  if (s.ping_pong) {
    report["p50_us"] = percentile(m.one_way_seconds, 0.5) * 1e6;
    report["p99_us"] = percentile(m.one_way_seconds, 0.99) * 1e6;
    report["max_us"] = percentile(m.one_way_seconds, 1) * 1e6;
  }
  return report;
}

}  // namespace railio::bench
