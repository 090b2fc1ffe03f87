// Stats in Prometheus's text format.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "engine/base/errors.h"
#include "engine/ring/ring_memory.h"
#include "railio/engine.h"

namespace railio {
namespace {

static_assert(sizeof(Stats) == engine_figures.size() * 8 + sizeof(decltype(Stats::errors)) +
                                   sizeof(decltype(Stats::rails)) +
                                   sizeof(decltype(Stats::peer_states)) &&
                  sizeof(RailStats) == rail_figures.size() * 8 + 3 * sizeof(std::string) +
                                           sizeof(decltype(RailStats::paths)),
              "each number must be listed among the figures");

/// A peer's name may be any bytes, and a page with one that is not UTF-8 is refused whole.
std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (static_cast<unsigned char>(c) >= 0x80) {
      text += fmt::format("%{:02X}", static_cast<unsigned char>(c));
      continue;
    }
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

template <class Of>
using Labelled = std::vector<std::pair<std::string, const Of*>>;

class MetricsPage {
 public:
  void declare(std::string name, std::string_view type, std::string_view meaning) {
    name_ = "railio_" + std::move(name);
    text_ += fmt::format("# HELP {0} {1}.\n# TYPE {0} {2}\n", name_, meaning, type);
  }

  /// Of the metric that was declared last.
  void sample(std::string_view labels, auto value, std::string_view suffix = "") {
    text_ += fmt::format("{}{}{{{}}} {}\n", name_, suffix, labels, value);
  }

  template <class Of, std::size_t Count>
  void figures(std::string_view prefix, const std::array<Figure<Of>, Count>& figures,
               const Labelled<Of>& parts) {
    for (const Figure<Of>& figure : figures) {
      declare(fmt::format("{}{}{}", prefix, figure.name, figure.is_total ? "_total" : ""),
              figure.is_total ? "counter" : "gauge", figure.meaning);
      for (const auto& [labels, part] : parts) sample(labels, part->*figure.member);
    }
  }

  /// Each state has a series, so that none vanishes when it changes.
  template <class Of>
  void states(const char* name, std::initializer_list<const char*> all, const Labelled<Of>& parts) {
    declare(name, "gauge", "1 for the present state");
    for (const auto& [labels, part] : parts) {
      for (const char* state : all)
        sample(labels + ',' + metric_label("state", state), part->state == state ? 1 : 0);
    }
  }

  void histograms(const char* name, const char* meaning, Histogram PathStats::*member,
                  const Labelled<PathStats>& paths) {
    declare(name, "histogram", meaning);
    for (const auto& [labels, path] : paths) {
      const Histogram& histogram = path->*member;
      std::uint64_t count = 0;
      for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
        const std::string bound =
            i < Histogram::bounded_buckets ? fmt::to_string(Histogram::bound(i).count()) : "+Inf";
        sample(labels + ',' + metric_label("le", bound), count += histogram.counts[i], "_bucket");
      }
      sample(labels, histogram.sum.count(), "_sum");
      sample(labels, count, "_count");
    }
  }

  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  std::string name_;
};

void add_peers(const std::string& engine, const Stats& stats, Labelled<PeerStats>& peers) {
  // A peer that has connected anew is listed twice until its old connection ends.
  std::set<std::string> listed;
  for (const PeerStats& peer : stats.peer_states) {
    const std::string labels =
        fmt::format(R"({},{},id="{:016x}",direction="{}")", engine, metric_label("peer", peer.name),
                    peer.id, peer.outbound ? "outbound" : "inbound");
    if (listed.insert(labels).second) peers.emplace_back(labels, &peer);
  }
}

}  // namespace

std::string IOEngine::metrics() const { return railio::metrics({this, 1}); }

std::string metrics(std::span<const IOEngine> engines) {
  std::deque<Stats> snapshots;
  std::set<std::uint64_t> listed;
  Labelled<Stats> totals;
  Labelled<RailStats> rails;
  Labelled<PathStats> paths;
  Labelled<PeerStats> peers;
  for (const IOEngine& each : engines) {
    if (!listed.insert(each.id()).second) continue;
    const Stats& now = snapshots.emplace_back(each.stats());
    std::string engine = metric_label("engine", each.name());
    const auto is_namesake = [&](const IOEngine& other) {
      return other.name() == each.name() && other.id() != each.id();
    };
    if (std::ranges::any_of(engines, is_namesake))
      engine += fmt::format(R"(,engine_id="{:016x}")", each.id());
    totals.emplace_back(engine, &now);
    for (const RailStats& rail : now.rails) {
      const std::string labels =
          fmt::format("{},{},{}", engine, metric_label("backend", rail.backend),
                      metric_label("rail", rail.name));
      rails.emplace_back(labels, &rail);
      for (const PathStats& path : rail.paths)
        paths.emplace_back(labels + ',' + metric_label("path", to_string(path.path)), &path);
    }
    add_peers(engine, now, peers);
  }

  MetricsPage page;
  page.declare("build_info", "gauge", "1, with the version as a label");
  for (const auto& [engine, now] : totals)
    page.sample(engine + ',' + metric_label("version", version()), 1);
  page.figures("", engine_figures, totals);
  page.declare("errors_total", "counter", "Transfers that failed, or were refused at the call");
  for (const auto& [engine, now] : totals) {
    for (auto number = 1; number < static_cast<int>(ErrorCode::timeout); ++number) {
      const auto code = static_cast<ErrorCode>(number);
      page.sample(engine + ',' + metric_label("code", to_string(code)),
                  now->errors.contains(code) ? now->errors.at(code) : 0);
    }
  }
  page.figures("rail_", rail_figures, rails);
  page.states("rail_state", {"idle", "working", "degraded", "failed", "down"}, rails);
  page.figures("path_", path_figures, paths);
  page.histograms("path_queued_seconds", "From the call until the first of a transfer left",
                  &PathStats::queued, paths);
  page.histograms("path_moving_seconds", "From then until it was final", &PathStats::moving, paths);
  page.figures("peer_", peer_figures, peers);
  page.states("peer_state", {"connected", "silent", "reconnecting"}, peers);
  return page.take();
}

}  // namespace railio
