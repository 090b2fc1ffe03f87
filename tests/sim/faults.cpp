// What goes wrong in a scenario.
#include <cerrno>

#include "tests/sim/cluster.h"

namespace railio::sim {
namespace {

detail::Duration any_outage(Cluster& c) {
  return c.up_to({200, 30'000, 400'000, 3'000'000, 12'000'000});
}

Fabric::NicId any_nic(Cluster& c) {
  const std::size_t node = c.any_node();
  return {node, c.below(c.nodes[node].nics)};
}

void damage_link(Cluster& c) {
  using enum Fabric::Link;
  const Fabric::NicId nic = any_nic(c);
  const Fabric::Link link =
      c.any_of({port_down, port_down_unheard, black_hole, acks_lost, acks_lost});
  c.tell("link {}.{} goes into state {}", nic.host, nic.nic, static_cast<int>(link));
  c.world.fabric().set_link(nic, link);
  c.after(any_outage(c), [&c, nic] {
    c.tell("link {}.{} is up", nic.host, nic.nic);
    c.world.fabric().set_link(nic, up);
  });
}

void slow_link(Cluster& c) {
  const Fabric::NicId nic = any_nic(c);
  c.tell("link {}.{} slows down", nic.host, nic.nic);
  c.world.fabric().set_rate(nic, c.any_of({1e6, 2e4}));
  c.after(any_outage(c), [&c, nic] { c.world.fabric().set_rate(nic, 1e9); });
}

void move_gids(Cluster& c) {
  const Fabric::NicId nic = any_nic(c);
  c.tell("the GIDs of {}.{} go", nic.host, nic.nic);
  c.world.fabric().move_gids(nic, -1);
  c.after(any_outage(c),
          [&c, nic] { c.world.fabric().move_gids(nic, static_cast<int>(c.below(8))); });
}

void fail_call(Cluster& c) {
  const auto [call, code] = c.any_of<std::pair<const char*, int>>({{"deliver", IBV_WC_REM_OP_ERR},
                                                                   {"deliver", IBV_WC_LOC_PROT_ERR},
                                                                   {"send_request", ENOMEM},
                                                                   {"post_recv", EINVAL},
                                                                   {"modify_qp", ETIMEDOUT},
                                                                   {"create_cq", ENOMEM},
                                                                   {"stop_qp", EINVAL},
                                                                   {"destroy_qp", EBUSY},
                                                                   {"destroy_cq", EBUSY},
                                                                   {"dereg_mr", EBUSY}});
  c.tell("{} will fail", call);
  c.world.fabric().fail(call, code, static_cast<int>(c.below(4)), 1 + static_cast<int>(c.below(2)));
}

void kill_queue_pair(Cluster& c) {
  const Fabric::NicId nic = any_nic(c);
  c.tell("a queue pair of {}.{} dies", nic.host, nic.nic);
  c.world.fabric().kill_queue_pair(nic);
}

void remove_device(Cluster& c) {
  const Fabric::NicId nic = any_nic(c);
  if (c.device_removed || (!c.has_tcp && c.nodes[nic.host].nics == 1)) return;
  c.tell("device {}.{} is removed", nic.host, nic.nic);
  c.device_removed = true;
  c.world.fabric().remove_device(nic, c.one_in(2));
  if (c.one_in(3)) return;
  c.after(any_outage(c), [&c, nic] {
    c.tell("device {}.{} is back", nic.host, nic.nic);
    c.world.fabric().restore_device(nic);
    c.device_is_back = true;
  });
}

void damage_connection(Cluster& c) {
  Pipes& pipes = c.world.pipes();
  if (pipes.connections() == 0) return;
  const bool silent = c.one_in(4);
  const std::size_t connection = c.below(pipes.connections());
  c.tell("connection {} is {}", connection, silent ? "silent" : "reset");
  // It takes two heartbeats to notice.
  c.note_outage(silent ? std::chrono::seconds(4) : detail::Duration());
  c.connection_broke = true;
  pipes.damage(connection, silent ? Pipes::Fault::silence : Pipes::Fault::reset);
}

void freeze(Cluster& c) {
  const std::size_t index = c.any_node();
  Cluster::Node& node = c.nodes[index];
  if (node.frozen) return;
  const detail::Duration time = any_outage(c);
  c.tell("node {} freezes for {} s", index, Seconds(time).count());
  c.note_outage(time);
  c.world.freeze(node.engine, node.frozen = node.was_frozen = true);
  c.after(time, [&c, &node] {
    if (!node.crashed) c.world.freeze(node.engine, node.frozen = false);
  });
}

void restart(Cluster& c) {
  const std::size_t index = c.any_node();
  Cluster::Node& node = c.nodes[index];
  c.tell("node {} is killed, and starts again as node {}", index, c.nodes.size());
  node.crashed = node.frozen = c.node_died = true;
  c.world.crash(node.engine);
  // A start is not what is under test here.
  c.world.fabric().clear_failures();
  c.add_node(node.engine.port());
}

}  // namespace

void inject_fault(Cluster& c) {
  const bool of_nic = c.has_rdma && !c.one_in(3);
  (of_nic ? c.any_of({damage_link, damage_link, damage_link, damage_link, damage_link, fail_call,
                      fail_call, kill_queue_pair, slow_link, move_gids, remove_device})
          : c.any_of({damage_connection, damage_connection, damage_connection, freeze, freeze,
                      restart}))(c);
}

}  // namespace railio::sim
