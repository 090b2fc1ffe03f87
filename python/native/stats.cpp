#include "stats.h"

#include <limits>

namespace railio::python {
namespace {

template <class Of, std::size_t Count>
nb::dict figures_of(const Of& part, const std::array<Figure<Of>, Count>& figures) {
  nb::dict dict;
  for (const Figure<Of>& figure : figures) dict[figure.name] = part.*figure.member;
  return dict;
}

nb::dict histogram_dict(const Histogram& histogram) {
  nb::dict buckets;
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
    const double bound = i < Histogram::bounded_buckets ? Histogram::bound(i).count()
                                                        : std::numeric_limits<double>::infinity();
    if (histogram.counts[i] > 0) buckets[nb::float_(bound)] = histogram.counts[i];
  }
  nb::dict dict;
  dict["buckets"] = buckets;
  dict["sum"] = histogram.sum.count();
  return dict;
}

nb::dict rail_dict(const RailStats& rail) {
  nb::dict paths;
  for (const PathStats& path : rail.paths) {
    const nb::dict one = figures_of(path, path_figures);
    one["queued"] = histogram_dict(path.queued);
    one["moving"] = histogram_dict(path.moving);
    paths[to_text(to_string(path.path))] = one;
  }
  nb::dict dict = figures_of(rail, rail_figures);
  dict["backend"] = to_text(rail.backend);
  dict["name"] = to_text(rail.name);
  dict["state"] = rail.state;
  dict["paths"] = paths;
  return dict;
}

nb::dict peer_dict(const PeerStats& peer) {
  nb::dict dict = figures_of(peer, peer_figures);
  dict["name"] = to_text(peer.name);
  dict["id"] = peer.id;
  dict["outbound"] = peer.outbound;
  dict["state"] = peer.state;
  return dict;
}

}  // namespace

nb::dict dict_of(const Stats& stats) {
  nb::dict errors;
  nb::list rails;
  nb::list peers;
  for (const auto& [code, count] : stats.errors) errors[to_text(to_string(code))] = count;
  for (const RailStats& rail : stats.rails) rails.append(rail_dict(rail));
  for (const PeerStats& peer : stats.peer_states) peers.append(peer_dict(peer));
  nb::dict dict = figures_of(stats, engine_figures);
  dict["version"] = to_text(version());
  dict["errors"] = errors;
  dict["rails"] = rails;
  dict["peer_states"] = peers;
  return dict;
}

}  // namespace railio::python
