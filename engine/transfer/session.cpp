#include "engine/transfer/session.h"

#include <set>

namespace railio::detail {
namespace {

constexpr std::size_t max_cached_sessions = 4096;

std::vector<std::uint64_t> cache_key(const std::vector<RegionPair>& pairs) {
  std::vector<std::uint64_t> key;
  key.reserve(2 * pairs.size());
  for (const auto& [local, remote] : pairs) key.insert(key.end(), {local->id, remote->id});
  return key;
}

}  // namespace

Result<SessionPtr> SessionTable::open(std::vector<RegionPair> pairs) {
  std::vector<RegionPtr> own(pairs.size());
  std::ranges::transform(pairs, own.begin(), &RegionPair::local);
  auto session = std::make_shared<SessionState>(regions_, std::move(own));
  RAILIO_TRY(session->start(*this, std::move(pairs)));
  return session;
}

Result<SessionPtr> SessionTable::cached(std::vector<RegionPair> pairs) {
  std::vector<std::uint64_t> key = cache_key(pairs);
  if (const auto found = cache_.find(key); found != cache_.end()) return found->second;
  auto session = open(std::move(pairs));
  RAILIO_TRY(session);
  // A session is cheap to make again, since the lanes and keys stay with the peer.
  if (cache_.size() == max_cached_sessions) cache_.clear();
  cache_.emplace(std::move(key), *session);
  return session;
}

Router& SessionState::router() const { return table_->router_; }

Status SessionState::start(SessionTable& table, std::vector<RegionPair> region_pairs) {
  TransferRegistry& registry = table.transfers_.registry;
  RAILIO_TRY(registry.runtime.check_open());
  RAILIO_TRY(to_status(table.transfers_.peer.ended()));
  // A chunk counts against one disk's depth, so it never spans two.
  const auto class_of = [](const auto& region, unsigned disk) {
    return disk != 0 ? 512 + disk : region.kind.code() * 2U + (region.is_shared ? 1U : 0U);
  };
  for (const auto& [local, remote] : region_pairs) {
    if (local->is_closing()) return fail(local->closed_error());
    RAILIO_TRY(to_status(remote->use->closed));
    may_write_all &= remote->access == Access::write;
    may_read_all &= local->memory.writable;
    any_needs_lease |= remote->needs_lease();
    has_files |= local->kind.is_file() || remote->kind.is_file();
    const unsigned local_disk = local->file ? local->file->disk : 0;
    if (disks == 0) disks = static_cast<std::uint16_t>(local_disk << 8U | remote->disk);
    bounds.push_back({{local->memory.size, remote->size},
                      {local->name, remote->name},
                      class_of(*local, local_disk) << 16U | class_of(*remote, remote->disk),
                      {local->address(), remote->address}});
  }
  const SessionPtr self = shared_from_this();
  table_ = &table;
  table.all_.add(self);
  transfers_ = table.transfers_.peer.share(&table.transfers_);
  pairs = std::move(region_pairs);
  for (const auto& [local, remote] : pairs) {
    local->use->users.add(self);
    remote->use->users.add(self);
  }
  for (const RegionPtr& region : own_regions) local_gpus |= region->kind.gpu_bit();

  std::size_t max_rails = 1;
  for (const Transport& transport : router().lanes.context.transports) {
    on_transport_.emplace_back();
    // The rails of one-sided transports set the turns, and else the ports of the others.
    const std::size_t ports =
        transport.rails.size() - std::popcount(transport.rails.followers_of_control());
    if (transport.is_one_sided || max_rails == 1) max_rails = std::max(max_rails, ports);
  }
  if (*registry.runtime.options.nics_per_session != 0) turn_ = registry.session_turn++ % max_rails;
  ++registry.runtime.counters->sessions;
  route();
  return {};
}

// Changes come for one region after another, so they are gathered for a moment.
void SessionState::route_soon() {
  if (std::exchange(is_route_due_, true)) return;
  transfers_->registry.runtime.timers.add(std::chrono::microseconds(100 + pairs.size()),
                                          [weak = weak_from_this()] {
                                            const SessionPtr self = weak.lock();
                                            if (self) self->is_route_due_ = false;
                                            if (self && !self->ended() && !self->peer().ended())
                                              self->route();
                                          });
}

void SessionState::route() {
  Routing::Key key{.constraints = {}, .turn = turn_, .disks = disks};
  for (const Transport& transport : router().lanes.context.transports)
    key.constraints.push_back(constrain(transport));
  next_routing_ = router().routing(std::move(key));
  if (!routing_) routing_ = next_routing_;
  next_routing_->when_settled([self = shared_from_this(), settled = next_routing_.get()] {
    if (self->next_routing_.get() == settled) self->routed();
  });
}

RouteConstraints SessionState::constrain(const Transport& transport) {
  RouteConstraints constraints = RouteConstraints::unconstrained(peer(), transport);
  if (!constraints.refusal.empty()) return constraints;
  OnTransport& own = on_transport_[transport.index];
  own.offer = constraints.offer;
  if (const Available<> bound = own.bindings.empty() ? bind(transport) : Available<>(); !bound)
    return RouteConstraints::refusing(transport, bound.error());
  for (const Side side : {local_side, remote_side}) {
    own.keyed[side] = all_rails;
    for (const auto& binding : own.bindings) {
      own.keyed[side] &= keyed_rails(binding->keys[side]);
      constraints.rails[side] &= ~lost_rails(binding->keys[side]);
    }
  }
  for (const auto& [local, remote] : pairs)
    constraints.add_costs(
        {local->backends[transport.index].costs, remote->backends[own.offer].costs});
  return constraints;
}

Available<> SessionState::bind(const Transport& transport) {
  OnTransport& own = on_transport_[transport.index];
  BindRequest request{peer(), transport, own.offer, pairs};
  Bindings bound;
  for (DataPath* path : transport.paths) {
    if (auto binding = path->bind(request)) bound.push_back(std::move(binding));
  }
  if (request.obstacle) return tl::unexpected(*request.obstacle);
  own.bindings = std::move(bound);
  return {};
}

void SessionState::routed() {
  std::shared_ptr<Routing> next = std::exchange(next_routing_, nullptr);
  if (ended()) return;
  if (next->dead_end() && !done()) return end(*next->dead_end());
  // Lanes that work are not given up for none.
  if (next->dead_end() && !routing_->ready_lanes().empty() && has_keys()) return;
  const bool fell_back = std::exchange(routing_, std::move(next))->falls_back();
  if (!operations_->empty()) router().redistribute();
  if (done() && routing_->falls_back() && !fell_back) router().lanes.report_fallback(explain());
  is_routed_ = true;
  if (!done() && (routing_->ready_lanes().empty() || prepare_paths())) become_ready();
}

bool SessionState::has_keys() const {
  const BothSides<RailSet>& used = routing_->used_rails();
  return ((used[local_side] & ~in_use().keyed[local_side]) |
          (used[remote_side] & ~in_use().keyed[remote_side])) == 0;
}

void SessionState::ask_for_keys() {
  const Transport& transport = routing_->transport();
  OnTransport& own = on_transport_[transport.index];
  BothSides<RailSet> wanted = routing_->used_rails();
  for (const Side side : {local_side, remote_side}) {
    wanted[side] &= ~(own.keyed[side] | own.asked[side]);
    own.asked[side] |= wanted[side];
  }
  if (wanted == BothSides<RailSet>{}) return;
  // Transfers have deadlines of their own. Pinning a large pool takes many seconds.
  Runtime& runtime = transfers_->registry.runtime;
  const Seconds timeout = 12 * *runtime.options.connect_timeout;
  if (!done()) {
    runtime.timers.add(timeout, [weak = weak_from_this(), timeout] {
      if (const SessionPtr self = weak.lock(); self && !self->done()) {
        self->end(make_error(ErrorCode::deadline,
                             "{}: the regions got no keys for a further NIC in {} s",
                             self->peer().label(), timeout.count()));
      }
    });
  }
  for (const auto& [local, remote] : pairs) {
    table_->registrar_.extend(local, transport, wanted[local_side]);
    RailSet& asked = remote->backends[own.offer].asked_rails;
    if ((wanted[remote_side] & ~asked) == 0) continue;
    asked |= wanted[remote_side];
    peer().send(control::AskKeys{remote->id, transport.name, wanted[remote_side]});
  }
}

bool SessionState::prepare_paths() {
  if (!has_keys()) {
    if (!ended()) ask_for_keys();
    return false;
  }
  const auto unready = std::ranges::find(bindings(), false, &PathBinding::is_ready);
  if (unready == bindings().end()) return true;
  (*unready)->set_up(std::bind_front(&SessionState::path_prepared, shared_from_this()));
  return false;
}

void SessionState::path_prepared(const Result<bool>& fell_back) {
  if (ended() || peer().ended()) return;
  if (!fell_back) return end(fell_back.error());
  if (*fell_back) router().lanes.report_fallback(explain());
  for_each_value(*operations_, [](Operation& operation) { operation.proceed(); });
  if (is_routed_ && !done() && prepare_paths()) become_ready();
}

void SessionState::become_ready() {
  if (routing_->falls_back() || std::ranges::any_of(bindings(), &PathBinding::falls_back))
    router().lanes.report_fallback(explain());
  if (const Logger& log = transfers_->registry.runtime.log; log.is_enabled(LogLevel::debug))
    log(LogLevel::debug, "{}: a session uses {}", peer().label(), explain());
  finish();
}

void SessionState::reset_paths() {
  for (OnTransport& own : on_transport_) {
    own.asked = {};
    for (const auto& binding : own.bindings) binding->reset();
  }
  route_soon();
}

std::array<ChunkRule, 2> SessionState::rules_for(const Job& job) const {
  std::array<ChunkRule, 2> rules;
  std::size_t found = 0;
  for (auto binding = bindings().rbegin(); binding != bindings().rend(); ++binding) {
    const std::optional<ChunkRule> rule = (*binding)->rule_for(job, routing_->speed());
    if (!rule || (rule->is_partial && found > 0)) continue;
    rules[found++] = *rule;
    if (!rule->is_partial) break;
  }
  return rules;
}

Path SessionState::path() const {
  const auto main =
      std::find_if(bindings().rbegin(), bindings().rend(), std::mem_fn(&PathBinding::is_main));
  return main != bindings().rend() ? (*main)->path : Path::packed;
}

std::string SessionState::explain() const {
  std::string remark;
  for (const auto& binding : bindings()) remark += binding->remark(routing_->speed());
  for (const auto& [local, remote] : pairs) {
    if (local->is_closing()) continue;
    const std::string& reason = local->backends[routing_->transport().index].lost_nearest;
    if (reason.empty()) continue;
    remark += fmt::format("; {} cannot use {}", local->label(), reason);
    break;
  }
  std::string text = routing_->explain(path(), remark);
  std::set<std::string> files;
  for (const auto& [local, remote] : pairs) {
    if (local->file) files.insert("; the local file takes " + local->file->description);
    if (remote->kind.is_file()) files.insert("; the remote file takes " + remote->file_io);
  }
  for (const std::string& line : files) text += line;
  return text;
}

void SessionState::hold() {
  if ((*holds_)++ > 0) return;
  for (const RegionPtr& region : own_regions) ++region->use->holds;
}

void SessionState::release() {
  if (--*holds_ > 0) return;
  for (const RegionPtr& region : own_regions) regions_.release(region);
}

void SessionState::add(const OperationPtr& operation) {
  operations_->emplace(operation->job.id, operation);
  hold();
}

void SessionState::remove(std::uint64_t operation) {
  operations_->erase(operation);
  if (operations_->empty()) transfers_->registry.runtime.defer_all(on_drained_);
  release();
}

void SessionState::end(const Error& why) {
  if (ended()) return;
  const SessionPtr self = shared_from_this();
  *ended_ = why;
  finish(why);
  const auto cached = table_->cache_.find(cache_key(pairs));
  if (cached != table_->cache_.end() && cached->second == self) table_->cache_.erase(cached);
  for_each_value(*operations_, [&](Operation& operation) { operation.stop(why); });
}

void SessionState::release_region(std::uint64_t /*region*/, const Error& why, Task released) {
  end(why);
  operations_->empty() ? released() : on_drained_.push_back(std::move(released));
}

}  // namespace railio::detail
