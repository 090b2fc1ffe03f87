#include "engine/transport/submission_ledger.h"

#include "engine/base/errors.h"

namespace railio::detail {

Status SubmissionLedger::complete(std::uint64_t id) {
  if (!chunk_of(id) || !entries_[id].signalled) {
    return fail(ErrorCode::device,
                "a completion names work request {}, which is not awaiting one ({} to {} are "
                "outstanding); check the NIC's driver and firmware",
                id, entries_.head(), entries_.tail());
  }
  entries_.pop(id + 1 - entries_.head());
  return {};
}

std::uint32_t SubmissionLedger::abandon() {
  const std::uint32_t left = outstanding();
  entries_.pop(left);
  return left;
}

std::optional<std::uint64_t> SubmissionLedger::chunk_of(std::uint64_t id) const {
  if (id < entries_.head() || id >= entries_.tail()) return std::nullopt;
  return entries_[id].chunk;
}

}  // namespace railio::detail
