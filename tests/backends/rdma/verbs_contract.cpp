// What we believe of verbs. It runs on the simulated fabric and on real libibverbs, so that the one
// cannot drift from the other unnoticed.
#include <poll.h>

#include <cerrno>

#include "backends/rdma/discovery.h"
#include "backends/rdma/queue_pair.h"
#include "engine/doctor/doctor.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

/// Two connected queue pairs on one port, and a page of memory for each.
struct QpPair {
  static constexpr std::size_t page = 4096;

  QpPair()
      : context(detail::bare_context(must(Options{.qp_timeout = 10}.resolved()), bed.platform())),
        port(must(rdma::discover_ports(
                      bed.backend() == setting().bed
                          ? must(rdma::load_system_verbs())
                          : bed.fabric().add_host({sim::profile(setting().bed.substr(4))}),
                      context))
                 .usable.at(0)
                 .port),
        source(must(rdma::PinnedBuffer::create(*port.device, page))),
        sink(must(rdma::PinnedBuffer::create(*port.device, page,
                                             IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ))),
        sender(must(rdma::QueuePair::create(port, {.initiates = true,
                                                   .send_depth = 4,
                                                   .receive_depth = 1,
                                                   .channel = port.device->channel(0),
                                                   .tag = 7}))),
        receiver(must(
            rdma::QueuePair::create(port, {.serves = true, .send_depth = 2, .receive_depth = 2}))) {
    std::ranges::copy(random_bytes(page, 1), source.data());
    must(receiver->connect(sender->address()));
    must(sender->connect(receiver->address()));
  }

  int post(std::uint64_t id, ibv_wr_opcode opcode, bool signalled,
           std::uint32_t key_error = 0) const {
    ibv_sge entry =
        source.entry(opcode == IBV_WR_RDMA_READ ? 1000 : 0, opcode == IBV_WR_SEND ? 16 : 1000);
    ibv_send_wr request{};
    request.wr_id = id;
    request.sg_list = &entry;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(sink.data()),
                       sink.remote_key() + key_error};
    ibv_send_wr* refused = nullptr;
    return sender->post(&request, &refused);
  }

  int post_receive(std::uint64_t id) const {
    ibv_sge entry = sink.entry(2000, 64);
    ibv_recv_wr request{id, nullptr, &entry, 1};
    ibv_recv_wr* refused = nullptr;
    return receiver->post(&request, &refused);
  }

  static ibv_wc next(rdma::QueuePair& pair) {
    ibv_wc completion{};
    REQUIRE(eventually([&] { return pair.poll({&completion, 1}) == 1; }));
    return completion;
  }

  /// "id status" of the sender's next completion.
  std::string next_send() const {
    const ibv_wc completion = next(*sender);
    return std::to_string(completion.wr_id) + " " + std::to_string(completion.status);
  }

  bool has_landed() const { return std::equal(source.data(), source.data() + 1000, sink.data()); }

  Bed bed;
  BackendContext context;
  rdma::Port port;
  rdma::PinnedBuffer source;
  rdma::PinnedBuffer sink;
  std::unique_ptr<rdma::QueuePair> sender;
  std::unique_ptr<rdma::QueuePair> receiver;
};

std::string ended(int id, ibv_wc_status status) {
  return std::to_string(id) + " " + std::to_string(status);
}

TEST_CASE("a message finds the writes before it in place, and only what is signalled completes",
          "[verbs]") {
  const QpPair link;
  REQUIRE(link.post_receive(9) == 0);
  REQUIRE((link.post(1, IBV_WR_RDMA_WRITE, false) == 0 && link.post(2, IBV_WR_SEND, true) == 0));
  const ibv_wc received = QpPair::next(*link.receiver);
  CHECK((received.wr_id == 9 && received.status == IBV_WC_SUCCESS && received.byte_len == 16 &&
         link.has_landed()));
  CHECK(link.next_send() == ended(2, IBV_WC_SUCCESS));
}

TEST_CASE("a read sees the write before it", "[verbs]") {
  const QpPair link;
  REQUIRE(
      (link.post(1, IBV_WR_RDMA_WRITE, false) == 0 && link.post(2, IBV_WR_RDMA_READ, true) == 0));
  CHECK(link.next_send() == ended(2, IBV_WC_SUCCESS));
  CHECK(std::equal(link.source.data(), link.source.data() + 1000, link.source.data() + 1000));
}

TEST_CASE("a wrong key fails its request, and flushes all after it, signalled or not", "[verbs]") {
  QpPair link;
  REQUIRE((link.post(1, IBV_WR_RDMA_WRITE, false, 0x10000) == 0 &&
           link.post(2, IBV_WR_RDMA_WRITE, false) == 0));
  CHECK(link.next_send() == ended(1, IBV_WC_REM_ACCESS_ERR));
  CHECK(link.next_send() == ended(2, IBV_WC_WR_FLUSH_ERR));
  REQUIRE(link.post(3, IBV_WR_RDMA_WRITE, false) == 0);
  CHECK(link.next_send() == ended(3, IBV_WC_WR_FLUSH_ERR));
  CHECK(!link.has_landed());
  link.bed.expect_violation("a key, a range or a right was wrong");
}

TEST_CASE("a write to a closed queue pair does not land, and its retries run out", "[verbs]") {
  QpPair link;
  link.receiver.reset();
  REQUIRE(link.post(1, IBV_WR_RDMA_WRITE, true) == 0);
  CHECK(link.next_send() == ended(1, IBV_WC_RETRY_EXC_ERR));
  CHECK(!link.has_landed());
}

TEST_CASE("an armed queue gives one event, with its tag, and the descriptors never block",
          "[verbs]") {
  const QpPair link;
  rdma::Verbs& verbs = link.port.device->verbs();
  ibv_comp_channel* channel = link.port.device->channel(0);
  REQUIRE((link.sender->arm() && link.post(1, IBV_WR_RDMA_WRITE, true) == 0));
  pollfd watched{channel->fd, POLLIN, 0};
  REQUIRE(poll(&watched, 1, 120'000) == 1);
  ibv_cq* cq = nullptr;
  void* tag = nullptr;
  REQUIRE(verbs.get_cq_event(channel, &cq, &tag) == 0);
  verbs.ack_cq_events(cq, 1);
  CHECK(
      (reinterpret_cast<std::uintptr_t>(tag) == 7 && link.next_send() == ended(1, IBV_WC_SUCCESS)));
  REQUIRE(link.post(2, IBV_WR_RDMA_WRITE, true) == 0);
  CHECK(link.next_send() == ended(2, IBV_WC_SUCCESS));
  CHECK((verbs.get_cq_event(channel, &cq, &tag) != 0 && errno == EAGAIN));
  ibv_async_event event{};
  CHECK((verbs.get_async_event(link.port.device->context(), &event) != 0 && errno == EAGAIN));
}

}  // namespace
}  // namespace railio::test
