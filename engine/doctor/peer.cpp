#include <algorithm>

#include "engine/api/handles.h"
#include "engine/base/findings.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"
#include "engine/doctor/doctor.h"

namespace railio {
namespace detail {
namespace {

/// One backend's part of the report.
class MatrixCheck {
 public:
  MatrixCheck(Core& core, PeerState& peer, std::size_t backend)
      : core_(core), peer_(peer), backend_(backend), slot_(core.backends[backend]) {}

  void run(PeerReport& report) {
    const Status probed = open_lanes();
    if (!probed) {
      // With neither side able to use it, as on a node with no NIC, nothing is amiss.
      if (slot_.shares_memory || (slot_.unavailable && !peer_.offer_of(slot_.name))) return;
      return report.findings.push_back(
          finding_from(Health::broken, "peer", slot_.name, probed.error(),
                       "run railio doctor on both nodes, and compare their option backends"));
    }
    core_.wait([this] { return std::ranges::none_of(lanes_, &OutboundLane::is_in_flux); }, forever);
    const auto lock = core_.lock();
    if (slot_.shares_memory) return report.findings.push_back(about_sharing());
    fill_cells();
    judge(report.findings);
    report.matrices.push_back(std::move(matrix_));
  }

 private:
  Status open_lanes() {
    const auto lock = core_.lock();
    if (slot_.unavailable) return fail(about("this node cannot use it", *slot_.unavailable));
    RAILIO_TRY(to_status(peer_.ended()));
    const auto position = peer_.offer_of(slot_.name);
    RAILIO_TRY(position);
    const control::BackendOffer& offer = peer_.introduction().backends[*position];
    auto pairs = slot_.pairs(offer);
    RAILIO_TRY(pairs);
    pairs_ = std::move(*pairs);
    matrix_ = {slot_.name, rail_names({&slot_, 1}), offer.rails, {}};
    const RailMatrix::Cell unfit{
        Error{ErrorCode::unsupported,
              "their link layers or kinds of address differ, or there are too many"}};
    matrix_.cells.assign(matrix_.rails.size(), std::vector(offer.rails.size(), unfit));
    for (const RailPair& pair : pairs_) {
      const LanePtr lane = peer_.lane(backend_, {pair.rail, pair.peer_rail, 0});
      if (lane) lanes_.emplace_back(lane)->open();
    }
    return {};
  }

  Finding about_sharing() const {
    if (lanes_.empty() || lanes_.front()->is_ruled_out()) {
      return {
          Health::ok, "peer", slot_.name,
          "no memory is shared" + (lanes_.empty() ? "" : ": " + lanes_.front()->error().message)};
    }
    if (lanes_.front()->is_ready()) return {Health::ok, "peer", slot_.name, "memory is shared"};
    return finding_from(Health::broken, "peer", slot_.name, lanes_.front()->error(),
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
    const auto standing = [this](const RailPair& pair) {
      return cell(pair).error ? Standing::failed : Standing::working;
    };
    for (const RailPair& pair : choose_pairs({pairs_, {&even, 1}, standing}))
      cell(pair).paired = true;
  }

  /// On a fabric of separate rails most pairs fail, and that is as it should be. What is wrong is a
  /// rail that is left with no partner.
  void judge(std::vector<Finding>& findings) const {
    const auto& cells = matrix_.cells;
    std::size_t served = 0;
    std::vector<Finding> lonely;
    for (std::size_t rail = 0; rail < cells.size(); ++rail) {
      const auto paired = std::ranges::find(cells[rail], true, &RailMatrix::Cell::paired);
      served += paired != cells[rail].end() ? 1 : 0;
      if (paired == cells[rail].end()) lonely.push_back(about_lonely(&RailPair::rail, rail));
    }
    for (std::size_t rail = 0; rail < matrix_.peer_rails.size(); ++rail) {
      if (std::ranges::any_of(cells, [&](const auto& row) { return row[rail].paired; })) continue;
      lonely.push_back(about_lonely(&RailPair::peer_rail, rail));
    }
    findings.push_back(
        {served > 0 ? Health::ok : Health::broken, "peer", slot_.name,
         fmt::format("{} of {} rails reach the peer", served, cells.size()),
         served > 0 ? "" : "run railio doctor on both nodes, and check the switches"});
    std::ranges::move(lonely, std::back_inserter(findings));
  }

  Finding about_lonely(std::uint32_t RailPair::*end, std::size_t rail) const {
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
  PeerState& peer_;
  const std::size_t backend_;
  const BackendSlot& slot_;
  std::vector<RailPair> pairs_;
  std::vector<LanePtr> lanes_;
  RailMatrix matrix_;
};

}  // namespace

Result<PeerReport> check_peer(std::string_view endpoint, const Options& options,
                              const PlatformSource& platforms) {
  const auto engine = platforms().and_then([&](Platform platform) {
    return create_engine("doctor", private_options(options), std::move(platform));
  });
  RAILIO_TRY(engine);
  PeerReport report;
  const auto peer = engine->connect(endpoint);
  if (!peer && peer.error().code == ErrorCode::invalid_argument) return fail(peer.error());
  if (!peer) {
    report.findings.push_back(finding_from(
        Health::broken, "peer", "", peer.error(),
        "check that it is running, that the endpoint is its present one, and its option host"));
    return report;
  }
  report.name = peer->name();
  Core& core = *Handles::core(*peer);
  for (std::size_t backend = 0; backend < core.backends.size(); ++backend) {
    MatrixCheck(core, *Handles::state(*peer), backend).run(report);
  }
  for (const std::string& fault : Handles::state(*peer)->introduction().faults) {
    Finding& finding = report.findings.emplace_back(finding_from(
        Health::broken, "rail", "the peer's", {ErrorCode::device, fault}, "run railio doctor"));
    finding.fix = "on the peer, " + finding.fix + "; then start it again";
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
