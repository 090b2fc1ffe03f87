// How the RDMA backend finds, sets up and tears down what it uses, on simulated NICs.
#include <cerrno>
#include <set>

#include "tests/support/bed.h"

namespace railio::test {
namespace {

using Role = Bed::Role;
using Nics = std::vector<sim::Profile>;
using sim::profile;

const Options either{.backends = {"rdma", "tcp"}, .log_level = LogLevel::warning};

Pairing pair_on(Bed& bed, const Nics& near, const Nics& far, const Options& options = {}) {
  return {bed,
          {},
          must(bed.try_engine(Role::initiator, options, near)),
          must(bed.try_engine(Role::target, options, far))};
}

TEST_CASE("lanes share one context and domain for each device, with random PSNs", "[rdma]") {
  Bed bed("sim:mlx5");
  sim::Profile dual = profile("mlx5");
  dual.ports = 2;
  Pairing p =
      pair_on(bed, {dual, profile("mlx5")}, Nics(3, profile("bnxt_re")), {.qps_per_nic = 3});
  CHECK(has(settled(p.session), "with 9 lanes over sim0:1 to sim0, sim0:2 to sim2, sim1"));
  // Two control lanes open in the background.
  CHECK(eventually([&] { return bed.fabric().counts().qps == 22; }));
  const auto counts = bed.fabric().counts();
  CHECK((counts.contexts == 5 && counts.pds == 5));
  std::set<std::uint32_t> psns;
  for (const auto& connection : bed.fabric().connections())
    psns.insert(connection.attributes.sq_psn);
  // Two equal ones may happen by chance.
  CHECK(psns.size() >= 17);
  must(p.initiator.session(p.local_regions, p.remote_regions));
  CHECK(bed.fabric().counts().qps == 22);
  check_both_ways(p);
}

TEST_CASE("options choose the NICs, and sessions that take few spread out", "[rdma]") {
  Bed bed("sim:mlx5");
  const Nics three(3, profile("mlx5"));
  const Pairing p = pair_on(bed, three, three, {.nics = {"sim2", "sim0"}, .nics_per_session = 1});
  CHECK(has(settled(p.session), "2 lanes over sim0"));
  CHECK(has(settled(must(p.initiator.session(p.local_regions, p.remote_regions))),
            "2 lanes over sim2"));
  CHECK_ERROR(invalid_argument, "this node has sim0, sim1",
              bed.try_engine(Role::target, {.nics = {"sim9"}}));
  CHECK_ERROR(invalid_argument, "no such port", bed.try_engine(Role::target, {.nics = {"sim0:2"}}));
  CHECK_ERROR(unsupported, "no GID at index 3", bed.try_engine(Role::target, {.gid_index = 3}));
}

TEST_CASE("path and queue options reach both ends", "[rdma]") {
  Bed bed("sim:bnxt_re");
  const Options options{.send_queue_depth = 100,
                        .completion_queue_depth = 70,
                        .notification_depth = 20,
                        .read_depth = 4,
                        .max_sge = 3,
                        .inline_bytes = 80,
                        .relaxed_ordering = false,
                        .gid_index = 7,
                        .pkey_index = 1,
                        .mtu = 2048,
                        .service_level = 3,
                        .traffic_class = 104,
                        .hop_limit = 9,
                        .qp_timeout = 18,
                        .qp_retries = 5};
  Pairing p(bed, {.initiator = options, .target = options});
  settled(p.session);
  REQUIRE(bed.fabric().connections().size() == 8);
  for (const auto& [nic, a, cap, ece] : bed.fabric().connections()) {
    CHECK(
        (a.ah_attr.sl == 3 && a.ah_attr.grh.traffic_class == 104 && a.ah_attr.grh.hop_limit == 9));
    CHECK((a.timeout == 18 && a.retry_cnt == 5 && a.pkey_index == 1 && a.path_mtu == IBV_MTU_2048));
    CHECK((cap.max_recv_wr == 20 && cap.max_inline_data == 80 &&
           a.max_rd_atomic + a.max_dest_rd_atomic == 4));
    // The end that starts transfers gives the other no way into its memory.
    if (a.max_rd_atomic > 0)
      CHECK((cap.max_send_wr == 50 && cap.max_send_sge == 3 && a.qp_access_flags == 0));
  }
  CHECK(bed.fabric().counts().relaxed_mrs == 0);
  check_both_ways(p);
}

TEST_CASE("MTU, message size and READ depth are agreed with the peer", "[rdma]") {
  Bed bed("sim:mlx5");
  const bool small_is_target = GENERATE(true, false);
  Pairing p = pair_on(bed, {profile(small_is_target ? "mlx5" : "minimal")},
                      {profile(small_is_target ? "minimal" : "mlx5")});
  check_both_ways(p);
  for (const auto& [nic, a, cap, ece] : bed.fabric().connections()) {
    CHECK((a.path_mtu == IBV_MTU_256 && a.max_rd_atomic + a.max_dest_rd_atomic == 1));
  }
  CHECK(bed.fabric().counts().longest_request == 3000);
}

TEST_CASE("a device with fewer responder slots than it says still serves", "[rdma]") {
  Bed bed("sim:mlx5");
  sim::Profile short_of_slots = profile("mlx5");
  short_of_slots.true_responder_slots = 19;
  Pairing p = pair_on(bed, {profile("mlx5")}, {short_of_slots});
  CHECK(has(settled(p.session), "2 lanes"));
  check_both_ways(p);
}

TEST_CASE("InfiniBand goes by LID, with a route header only where a port wants one", "[rdma]") {
  Bed bed("sim:infiniband");
  sim::Profile far = profile("infiniband");
  far.needs_grh = GENERATE(false, true);
  Pairing p = pair_on(bed, {profile("mlx5"), profile("infiniband")}, {far});
  CHECK(has(p.session.explain(), "lanes over sim1"));
  for (const auto& [nic, a, cap, ece] : bed.fabric().connections()) {
    CHECK((a.ah_attr.dlid != 0 && (a.ah_attr.is_global != 0) == far.needs_grh));
  }
  check_both_ways(p);
}

TEST_CASE("devices that cannot serve are skipped, each with its reason", "[rdma]") {
  Bed bed("sim:mlx5");
  sim::Profile down = profile("mlx5");
  down.port_state = IBV_PORT_DOWN;
  const Nics unfit = {profile("efa"), profile("iwarp"), down};
  const auto refused = bed.try_engine(Role::target, {}, unfit);
  CHECK_ERROR(unsupported, "sim0: it has no reliable connections", refused);
  CHECK_ERROR(unsupported, "sim1: it is iWARP", refused);
  CHECK_ERROR(unsupported, "sim2: port 1 is not active", refused);
  CHECK_ERROR(invalid_argument, "iWARP", bed.try_engine(Role::target, {.nics = {"sim1"}}, unfit));
  Pairing p = pair_on(bed, {profile("efa"), profile("ionic")}, {profile("irdma")});
  CHECK(has(p.session.explain(), "lanes over sim1"));
  check_both_ways(p);
}

TEST_CASE("a fall-back is explained, logged once, counted, and can be forbidden", "[rdma]") {
  Bed bed("sim:mlx5");
  CapturedLog log;
  const auto [near, far, reason] =
      GENERATE(std::tuple(Nics{profile("mlx5")}, Nics{}, "the peer cannot use it"),
               std::tuple(Nics{profile("mlx5")}, Nics{profile("infiniband")}, "only InfiniBand"),
               std::tuple(Nics{profile("iwarp")}, Nics{profile("mlx5")}, "iWARP"));
  Pairing p = pair_on(bed, near, far, either);
  must(p.initiator.session(p.local_regions, p.remote_regions));
  CHECK((p.session.backend() == "tcp" && p.session.path() == Path::packed &&
         has(p.session.explain(), reason)));
  CHECK((log.lines_with("falling back") == 1 && p.initiator.stats().fallbacks == 2));
  check_both_ways(p);

  Options strict = either;
  strict.fallback = false;
  const IOEngine engine = must(bed.try_engine(Role::initiator, strict, near));
  const Region local = p.local[0].register_with(engine);
  const RemoteRegion remote = must(engine.attach(p.target_regions[0].descriptor()));
  CHECK(has(describe(engine.session(local, remote)), "fallback is off"));
  CHECK(has(describe(finish(engine.write(local, 0, remote, 0, 8))), reason));
}

TEST_CASE("a region registers only with the backends that it names", "[rdma]") {
  Bed bed("sim:mlx5");
  const Options strict{.backends = {"shm", "rdma", "tcp"}, .fallback = false};
  const IOEngine a = bed.engine(Role::initiator, strict);
  const IOEngine b = bed.engine(Role::target, strict);
  const Buffer buffer = bed.buffer(4096, GENERATE(Kind::host, Kind::gpu));
  const std::size_t mrs = bed.fabric().counts().mrs;
  const Region for_tcp = buffer.register_with(a, {.backends = {"TCP"}});
  CHECK(bed.fabric().counts().mrs == mrs);
  const Region for_all = bed.buffer(4096, Kind::gpu).register_with(b);
  const Region for_rdma = bed.buffer(4096).register_with(b, {.backends = {"rdma"}});
  for (const Session& session : {must(a.session(for_tcp, must(a.attach(for_all.descriptor())))),
                                 must(b.session(for_all, must(b.attach(for_tcp.descriptor()))))}) {
    CHECK((session.backend() == "tcp" && has(session.explain(), "registered only with TCP")));
    CHECK_OK(finish(session.write(0, 0, 4096)));
  }
  CHECK(a.stats().fallbacks + b.stats().fallbacks == 0);
  CHECK_ERROR(unsupported, "registered only with rdma",
              a.session(for_tcp, must(a.attach(for_rdma.descriptor()))));
  CHECK_ERROR(invalid_argument, "no 'ucx'; choose from shm, rdma, tcp",
              a.register_address(buffer.data(), 4096, {.backends = {"ucx"}}));
  const IOEngine no_nics = must(bed.try_engine(Role::target, strict, Nics()));
  CHECK_ERROR(unsupported, "no RDMA device",
              no_nics.register_address(buffer.data(), 4096, {.backends = {"rdma"}}));
}

TEST_CASE("TCP on a node with no RDMA device is no fall-back", "[rdma]") {
  Bed bed("sim:mlx5");
  CapturedLog log;
  Options strict = either;
  strict.fallback = false;
  const Pairing p = pair_on(bed, {}, {profile("mlx5")}, strict);
  CHECK(has(p.session.explain(), "not rdma: this node has no RDMA device"));
  CHECK((log.lines_with("") == 0 && p.initiator.stats().fallbacks == 0));
}

TEST_CASE("devices that libibverbs cannot see make TCP a fall-back", "[rdma]") {
  Bed bed("sim:mlx5");
  const CapturedLog log;
  bed.fabric().fail("get_device_list", ENOSYS, 0, 2);
  const Pairing p(bed, {.initiator = either, .target = either});
  CHECK(has(p.session.explain(), "libibverbs has no provider"));
  CHECK(p.initiator.stats().fallbacks == 1);
}

TEST_CASE("a lane that cannot be made is rolled back whole", "[rdma]") {
  Bed bed("sim:mlx5");
  const auto [call, skip, count] = GENERATE(
      std::tuple("create_cq", 0, 999), std::tuple("create_qp", 0, 999),
      std::tuple("create_qp", 1, 999), std::tuple("reg_mr", 0, 1), std::tuple("reg_mr", 1, 1),
      std::tuple("post_recv", 5, 1), std::tuple("modify_qp", 0, 1), std::tuple("modify_qp", 1, 1),
      std::tuple("modify_qp", 2, 1), std::tuple("modify_qp", 3, 1), std::tuple("modify_qp", 4, 1),
      std::tuple("modify_qp", 5, 1));
  CAPTURE(call, skip);
  const IOEngine a =
      must(bed.try_engine(Role::initiator, {.qps_per_nic = 1}, Nics{profile("mlx5")}));
  const IOEngine b = must(bed.try_engine(Role::target, {}, Nics{profile("mlx5")}));
  const Region local = bed.buffer(64).register_with(a);
  const Region owned = bed.buffer(64).register_with(b);
  const RemoteRegion remote = must(a.attach(owned.descriptor()));
  const std::size_t before = bed.fabric().counts().objects();
  bed.fabric().fail(call, EIO, skip, count);
  CHECK_ERROR(device, "Input/output error", a.session(local, remote));
  CHECK(eventually([&] { return bed.fabric().counts().objects() == before; }));
}

TEST_CASE("a device that fails to open leaks nothing", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.fabric().fail(GENERATE("open_device", "alloc_pd", "create_comp_channel"), EACCES, 0, 2);
  CHECK_ERROR(unsupported, "/dev/infiniband", bed.try_engine(Role::target));
  CHECK(bed.fabric().counts().objects() == 0);
}

TEST_CASE("a region is as many MRs as it takes, and a failure midway rolls back", "[rdma]") {
  Bed bed("sim:mlx5");
  const IOEngine engine = bed.engine(Role::target, {.max_mr_bytes = 64 << 10, .packing = false});
  const Buffer buffer = bed.buffer(4 * (64 << 10) + 1);
  const std::size_t own = bed.fabric().counts().mrs;
  bed.fabric().fail("reg_mr", EIO, 7);
  CHECK_ERROR(device, "sim1: ibv_reg_mr failed",
              engine.register_address(buffer.data(), buffer.size()));
  CHECK(bed.fabric().counts().mrs == own);
  const Region region = buffer.register_with(engine);
  CHECK(bed.fabric().counts().mrs == own + 10);
  region.close();
  CHECK(bed.fabric().counts().mrs == own);
}

}  // namespace
}  // namespace railio::test
