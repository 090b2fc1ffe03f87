#include "tests/sim/profile.h"

#include <stdexcept>

namespace railio::sim {

Profile profile(std::string_view name) {
  Profile p;
  p.name = name;
  if (name == "mlx5" || name == "infiniband") {
    p.rounds_up = p.purges = p.scatters_to_cqe = p.peer_memory = true;
    p.infiniband = name == "infiniband";
    p.vendor = 0x2c9;
    p.ece = 0x3;
  } else if (name == "bnxt_re") {
    p.max_sge = p.max_sge_rd = 6;
    p.max_inline = 96;
    p.purges = p.negative_codes = true;
    p.windows = false;
  } else if (name == "ionic") {
    p.vendor = 0x1dd8;
    p.max_sge = p.max_sge_rd = 8;
    p.true_max_sge = 2;
    p.max_qp_wr = 65535;
    p.true_max_qp_wr = 32767;
    p.max_cqe = 65435;
    p.max_mr_size = std::uint64_t{2} << 30U;
    p.max_res_rd_atom = 16;
    p.purges = p.reuses_numbers = true;
    p.takes_atomic_flag = false;
  } else if (name == "irdma") {
    p.max_sge = 3;
    p.max_sge_rd = 1;
    p.max_inline = 48;
    p.mtu = IBV_MTU_1024;
    p.dmabuf = p.immediates = false;
    p.peer_memory = true;
  } else if (name == "minimal") {
    p.max_sge = p.max_sge_rd = p.max_rd_atom = 1;
    p.max_inline = 0;
    p.max_qp_wr = 16;
    p.true_max_qp_wr = 4;
    p.max_cqe = 8;
    p.max_mr_size = 20 << 10;
    p.max_message = 3000;
    p.reuses_numbers = true;
    p.atomics = p.takes_atomic_flag = p.windows = false;
    p.mtu = IBV_MTU_256;
  } else if (name == "efa") {
    p.has_rc = false;
  } else if (name == "iwarp") {
    p.transport = IBV_TRANSPORT_IWARP;
  } else {
    throw std::invalid_argument("no such NIC profile: " + p.name);
  }
  return p;
}

}  // namespace railio::sim
