#include "backends/rdma/rdma_backend.h"

#include <algorithm>

#include "backends/rdma/device_watcher.h"
#include "backends/rdma/errors.h"

namespace railio::rdma {
namespace {

class RdmaBackend final : public Backend {
 public:
  explicit RdmaBackend(const BackendContext& context) : context_(context) {}

  Status start(const std::shared_ptr<Verbs>& verbs) {
    DeviceFiles files = verbs->device_files();
    RAILIO_TRY_GET(found, discover_ports(verbs, context_));
    RAILIO_TRY_GET(list, RailList::create(context_));
    rails_ = std::move(list);
    absence_ = std::move(found.why_none);
    for (UsablePort& port : found.usable) RAILIO_TRY(rails_->add(std::move(port), true));
    if (!absence_ && verbs->is_fork_initialized() == IBV_FORK_DISABLED)
      context_.log(LogLevel::warning, fork_error().message);
    watcher_.emplace(verbs, context_, *rails_, std::move(files), std::move(found.unready));
    return {};
  }

  Path path() const override { return Path::direct; }
  std::vector<RailInfo> rails() const override { return rails_->infos(); }
  std::optional<Error> why_no_rails() const override { return absence_; }

  Bytes describe() const override {
    rails_->refresh_descriptions();
    return encode(rails_->descriptions());
  }

  Result<std::vector<RailPair>> pairs(const PeerRails& peer) const override {
    RAILIO_TRY_GET(theirs, decode_rails(peer.description));
    theirs.resize(peer.names.size());
    const std::vector<RailDescription> ours = rails_->descriptions();
    std::vector<std::string> names;
    for (const RailInfo& rail : rails()) names.push_back(rail.name);
    auto found = pair_rails({names, ours}, {peer.names, theirs}, context_.options);
    if (!found.empty()) return found;
    const auto is_gone = [](const RailDescription& rail) { return rail.gids.empty(); };
    if (std::ranges::all_of(ours, is_gone)) return fail(removed_error());
    if (std::ranges::all_of(theirs, is_gone))
      return fail(detail::about("the peer", removed_error()));
    return fail(ErrorCode::unsupported,
                "no two ports (with rail_affinity, none at one position) have GIDs of one kind: "
                "one side has only InfiniBand and the other only "
                "RoCE, or they differ in RoCE or IP version; compare railio doctor on both");
  }

  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    return register_on_rails(rails_->rails(), memory);
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    const Route& route = spec.route;
    const auto [info, ours, rail] = rails_->at(route.rail);
    if (!rail) return fail(removed_error());
    if (!spec.initiator) return make_lane(rail, spec, 0, {});
    RAILIO_TRY_GET(theirs, decode_rails(spec.peer_description));
    theirs.resize(route.peer_rail + 1);
    const bool bonded = std::max(ours.bond_members, theirs.back().bond_members) > 1;
    // The label becomes the UDP source port, by which a bond picks its member. It changes with each
    // attempt, so that a retry can avoid a dead member.
    const auto label =
        static_cast<std::uint32_t>(bonded ? 1 + (first_label_ + spec.id) % 0x3fff : 0);
    return make_lane(rail, spec, label, theirs.back().gids);
  }

  std::vector<int> event_fds(unsigned worker) const override { return {rails_->event_fd(worker)}; }
  void take_events(unsigned worker, int /*fd*/, BackendNews& news) override {
    rails_->take_events(worker, news);
  }
  std::uint64_t undestroyed() const override { return rails_->undestroyed(); }

 private:
  const BackendContext& context_;
  const std::uint64_t first_label_ = context_.random() >> 1U;
  std::optional<Error> absence_;
  std::unique_ptr<RailList> rails_;
  std::optional<DeviceWatcher> watcher_;
};

}  // namespace

BackendFactory backend_factory(std::function<Result<std::shared_ptr<Verbs>>()> load_verbs) {
  const auto create =
      [load = load_verbs](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
    const auto verbs = load();
    if (!verbs && !context.options.nics->empty())
      return fail(ErrorCode::invalid_argument, "option nics: {}", verbs.error().message);
    RAILIO_TRY(verbs);
    auto backend = std::make_unique<RdmaBackend>(context);
    RAILIO_TRY(backend->start(*verbs));
    return backend;
  };
  return {"rdma", create,
          [load = std::move(load_verbs)](const BackendContext& context, const auto& gpu) {
            return examine(load(), context, gpu);
          }};
}

}  // namespace railio::rdma
