// What is left after many peers have come and gone.
#include <malloc.h>

#include <cstdio>

#include "tests/process/other_process.h"

namespace railio::test {
namespace {

/// The kernel's own count of queue pairs, completion queues and MRs, where the tool is at hand.
std::string rdma_resources(const Bed& bed) {
  if (bed.backend() != "rdma" || !is_guest()) return "";
  // NOLINTNEXTLINE(cert-env33-c): a fixed command
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> pipe(popen("rdma resource show", "re"),
                                                             pclose);
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), pipe.get()));
  REQUIRE(has(text, " qp "));
  return text;
}

TEST_CASE("peers that come and go leave nothing behind", "[churn]") {
  Bed bed;
  const char* given =
      std::getenv("RAILIO_TESTS_PEERS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  const int peers = given != nullptr ? std::stoi(given) : 1000;
  const IOEngine server = bed.engine(Bed::Role::target);
  const Buffer pool = bed.buffer(4 << 20);
  const Region region = pool.register_with(server, {.name = "pool"});
  const Buffer memory = bed.buffer(4096);
  const auto visit = [&](int number) {
    const Lease lease = must(server.lease());
    if (number % 50 == 0) {
      // This one is killed in mid-transfer.
      const OtherProcess writer(bed, {"write", server.endpoint(), lease.token()});
      REQUIRE(writer.word() == "writing");
      return;
    }
    const IOEngine peer = bed.engine(Bed::Role::initiator);
    const Region own = memory.register_with(peer);
    REQUIRE_OK(finish(peer.write(own, 0, must(peer.attach(region.descriptor())), 0, 4096,
                                 {.notify = ByteView(), .lease = lease.token()})));
    REQUIRE_OK(finish(server.read(region, 0, must(server.attach(own.descriptor())), 0, 4096)));
    server.poll();
  };
  const auto is_at_rest = [&] {
    server.poll();
    const Stats stats = server.stats();
    return stats.peers + stats.lanes + stats.leases + stats.undestroyed == 0;
  };

  const std::size_t threads = running_threads();
  const std::size_t descriptors = open_descriptors();
  const std::string resources = rdma_resources(bed);
  // The first ones fill pools and caches that have fixed bounds.
  for (int number = 0; number < 3; ++number) visit(number);
  REQUIRE(eventually(is_at_rest));
  const std::size_t heap = mallinfo2().uordblks;

  for (int number = 1; number <= peers; ++number) visit(number);
  CHECK(eventually(is_at_rest));
  CHECK(eventually([&] { return running_threads() <= threads; }));
  CHECK(open_descriptors() == descriptors);
  CHECK(rdma_resources(bed) == resources);
  // The buffers of the packed path, and the memory of the last thousand losses.
  CHECK(mallinfo2().uordblks <= heap + (1 << 20));
}

}  // namespace
}  // namespace railio::test
