// UCP's loops for ucx.py, over one endpoint. Each call gives a number, or -1 with last_error() set.
#include <poll.h>
#include <ucp/api/ucp.h>

#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Word = std::uint64_t;

struct {
  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
  ucp_ep_h endpoint = nullptr;
  /// The worker's address, and then each region's key.
  std::deque<std::string> blobs;
  std::vector<ucp_mem_h> regions;
  std::vector<ucp_rkey_h> keys;
  Word base = 0;
  Word remote_base = 0;
  Word region_bytes = 0;
  Word notes = 0;
  std::string error;
} ucx;

void must(ucs_status_t status, const char* what) {
  if (status != UCS_OK)
    throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
}

void await(ucs_status_ptr_t request, const char* what) {
  if (!UCS_PTR_IS_PTR(request)) return must(UCS_PTR_STATUS(request), what);
  ucs_status_t status = UCS_INPROGRESS;
  while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
    ucp_worker_progress(ucx.worker);
  ucp_request_free(request);
  must(status, what);
}

ucs_status_ptr_t post(bool write, Word local, Word remote, Word size) {
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
  how.memh = ucx.regions[local / ucx.region_bytes];
  void* buffer = reinterpret_cast<void*>(ucx.base + local);
  ucp_rkey_h key = ucx.keys[remote / ucx.region_bytes];
  return write ? ucp_put_nbx(ucx.endpoint, buffer, size, ucx.remote_base + remote, key, &how)
               : ucp_get_nbx(ucx.endpoint, buffer, size, ucx.remote_base + remote, key, &how);
}

template <class Work>
std::int64_t guarded(Work work) {
  try {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return 0;
    } else {
      return static_cast<std::int64_t>(work());
    }
  } catch (const std::exception& error) {
    ucx.error = error.what();
    return -1;
  }
}

}  // namespace

extern "C" {

const char* last_error() { return ucx.error.c_str(); }
const char* blob(Word number) { return ucx.blobs[number].data(); }
Word blob_size(Word number) { return ucx.blobs[number].size(); }

std::int64_t start() {
  return guarded([] {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_RMA | UCP_FEATURE_AM;
    must(ucp_init(&features, nullptr, &ucx.context), "ucp_init");
    const ucp_worker_params_t single{};
    must(ucp_worker_create(ucx.context, &single, &ucx.worker), "ucp_worker_create");
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
    handler.cb = [](void*, const void*, size_t, void*, size_t, const ucp_am_recv_param_t*) {
      ++ucx.notes;
      return UCS_OK;
    };
    must(ucp_worker_set_am_recv_handler(ucx.worker, &handler), "ucp_worker_set_am_recv_handler");
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    must(ucp_worker_get_address(ucx.worker, &address, &size), "ucp_worker_get_address");
    ucx.blobs.emplace_back(reinterpret_cast<char*>(address), size);
  });
}

/// With an `address` of 0, UCX allocates. Gives the address.
std::int64_t map_region(Word address, Word size) {
  return guarded([&] {
    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                       UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    range.address = reinterpret_cast<void*>(address);
    range.length = size;
    range.flags = address == 0 ? UCP_MEM_MAP_ALLOCATE : 0;
    ucp_mem_h& region = ucx.regions.emplace_back();
    must(ucp_mem_map(ucx.context, &range, &region), "ucp_mem_map");
    ucp_mem_attr_t mapped{};
    mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    must(ucp_mem_query(region, &mapped), "ucp_mem_query");
    void* key = nullptr;
    std::size_t key_size = 0;
    must(ucp_rkey_pack(ucx.context, region, &key, &key_size), "ucp_rkey_pack");
    ucx.blobs.emplace_back(static_cast<char*>(key), key_size);
    if (address == 0) address = reinterpret_cast<Word>(mapped.address);
    if (ucx.base == 0) ucx.base = address;
    return address;
  });
}

std::int64_t connect_peer(const ucp_address_t* address, Word base, Word region_bytes) {
  return guarded([&] {
    ucx.remote_base = base;
    ucx.region_bytes = region_bytes;
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = address;
    must(ucp_ep_create(ucx.worker, &peer, &ucx.endpoint), "ucp_ep_create");
  });
}

std::int64_t add_key(const void* key) {
  return guarded([&] {
    must(ucp_ep_rkey_unpack(ucx.endpoint, key, &ucx.keys.emplace_back()), "ucp_ep_rkey_unpack");
  });
}

std::int64_t move(Word write, const Word* local, const Word* remote, Word count, Word size) {
  return guarded([&] {
    // Few enough that the requests stay in the cache.
    constexpr std::size_t window = 1024;
    std::deque<ucs_status_ptr_t> flying;
    for (Word i = 0; i < count; ++i) {
      if (auto* request = post(write != 0, local[i], remote[i], size)) flying.push_back(request);
      for (; flying.size() > window; flying.pop_front()) await(flying.front(), "a transfer");
    }
    for (auto* request : flying) await(request, "a transfer");
    const ucp_request_param_t plain{};
    await(ucp_ep_flush_nbx(ucx.endpoint, &plain), "ucp_ep_flush_nbx");
  });
}

std::int64_t serve(Word fd) {
  for (pollfd input{static_cast<int>(fd), POLLIN, 0}; poll(&input, 1, 0) == 0;) {
    for (int i = 0; i < 10'000; ++i) ucp_worker_progress(ucx.worker);
  }
  return 0;
}

/// A put, a fence, and an active message.
std::int64_t ping_pong(Word first, Word trips, Word size, Word lands) {
  return guarded([&] {
    const ucp_request_param_t plain{};
    auto* const ours = reinterpret_cast<volatile Word*>(ucx.base);
    auto* const theirs = reinterpret_cast<volatile Word*>(ucx.base + lands);
    const auto receive = [&] {
      while (ucx.notes == 0) ucp_worker_progress(ucx.worker);
      --ucx.notes;
    };
    for (Word trip = 1; trip <= trips; ++trip) {
      if (first == 0) receive();
      *ours = trip;
      ucs_status_ptr_t put = post(true, 0, lands, size);
      must(ucp_worker_fence(ucx.worker), "ucp_worker_fence");
      await(ucp_am_send_nbx(ucx.endpoint, 0, nullptr, 0, nullptr, 0, &plain), "ucp_am_send_nbx");
      await(put, "ucp_put_nbx");
      if (first != 0) receive();
      if (*theirs < trip)
        throw std::runtime_error("wrong byte: a notification came before its write");
    }
    *theirs = 0;
  });
}
}
