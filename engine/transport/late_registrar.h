#pragma once

#include "engine/transport/registrar.h"

namespace railio::detail {

/// Registers open regions on further rails, one at a time on a helper thread, and then tells their
/// users. It serves sessions and peers that need a spare rail, and rails that have just come.
class LateRegistrar {
 public:
  LateRegistrar(Runtime& runtime, const Transports& transports, Registrar& registrar)
      : runtime_(runtime), transports_(transports), registrar_(registrar) {}

  /// Has the region tried on `rails`, and ranked and registered for any that are new to it.
  void extend(const RegionPtr& region, const Transport& transport, RailSet rails) {
    if (region->is_closing()) return;
    const RegionState::OnBackend& entry = region->backends[transport.index];
    if (!entry.is_wanted) return;
    rails &= first_rails(transport.rails.size()) & ~entry.asked_rails;
    if (rails == 0 && entry.costs.size() == transport.rails.size()) return;
    Job& job = waiting_[{rails == 0, region->id, transport.index}];
    job = {region, job.rails | rails};
    start_next();
  }

  void catch_up(const RegionPtr& region) {
    for (const Transport& transport : transports_) extend(region, transport, 0);
  }

 private:
  struct Job {
    RegionPtr region;
    RailSet rails = 0;
  };

  void start_next() {
    while (!is_busy_ && !waiting_.empty()) {
      const auto next = waiting_.extract(waiting_.begin());
      // The gate keeps the region from being deregistered meanwhile.
      if (next.mapped().region->gate.enter())
        start(next.mapped(), transports_[std::get<2>(next.key())]);
    }
  }

  void start(const Job& job, const Transport& transport) {
    is_busy_ = true;
    const auto entry =
        std::make_shared<RegionState::OnBackend>(job.region->backends[transport.index]);
    runtime_.offload(
        [=, this, &transport] { registrar_.extend(*job.region, transport, *entry, job.rails); },
        [=, this, &transport] {
          RegionState& region = *job.region;
          registrar_.report_refusals(*entry);
          region.backends[transport.index] = std::move(*entry);
          region.use->was_extended = true;
          if (!region.is_closing()) {
            for (const auto& user : region.use->users.alive()) user->keys_changed(region.id);
          }
          region.gate.leave();
          is_busy_ = false;
          start_next();
        });
  }

  Runtime& runtime_;
  const Transports& transports_;
  Registrar& registrar_;
  /// By the region's id and the transport's position, and first those that a session waits for.
  std::map<std::tuple<bool, std::uint64_t, std::size_t>, Job> waiting_;
  bool is_busy_ = false;
};

}  // namespace railio::detail
