#include "report.h"
#include "json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace railio::bench {
namespace {

/// By nearest rank.
double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::max<std::size_t>(rank, 1) - 1];
}

struct Figures {
  Figures(const Workload& workload, const Measurement& measurement)
      : seconds(percentile(measurement.round_seconds, 0.5)),
        gb_per_s(static_cast<double>(workload.round_bytes()) / seconds / 1e9),
        pieces_per_s(static_cast<double>(workload.round_pieces()) / seconds),
        p50_us(percentile(measurement.transfer_seconds, 0.5) * 1e6),
        p99_us(percentile(measurement.transfer_seconds, 0.99) * 1e6),
        max_us(percentile(measurement.transfer_seconds, 1) * 1e6) {}

  double seconds;
  double gb_per_s;
  double pieces_per_s;
  double p50_us;
  double p99_us;
  double max_us;
};

std::string time_text(double us) {
  return us < 1000 ? fmt::format("{:.1f} us", us) : fmt::format("{:.2f} ms", us / 1000);
}

}  // namespace

std::string text_report(const Workload& w, const Measurement& m) {
  const Figures figures(w, m);
  std::string text = fmt::format(
      "workload  {}: {} {} pieces of {} B in {} region{} of {} memory, as {} transfer{}\n"
      "session   {}\n"
      "rate      {:.4g} GB/s, {:.0f} pieces/s (median of {} rounds)\n"
      "transfer  p50 {}, p99 {}, longest {}\n",
      w.name, w.read ? "read" : "write", w.round_pieces(), w.row_bytes, w.regions,
      w.regions == 1 ? "" : "s", w.gpu ? "GPU" : "host", w.transfers, w.transfers == 1 ? "" : "s",
      m.explanation, figures.gb_per_s, figures.pieces_per_s, m.round_seconds.size(),
      time_text(figures.p50_us), time_text(figures.p99_us), time_text(figures.max_us));
  for (const RailStats& rail : m.rails) {
    text += fmt::format("rail      {}: {} bytes", rail.name, rail.bytes);
    if (m.path == Path::direct) {
      text += fmt::format(", {} work requests, {} doorbells, {} completions", rail.work_requests,
                          rail.doorbells, rail.completions);
    }
    text += '\n';
  }
  return text + "check     every byte of every round is right\n";
}

std::string json_report(const Workload& w, const Schedule& schedule, const Measurement& m) {
  const Figures figures(w, m);
  Json rails = Json::array();
  for (const RailStats& rail : m.rails) {
    rails.push_back({{"name", rail.name},
                     {"bytes", rail.bytes},
                     {"work_requests", rail.work_requests},
                     {"doorbells", rail.doorbells},
                     {"completions", rail.completions}});
  }
  const Json report = {
      {"format", 1},
      {"railio", version()},
      {"backend", m.backend},
      {"path", to_string(m.path)},
      {"explanation", m.explanation},
      {"op", w.read ? "read" : "write"},
      {"memory", w.gpu ? "gpu" : "host"},
      {"workload",
       {{"name", w.name},
        {"regions", w.regions},
        {"pages", w.pages},
        {"rows", w.rows},
        {"piece_bytes", w.row_bytes},
        {"transfers", w.transfers},
        {"spread", w.spread},
        {"pieces", w.round_pieces()},
        {"bytes", w.round_bytes()}}},
      {"depth", schedule.depth},
      {"round_seconds", m.round_seconds},
      {"gb_per_s", figures.gb_per_s},
      {"pieces_per_s", figures.pieces_per_s},
      {"p50_us", figures.p50_us},
      {"p99_us", figures.p99_us},
      {"max_us", figures.max_us},
      {"rails", rails},
      {"engine_memory_bytes", {{"initiator", m.initiator_memory}, {"target", m.target_memory}}}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace railio::bench
