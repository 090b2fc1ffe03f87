// Set-ups that break other engines, on Soft-RoCE, with no options but the lists of NICs.
#include <sys/mman.h>

#include "engine/base/host_memory.h"
#include "tests/vm/guest.h"

namespace railio::test {
namespace {

void check_both_rails(Pairing& p, std::string_view pairs) {
  CHECK(has(settled(p.session), pairs));
  check_both_ways(p);
  CHECK((has_carried(p, "rxe_a0") && has_carried(p, "rxe_a1")));
}

TEST_CASE("rails that each side lists in another order", "[vm]") {
  Bed bed("rdma");
  Pairing p(
      bed, {.initiator = {.nics = {"rxe_a0", "rxe_a1"}}, .target = {.nics = {"rxe_b1", "rxe_b0"}}});
  check_both_rails(p, "rxe_a0 to rxe_b0");
}

TEST_CASE("ports with unequal MTUs", "[vm]") {
  const Change smaller("ip link set b0 mtu 1500; ip link set a1 mtu 1500",
                       "ip link set b0 mtu 9000; ip link set a1 mtu 9000");
  Bed bed("rdma");
  Pairing p(bed);
  check_both_rails(p, "4 lanes");
}

TEST_CASE("a rail that has only IPv6", "[vm]") {
  {
    const Change only_ipv6(
        "ip -4 address flush dev a1; ip -4 address flush dev b1;"
        "ip address add 2001:db8:1::1/64 dev a1 nodad; ip address add 2001:db8:1::2/64 dev b1 "
        "nodad",
        "ip address del 2001:db8:1::1/64 dev a1; ip address del 2001:db8:1::2/64 dev b1;"
        "ip address add 198.18.1.1/24 dev a1; ip address add 198.18.1.2/24 dev b1");
    await_rails(": 2001:db8:1::");
    Bed bed("rdma");
    Pairing p(bed, {.initiator = {.host = "::1"}, .target = {.host = "::1"}});
    check_both_rails(p, "rxe_a1 to rxe_b1");
  }
  await_rails();
}

TEST_CASE("allocated memory takes reserved huge pages while there are enough", "[vm]") {
  constexpr std::size_t bytes = (8 << 20) + 1;
  const Change pages("echo 7 >/proc/sys/vm/nr_hugepages", "echo 0 >/proc/sys/vm/nr_hugepages");
  Bed bed(GENERATE("shm", "rdma"));
  Pairing p(bed, {.bytes = bytes, .kinds = {{Kind::allocated, Kind::allocated}}});
  CHECK(detail::page_bytes_at(p.local[0].data()) == 2 << 20);
  CHECK(detail::page_bytes_at(p.remote[0].data()) == 4096);
  CHECK((p.session.path() == Path::mapped) == (bed.backend() == "shm"));
  check_both_ways(p);
}

// libibverbs reads the variable once, so this runs in a process of its own.
TEST_CASE("a part of a huge page registers under RDMAV_FORK_SAFE", "[vm-fork-safe]") {
  constexpr std::size_t huge_page = 2 << 20;
  const Change pages("echo 2 >/proc/sys/vm/nr_hugepages", "echo 0 >/proc/sys/vm/nr_hugepages");
  void* const start = mmap(nullptr, 2 * huge_page, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
  REQUIRE(start != MAP_FAILED);
  const std::shared_ptr<void> unmap(start, [](void* own) { munmap(own, 2 * huge_page); });
  const std::span part(static_cast<std::byte*>(start) + 5000, huge_page + 12345);
  Bed bed("rdma");
  Pairing p(bed, {.bytes = part.size()});
  const Region region = must(p.target.register_memory(part));
  const RemoteRegion remote = must(p.initiator.attach(region.descriptor()));
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[0], 0, remote, 0, part.size())));
  CHECK_SAME(part, p.local_model[0]);
}

std::string preferred_gid(const char* nic) {
  for (const Finding& finding : must(check_node({.backends = {"rdma"}, .nics = {nic}}))) {
    if (finding.check == "gid") return finding.text.substr(0, finding.text.find(", of"));
  }
  return "";
}

TEST_CASE("a GID that moves while its link flaps", "[vm]") {
  Bed bed("rdma");
  Pairing p(bed, {.initiator = {.nics = {"rxe_a0"}}, .target = {.nics = {"rxe_b0"}}});
  check_both_ways(p);
  const std::string before = preferred_gid("rxe_a0");
  // Another address takes the slot meanwhile.
  const Change flap(
      "ip link set a0 down; ip -4 address flush dev a0; ip address add 198.19.0.1/24 dev a0;"
      "ip link set a0 up; sleep 1; ip address add 198.18.0.1/24 dev a0; sleep 1;"
      "ip address del 198.19.0.1/24 dev a0",
      "true");
  await_rails();
  CHECK(preferred_gid("rxe_a0") != before);
  REQUIRE_OK(finish(p.session.write(0, 0, 1 << 20)));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

}  // namespace
}  // namespace railio::test
