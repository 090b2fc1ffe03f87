#include <iterator>

#include "engine/api/handles.h"
#include "engine/base/findings.h"
#include "engine/doctor/doctor.h"

namespace railio {
namespace detail {
namespace {

/// One backend's part of the report.
class MatrixCheck {
 public:
  MatrixCheck(Core& core, OutboundPeer& peer, const Transport& transport)
      : core_(core), peer_(peer), transport_(transport) {}

  void run(PeerReport& report) {
    const Status probed = core_.locked([this] { return open_lanes(); });
    if (!probed) {
      // With neither side able to use it, as on a node with no NIC, nothing is amiss.
      if (transport_.shares_memory ||
          (transport_.unavailable() != nullptr && !peer_.offer_of(transport_)))
        return;
      return report.findings.push_back(
          finding_from(Health::broken, "peer", transport_.name, probed.error(),
                       "run railio doctor on both nodes, and compare their option backends"));
    }
    core_.wait(peer_.router.unchecked().waiters,
               [this] { return std::ranges::none_of(lanes_, &OutboundLane::is_changing); });
    core_.locked([&] {
      if (transport_.shares_memory) return report.findings.push_back(about_sharing());
      fill_cells();
      add_findings(report.findings);
      report.matrices.push_back(std::move(matrix_));
    });
  }

 private:
  Status open_lanes() {
    if (transport_.unavailable() != nullptr)
      return fail(about("this node cannot use it", *transport_.unavailable()));
    RAILIO_TRY(to_status(peer_.ended()));
    RAILIO_TRY_GET(position, peer_.offer_of(transport_));
    const control::BackendOffer& offer = peer_.introduction().backends[position];
    RAILIO_TRY_GET(pairs, transport_.pairs(peer_.rails_at(position)));
    pairs_ = std::move(pairs);
    matrix_ = {transport_.name, transport_.rails.names(), offer.rails, {}};
    if (transport_.rails.followers_of_control() != 0 && !pairs_.empty()) {
      // This engine listens on loopback, and so pairs with none of the peer's interfaces.
      matrix_.peer_rails.resize(std::ranges::max(pairs_, {}, &RailPair::peer_rail).peer_rail + 1);
    }
    const RailMatrix::Cell unfit{
        Error{ErrorCode::unsupported,
              "their link layers or kinds of address differ, or there are too many"}};
    matrix_.cells.assign(matrix_.rails.size(), std::vector(matrix_.peer_rails.size(), unfit));
    for (const RailPair& pair : pairs_) {
      const LanePtr lane =
          peer_.router->lanes.find_or_add(transport_, {pair.rail, pair.peer_rail, 0});
      if (lane) lanes_.emplace_back(lane)->open();
    }
    return {};
  }

  Finding about_sharing() const {
    if (lanes_.empty() || lanes_.front()->is_ruled_out()) {
      return {
          Health::ok, "peer", transport_.name,
          "no memory is shared" + (lanes_.empty() ? "" : ": " + lanes_.front()->error().message)};
    }
    if (lanes_.front()->is_ready())
      return {Health::ok, "peer", transport_.name, "memory is shared"};
    return finding_from(Health::broken, "peer", transport_.name, lanes_.front()->error(),
                        "run railio doctor on both sides");
  }

  RailMatrix::Cell& cell(const RailPair& pair) { return matrix_.cells[pair.rail][pair.peer_rail]; }

  void fill_cells() {
    for (const LanePtr& lane : lanes_) {
      cell({lane->route().rail, lane->route().peer_rail}).error =
          lane->is_ready() ? std::nullopt : std::optional(lane->error());
    }
    const PairCosts even{topology::Costs(matrix_.rails.size()),
                         topology::Costs(matrix_.peer_rails.size())};
    const auto health = [this](const RailPair& pair) {
      return cell(pair).error ? PairHealth::failed : PairHealth::working;
    };
    for (const RailPair& pair :
         choose_pairs({pairs_, {&even, 1}, health, 0, 0, transport_.rails.followers_of_control()}))
      cell(pair).paired = true;
  }

