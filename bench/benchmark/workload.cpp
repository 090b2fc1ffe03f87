#include "benchmark/workload.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "command/common/errors.h"
#include "command/common/json.h"
#include "railio/limits.h"
#include "workloads_json.h"

namespace railio::bench {
namespace {

// Each is the KV cache of one 8,192-token prompt in bf16, on one rank.
std::vector<Workload> named_workloads() {
  std::vector<Workload> workloads;
  for (const Json& entry : Json::parse(workloads_json)) {
    workloads.push_back({.name = entry.at("name"),
                         .regions = entry.at("regions"),
                         .pages = entry.at("pages"),
                         .rows = entry.at("rows"),
                         .row_bytes = entry.at("row_bytes"),
                         .remote_row_stride = entry.at("remote_row_stride")});
  }
  return workloads;
}

}  // namespace

Result<Workload> Workload::named(std::string_view name) {
  for (Workload& workload : named_workloads()) {
    if (workload.name == name) return std::move(workload);
  }
  return fail(ErrorCode::invalid_argument, "there is no workload '{}'", name);
}

std::vector<std::string> Workload::names() {
  std::vector<std::string> names;
  for (const Workload& workload : named_workloads()) names.push_back(workload.name);
  return names;
}

Status Workload::check() const {
  for (const auto& [field, value] : {std::pair{"regions", regions},
                                     {"pages", pages},
                                     {"rows", rows},
                                     {"row_bytes", row_bytes},
                                     {"transfers", transfers},
                                     {"spread", spread}}) {
    if (value != 0) continue;
    return fail(ErrorCode::invalid_argument, "the workload's {} is 0; it must be above 0", field);
  }
  if (remote_row_stride < row_bytes) {
    return fail(ErrorCode::invalid_argument,
                "the workload's remote_row_stride, {}, is below its row_bytes, {}",
                remote_row_stride, row_bytes);
  }
  const auto real = [](std::uint64_t value) { return static_cast<double>(value); };
  const double pool_pages = real(pages) * real(transfers) * real(spread);
  if (regions > limits::pairs || pool_pages > 0x1p28 ||
      pool_pages * real(regions) * real(rows) * real(remote_row_stride) > 0x1p42) {
    return fail(ErrorCode::invalid_argument,
                "the workload is too large: it has {} regions of {:.0f} pages of {:.0f} bytes, and "
                "the limits are {} regions, 2^28 pages in each and 4 TiB in all",
                regions, pool_pages, real(rows) * real(remote_row_stride), limits::pairs);
  }
  return {};
}

Workload Workload::reverse() const {
  Workload back = *this;
  back.read = true;
  ++back.seed;
  return back;
}

std::vector<std::uint32_t> Workload::page_list(End end) const {
  std::vector<std::uint32_t> all(pages * transfers * spread);
  std::iota(all.begin(), all.end(), 0U);
  // By hand, because std::shuffle may differ between the two hosts' standard libraries.
  std::mt19937_64 random(seed * 2 + static_cast<std::uint64_t>(end));
  for (std::size_t i = 0; i < pages * transfers && !(in_order && end == End::remote); ++i) {
    std::swap(all[i], all[i + random() % (all.size() - i)]);
  }
  return {all.begin(), all.begin() + static_cast<std::ptrdiff_t>(pages * transfers)};
}

}  // namespace railio::bench
