#include "engine/api/handles.h"

namespace railio {
namespace {

Completion start_closing(const detail::CorePtr& core, const detail::RegionPtr& region) {
  core->enter([&] {
    region->use->closed_by_caller = true;
    core->regions.close(region);
  });
  return detail::Handles::watch(core, region);
}

}  // namespace

detail::RegionHandle::~RegionHandle() {
  core->without_throwing([this] {
    const bool must_wait = core->query([this] {
      core->regions.release(state);
      return state->is_unheld();
    });
    if (must_wait) Handles::await(Handles::watch(core, state), never);
  });
}

const std::string& Region::name() const { return handle_->state->name; }
std::byte* Region::data() const { return handle_->state->memory.address; }
std::shared_ptr<std::byte> Region::buffer() const { return handle_->allocation; }
std::size_t Region::size() const { return handle_->state->memory.size; }
bool Region::on_gpu() const { return handle_->state->kind.is_gpu(); }
bool Region::is_file() const { return handle_->state->kind.is_file(); }
bool Region::nic_atomics() const { return handle_->state->nic_atomics; }

Bytes Region::descriptor() const {
  return encode(control::Descriptor{public_endpoint(*handle_->core), handle_->state->id});
}

void Region::close() const { std::ignore = close_async().wait(); }

Completion Region::close_async() const { return start_closing(handle_->core, handle_->state); }

std::function<void()> Region::closer() const {
  return [weak_core = std::weak_ptr(handle_->core), weak_state = std::weak_ptr(handle_->state)] {
    const auto core = weak_core.lock();
    const auto state = weak_state.lock();
    if (core && state) std::ignore = start_closing(core, state).wait();
  };
}

}  // namespace railio
