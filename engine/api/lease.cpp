#include "railio/lease.h"

#include "engine/api/handles.h"
#include "engine/core/gpus.h"
#include "engine/core/leases.h"
#include "engine/lanes/lane_header.h"
#include "railio/limits.h"

namespace railio {

using detail::fail;
using detail::Handles;

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory or threads fail, with no way to go on
detail::LeaseHandle::~LeaseHandle() {
  if (state->done() || core->is_inherited()) return;
  {
    const auto lock = core->lock();
    core->leases->revoke(state, Error{ErrorCode::revoked, "the lease's handle was dropped"});
    if (state->watched) return;
  }
  core->wait([this] { return state->done(); }, forever);
}

Result<Lease> IOEngine::lease(const LeaseOptions& options) const {
  const detail::CorePtr& core = handle_->core;
  RAILIO_TRY(core->check_not_inherited());
  if (options.expect == 0U || options.expect > limits::lease_notifications) {
    return fail(ErrorCode::invalid_argument, "a lease expects 1 to {} notifications",
                limits::lease_notifications);
  }
  auto lease = std::make_shared<detail::LeaseState>();
  lease->token = options.token.empty() ? control::make_key(core->platform.random) : options.token;
  const auto id = detail::lease_id(lease->token);
  RAILIO_TRY(id);
  lease->id = *id;
  lease->expect = options.expect;
  lease->tag = options.tag;
  lease->watched = options.tag.has_value();
  if (options.after) {
    auto event = core->gpus->capture(*options.after);
    RAILIO_TRY(event);
    lease->after = std::move(*event);
  }
  {
    const auto lock = core->lock();
    RAILIO_TRY(core->leases->open(lease, options.ttl));
  }
  return Handles::watch<Lease>(core, lease, std::make_shared<detail::LeaseHandle>(core, lease));
}

const std::string& Lease::token() const { return handle_->state->token; }

Result<std::vector<Notification>> Lease::wait(Seconds timeout) const {
  return end_.wait(timeout).map([this] { return handle_->state->notes; });
}

Status Lease::renew(Seconds ttl) const {
  RAILIO_TRY(handle_->core->check_not_inherited());
  const auto lock = handle_->core->lock();
  RAILIO_TRY(handle_->core->check_open());
  if (handle_->state->ending) return fail(detail::unknown_lease());
  return handle_->core->leases->renew(handle_->state->id, ttl);
}

void Lease::revoke() const { std::ignore = revoke_async().wait(); }

Completion Lease::revoke_async() const {
  if (done()) return end_;
  const auto lock = handle_->core->lock();
  handle_->state->watched = true;
  handle_->core->leases->revoke(handle_->state, Error{ErrorCode::revoked, "the lease was revoked"});
  return end_;
}

}  // namespace railio