  /// On a fabric of separate rails most pairs fail, and that is as it should be. What is wrong is a
  /// rail that is left with no partner.
  void add_findings(std::vector<Finding>& findings) const {
    const auto& cells = matrix_.cells;
    std::vector<Finding> unpaired;
    for (std::size_t rail = 0; rail < cells.size(); ++rail) {
      if (std::ranges::any_of(cells[rail], &RailMatrix::Cell::paired)) continue;
      unpaired.push_back(about_unpaired(&RailPair::rail, rail));
    }
    const std::size_t served = cells.size() - unpaired.size();
    for (std::size_t rail = 0; rail < matrix_.peer_rails.size(); ++rail) {
      if (std::ranges::any_of(cells, [&](const auto& row) { return row[rail].paired; })) continue;
      unpaired.push_back(about_unpaired(&RailPair::peer_rail, rail));
    }
    findings.push_back(
        {served > 0 ? Health::ok : Health::broken, "peer", transport_.name,
         fmt::format("{} of {} rails reach the peer", served, cells.size()),
         served > 0 ? "" : "run railio doctor on both nodes, and check the switches"});
    std::ranges::move(unpaired, std::back_inserter(findings));
  }

  Finding about_unpaired(std::uint32_t RailPair::*end, std::size_t rail) const {
    const bool local = end == &RailPair::rail;
    std::string name = local ? matrix_.rails[rail] : "the peer's " + matrix_.peer_rails[rail];
    for (const RailPair& pair : pairs_) {
      const auto& error = matrix_.cells[pair.rail][pair.peer_rail].error;
      if (pair.*end != rail || !pair.same_subnet || !error) continue;
      return finding_from(Health::broken, "rail", std::move(name), *error,
                          "check the cables, the switch's MTU and the GIDs of both ports");
    }
    // Where this side has more rails than the other, some are bound to be left over.
    const bool spare = local ? matrix_.rails.size() > matrix_.peer_rails.size()
                             : matrix_.peer_rails.size() > matrix_.rails.size();
    return {spare ? Health::warning : Health::broken, "rail", std::move(name),
            "it has no partner on the other side, in its subnet or by any route",
            spare ? "if the nodes should have as many NICs, run railio doctor on the one with fewer"
                  : "check its address, its routes and the option gid; or list it in exclude_nics"};
  }

  Core& core_;
  OutboundPeer& peer_;
  const Transport& transport_;
  std::vector<RailPair> pairs_;
  std::vector<LanePtr> lanes_;
  RailMatrix matrix_;
};

}  // namespace

Result<PeerReport> check_peer(std::string_view endpoint, const Options& options,
                              const PlatformSource& platforms) {
  RAILIO_TRY_GET(engine, private_engine(options, platforms));
  PeerReport report;
  const auto peer = engine.connect(endpoint);
  if (!peer && peer.error().code == ErrorCode::invalid_argument) return fail(peer.error());
  if (!peer) {
    report.findings.push_back(finding_from(
        Health::broken, "peer", "", peer.error(),
        "check that it is running, that the endpoint is its present one, and its option host"));
    return report;
  }
  report.name = peer->name();
  Core& core = *Handles::core(*peer);
  for (const Transport& transport : core.lanes.transports)
    MatrixCheck(core, *Handles::state(*peer), transport).run(report);
  for (const std::string& fault : Handles::state(*peer)->introduction().faults) {
    Finding& finding = report.findings.emplace_back(finding_from(
        Health::broken, "rail", "the peer's", {ErrorCode::device, fault}, "run railio doctor"));
    finding.fix = "on the peer, " + finding.fix;
  }
  // A peer that was limited to some backends on purpose is not broken for that.
  for (Finding& finding : report.findings) {
    const auto& offers = Handles::state(*peer)->introduction().backends;
    if (finding.check == "peer" && !report.matrices.empty() &&
        std::ranges::count(offers, finding.subject, &control::BackendOffer::name) == 0) {
      finding.health = Health::warning;
    }
  }
  return report;
}

}  // namespace detail

Result<PeerReport> check_peer(std::string_view endpoint, const Options& options) {
  return detail::check_peer(endpoint, options, detail::system_platform);
}

}  // namespace railio
