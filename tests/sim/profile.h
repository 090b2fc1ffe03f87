#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace railio::sim {

/// What a kind of NIC grants, and its quirks. These are our reading of drivers' sources, not
/// measurements.
struct Profile {
  std::string name;
  std::uint32_t vendor = 0;
  std::string firmware;
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  bool has_rc = true;
  bool infiniband = false;
  bool needs_grh = false;
  int ports = 1;
  ibv_port_state port_state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;

  // Where it is plugged in.
  /// "sim0", "sim1" and so on, unless given.
  std::string device_name;
  std::string pci;
  /// As sysfs has it for the port, and for its network interface; 0 if that does not say.
  double gigabits = 400;
  double interface_gigabits = 0;
  std::optional<std::uint8_t> traffic_class = 106;
  int gid_table_length = 16;
  /// What it really moves, where the fabric has a clock; 0 for no limit.
  double bytes_per_second = 0;
  unsigned bond_members = 0;
  /// Ports reach only those on the same network, whatever their addresses say.
  int network = 0;
  /// Packets larger than this are dropped on the way.
  ibv_mtu switch_mtu = IBV_MTU_4096;
  std::uint8_t subnet = 0;
  /// How far its routable GIDs lie past their usual slots. With a negative number they are gone.
  int gid_shift = 0;
  bool ipv4 = true;
  bool ipv6 = false;
  /// The errno of opening its device file.
  int access_error = 0;

  /// As advertised, and as really taken.
  int max_sge = 30;
  int true_max_sge = 30;
  int max_sge_rd = 30;
  std::uint32_t max_inline = 512;
  /// As advertised, and as really granted.
  int max_qp_wr = 32768;
  std::uint32_t true_max_qp_wr = 32768;
  int max_cqe = 1 << 22;
  std::uint64_t max_mr_size = ~std::uint64_t{0};
  std::uint32_t max_message = 1U << 30U;
  int max_rd_atom = 16;
  /// Responder slots for the whole device: as advertised, and as really there.
  int max_res_rd_atom = 1 << 20;
  int true_responder_slots = 1 << 20;

  /// Grants more than was asked.
  bool rounds_up = false;
  /// Drops a queue pair's completions when it is destroyed.
  bool purges = false;
  /// Copies small READs into place with the CPU, if every request is signalled.
  bool scatters_to_cqe = false;
  /// Gives each queue pair the lowest free number.
  bool reuses_numbers = false;
  bool negative_codes = false;
  /// What it advertises, and whether it then takes the access flag.
  bool atomics = true;
  bool takes_atomic_flag = true;
  bool immediates = true;
  bool windows = true;
  bool dmabuf = true;
  bool peer_memory = false;
  /// It cannot follow a dma-buf that moves, so amdgpu gives it one in host memory.
  bool pins_dmabufs = false;
  /// It takes each MR of a dma-buf to start at the first page of that.
  bool ignores_dmabuf_offsets = false;
  /// The options of enhanced connection establishment that it has; with none, it lacks the calls.
  std::uint32_t ece = 0;
};

/// mlx5, bnxt_re, ionic, irdma, infiniband and minimal; and efa and iwarp, which cannot serve.
Profile profile(std::string_view name);

}  // namespace railio::sim
