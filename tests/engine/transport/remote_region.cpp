#include "engine/transport/remote_region.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

TEST_CASE("a region's description is read back, and a wrong field is named", "[unit]") {
  BareRuntime bare;
  const auto peer = std::make_shared<RecordingPeer>(bare.runtime, 1);
  RegionState region;
  region.id = 7;
  region.memory.size = 100;
  region.kind = MemoryKind(Memory::Gpu{nullptr, 0, 3});
  control::RegionInfo info = detail::describe(region);
  const RemotePtr remote = must(read_description(info, peer));
  CHECK(remote->size == 100);
  CHECK(remote->kind.gpu_bit() == 0b1000);

  info.memory_kind = 200;
  CHECK_THAT(test::describe(read_description(info, peer)), ContainsText("the kind of memory 200"));
  info.access = 9;
  CHECK_THAT(test::describe(read_description(info, peer)), ContainsText("the access 9"));
}

}  // namespace
}  // namespace railio::detail
