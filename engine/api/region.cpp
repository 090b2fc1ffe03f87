#include "railio/region.h"

#include "engine/api/handles.h"
#include "engine/core/regions.h"

namespace railio {

detail::RegionHandle::~RegionHandle() {
  if (core->is_inherited()) return;
  {
    const auto lock = core->lock();
    core->regions->release(state);
    if (!state->is_abandoned()) return;
  }
  core->wait([this] { return state->done(); }, forever);
}

const std::string& Region::name() const { return handle_->state->name; }
std::byte* Region::data() const { return handle_->state->memory.address; }
std::size_t Region::size() const { return handle_->state->memory.size; }
bool Region::on_gpu() const { return handle_->state->gpu() >= 0; }
bool Region::nic_atomics() const { return handle_->state->nic_atomics; }

Bytes Region::descriptor() const {
  return encode(control::Descriptor{public_endpoint(*handle_->core), handle_->state->id});
}

void Region::close() const { std::ignore = close_async().wait(); }

Completion Region::close_async() const {
  if (handle_->core->is_inherited()) return detail::Handles::watch(handle_->core, handle_->state);
  const auto lock = handle_->core->lock();
  handle_->state->closed_by_caller = true;
  handle_->core->regions->close({handle_->state});
  return detail::Handles::watch(handle_->core, handle_->state);
}

}  // namespace railio
