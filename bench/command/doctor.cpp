#include "command/doctor.h"

#include "command/common/errors.h"
#include "command/common/json.h"
#include "command/common/table.h"

namespace railio::bench {
namespace {

constexpr int diagnosis_format = 1;

std::string matrix_text(const RailMatrix& matrix, const std::string& peer) {
  std::vector<Row> rows{{""}};
  rows.front().insert(rows.front().end(), matrix.peer_rails.begin(), matrix.peer_rails.end());
  for (std::size_t rail = 0; rail < matrix.rails.size(); ++rail) {
    Row& row = rows.emplace_back(Row{matrix.rails[rail]});
    for (const RailMatrix::Cell& cell : matrix.cells[rail]) {
      row.emplace_back(cell.error ? "-" : cell.paired ? "ok*" : "ok");
    }
  }
  return fmt::format("\n{}, from this node's rails (rows) to those of '{}'. * is paired.\n{}",
                     matrix.backend, peer, tabulate(rows));
}

Json matrix_json(const RailMatrix& matrix) {
  Json pairs = Json::array();
  for (std::size_t i = 0; i < matrix.rails.size(); ++i) {
    for (std::size_t j = 0; j < matrix.peer_rails.size(); ++j) {
      const auto& [error, paired] = matrix.cells[i][j];
      pairs.push_back({{"rail", matrix.rails[i]},
                       {"peer_rail", matrix.peer_rails[j]},
                       {"reachable", !error},
                       {"paired", paired},
                       {"error", error ? Json(error->message) : Json()}});
    }
  }
  return {{"name", matrix.backend}, {"pairs", pairs}};
}

}  // namespace

std::size_t Diagnosis::count(Health health) const {
  return static_cast<std::size_t>(std::ranges::count(findings, health, &Finding::health));
}

Diagnosis diagnose(const Options& options, const std::string& endpoint) {
  Diagnosis diagnosis{must(check_node(options)), std::nullopt};
  if (endpoint.empty()) return diagnosis;
  const Result<PeerReport> peer = check_peer(endpoint, options);
  if (!peer) {
    diagnosis.findings.push_back({Health::broken, "peer", "", peer.error().message,
                                  "mend what is broken above, and give the endpoint whole"});
    return diagnosis;
  }
  diagnosis.findings.insert(diagnosis.findings.end(), peer->findings.begin(), peer->findings.end());
  if (!peer->name.empty()) diagnosis.peer = *peer;
  return diagnosis;
}

std::string text_report(const Diagnosis& diagnosis) {
  std::vector<Row> rows;
  for (const Finding& finding : diagnosis.findings) {
    rows.push_back(
        {std::string(to_string(finding.health)), finding.check, finding.subject, finding.text});
    if (!finding.fix.empty()) rows.push_back({"", "", "", "Fix: " + finding.fix});
  }
  std::string text = tabulate(rows);
  if (const auto& peer = diagnosis.peer) {
    for (const RailMatrix& matrix : peer->matrices) text += matrix_text(matrix, peer->name);
  }
  return text + fmt::format("\nBroken: {}. Warnings: {}.\n", diagnosis.count(Health::broken),
                            diagnosis.count(Health::warning));
}

std::string json_report(const Diagnosis& diagnosis) {
  Json json = {{"format", diagnosis_format},
               {"ok", diagnosis.count(Health::broken) == 0},
               {"findings", Json::array()},
               {"peer", nullptr}};
  for (const Finding& finding : diagnosis.findings) {
    json["findings"].push_back({{"health", to_string(finding.health)},
                                {"check", finding.check},
                                {"subject", finding.subject},
                                {"text", finding.text},
                                {"fix", finding.fix}});
  }
  if (const auto& peer = diagnosis.peer) {
    json["peer"] = {{"name", peer->name}, {"backends", Json::array()}};
    for (const RailMatrix& matrix : peer->matrices)
      json["peer"]["backends"].push_back(matrix_json(matrix));
  }
  return to_text(json);
}

}  // namespace railio::bench
