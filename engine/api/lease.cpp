#include "engine/api/handles.h"

namespace railio {

using detail::fail;
using detail::Handles;

namespace detail {
namespace {

Result<Plan> plan_scope(const Scope& scope, std::span<const PairBounds> bounds) {
  std::array<std::uint64_t, 1> rows{};
  if (scope.rows.size() == 1) std::ignore = scope.rows.copy_to(rows);
  if (scope.size ? !scope.pages : rows[0] != 1)
    return fail(ErrorCode::invalid_argument, "rows goes with size, and size with pages");
  if (const std::optional<Pages>& pages = scope.pages)
    return plan_pages(bounds, *pages, *pages, scope.size.value_or(pages->stride), scope.rows, {});
  std::vector<std::uint64_t> sizes;
  for (const PairBounds& region : bounds) sizes.push_back(region.size[local_side]);
  const Pages first{{0}, 0};
  return plan_pages(bounds, first, first, sizes, 1, {});
}

Status add_scope(const CorePtr& core, const Scope& scope, Slice& all) {
  std::vector<PairBounds> bounds;
  for (const Region& region : scope.regions) {
    RAILIO_TRY_GET(own, own_region(core, region));
    const RegionState& state = *own;
    bounds.push_back({{state.memory.size, state.memory.size}, {state.name, state.name}});
  }
  RAILIO_TRY_GET(plan, plan_scope(scope, bounds));
  if (plan.blocks.empty()) return {};
  const std::vector<std::uint64_t>& indices = plan.indices[local_side];
  if (all.indices.size() + indices.size() > limits::scope_pages ||
      all.segments.size() + plan.blocks.size() > limits::scope_regions) {
    return fail(ErrorCode::exhausted, "a lease's scopes list at most {} pages and {} regions",
                limits::scope_pages, limits::scope_regions);
  }
  for (const Plan::Block& block : plan.blocks) {
    Segment& segment = all.segments.emplace_back(shape_of(plan, block, local_side, block.size));
    segment.region = Handles::of(scope.regions[block.pair]).state->id;
    segment.first = static_cast<unsigned>(all.indices.size());
    segment.count = block.count;
  }
  all.indices.insert(all.indices.end(), indices.begin(), indices.end());
  return {};
}

Status set_scope(const CorePtr& core, const std::vector<Scope>& scopes, LeaseState& lease) {
  Slice all;
  for (const Scope& scope : scopes) RAILIO_TRY(add_scope(core, scope, all));
  all.encode(lease.scope);
  lease.scope.shrink_to_fit();
  return ScopeSet::decode(lease.scope).map([&](ScopeSet set) {
    lease.terms.scope = std::move(set);
  });
}

/// Tokens that the engine makes end with a part of its id. So one that a caller passes back is
/// known to have been used, and need not be remembered.
Status set_token(const Core& core, const std::string& given, LeaseState& lease) {
  constexpr std::size_t random_digits = 24;
  const std::string mark = fmt::format("{:08x}", core.self.incarnation & 0xffffffffU);
  if (given.size() == random_digits + mark.size() && given.ends_with(mark))
    return fail(reused_token());
  lease.has_callers_token = !given.empty();
  lease.token =
      given.empty() ? control::make_key(core.random).substr(0, random_digits) + mark : given;
  return lease_id(lease.token).map([&](std::uint64_t id) { lease.id = id; });
}

}  // namespace

LeaseHandle::~LeaseHandle() {
  if (state->done()) return;
  core->without_throwing([this] {
    const bool must_wait = core->query([this] {
      core->leases->revoke(state, Error{ErrorCode::revoked, "the lease's handle was dropped"});
      return !state->progress->watched;
    });
    if (must_wait) Handles::await(Handles::watch(core, state), never);
  });
}

}  // namespace detail

Result<Lease> IOEngine::lease(const LeaseOptions& options) const {
  const detail::CorePtr& core = handle_->core;
  RAILIO_TRY(core->check_not_defunct());
  if (options.expect == 0U || options.expect > limits::lease_notifications) {
    return fail(ErrorCode::invalid_argument,
                "expect is {}, but a lease expects 1 to {} notifications", *options.expect,
                limits::lease_notifications);
  }
  if (options.access != Access::read && options.access != Access::write)
    return fail(ErrorCode::invalid_argument, "a lease's access is read or write");
  auto lease = std::make_shared<detail::LeaseState>();
  RAILIO_TRY(detail::set_token(*core, options.token, *lease));
  if (options.scope) {
    const Status set = detail::set_scope(core, *options.scope, *lease);
    if (!set) return fail(detail::about("scope", set.error()));
  }
  lease->shared = options.shared;
  lease->terms.read_only = options.shared || options.access == Access::read;
  lease->tag = options.tag;
  RAILIO_TRY_GET(event, options.after ? core->gpus.capture(*options.after) : nullptr);
  detail::LeaseState::Progress& progress = lease->progress.unchecked();
  progress.expect = options.expect;
  progress.watched = options.tag.has_value();
  progress.after = std::move(event);
  RAILIO_TRY(core->attempt([&] { return core->leases->open(lease, options.ttl); }));
  return Handles::watch<Lease>(core, lease, detail::take_hold<detail::LeaseHandle>(core, lease));
}

const std::string& Lease::token() const { return handle_->state->token; }

Result<std::vector<Notification>> Lease::wait(Seconds timeout) const {
  return end_.wait(timeout).map([this] { return handle_->state->notifications; });
}

Status Lease::renew(Seconds ttl) const {
  return handle_->core->attempt([&]() -> Status {
    RAILIO_TRY(handle_->core->check_open());
    if (handle_->state->has_ended()) return fail(detail::unknown_lease());
    return handle_->core->leases->renew(handle_->state->id, ttl);
  });
}

void Lease::revoke() const { std::ignore = revoke_async().wait(); }

Completion Lease::revoke_async() const {
  if (done()) return end_;
  handle_->core->enter([this] {
    handle_->state->progress->watched = true;
    handle_->core->leases->revoke(handle_->state,
                                  Error{ErrorCode::revoked, "the lease was revoked"});
  });
  return end_;
}

}  // namespace railio
