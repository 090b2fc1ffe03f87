// Engines, regions and peers.
#include "engine/api/c/calls.h"

using namespace railio;
using namespace railio::c;

namespace {

std::vector<std::string> backends_of(const char* names) {
  Options parsed;
  if (names == nullptr) return {};
  if (const Status status = parsed.set("backends", names); !status) throw Failure(status.error());
  return *parsed.backends;
}

RegionOptions memory_options(const railio_region_options* options) {
  const railio_region_options own = read_struct(options, "options");
  if (own.io != 0) refuse("io", "is only for files");
  return {.name = own.name != nullptr ? own.name : "",
          .access = access_of(own.access, Access::write),
          .leased = own.leased != 0,
          .info = bytes_of(own.info, "info"),
          .nic_atomics = own.nic_atomics != 0,
          .backends = backends_of(own.backends)};
}

}  // namespace

int32_t railio_engine_create(const char* name, const char* const* options, size_t option_count,
                             railio_engine** engine, railio_error* error) {
  return call(error, [=]() -> Status {
    const auto box = boxing(engine, "engine");
    Options parsed;
    for (const char* each : array(options, option_count, "options")) {
      const std::string_view option = text_of(each, "an option");
      const std::size_t equals = option.find('=');
      // The text is not repeated, since it may be a secret.
      if (equals == std::string_view::npos) refuse("an option", "is not name=value");
      if (Status set = parsed.set(option.substr(0, equals), option.substr(equals + 1)); !set)
        return set;
    }
    return IOEngine::create(text_of(name, "name"), parsed).map(box);
  });
}

int32_t railio_engine_endpoint(const railio_engine* engine, char** endpoint, railio_error* error) {
  return call(error, [=] {
    char*& out = result(endpoint, "endpoint");
    out = copy_out(open(engine, "engine").endpoint());
  });
}

int32_t railio_engine_metrics(const railio_engine* engine, char** text, railio_error* error) {
  return call(error, [=] {
    char*& out = result(text, "text");
    out = copy_out(open(engine, "engine").metrics());
  });
}

int32_t railio_engine_fileno(const railio_engine* engine, int* fd, railio_error* error) {
  return give_fd(fd, error, [=] { return open(engine, "engine").fileno(); });
}

int32_t railio_engine_step(const railio_engine* engine, int32_t* worked, railio_error* error) {
  return call(error, [=] {
    int32_t& out = result(worked, "worked");
    out = open(engine, "engine").step() ? 1 : 0;
  });
}

int32_t railio_engine_drain(const railio_engine* engine, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] { return open(engine, "engine").drain_async(); });
}

int32_t railio_engine_close(const railio_engine* engine, railio_error* error) {
  return call(error, [=] { open(engine, "engine").close(); });
}

int32_t railio_register(const railio_engine* engine, void* address, size_t size,
                        const railio_region_options* options, railio_region** region,
                        railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(region, "region");
    return open(engine, "engine").register_address(address, size, memory_options(options)).map(box);
  });
}

int32_t railio_allocate(const railio_engine* engine, size_t size,
                        const railio_region_options* options, railio_region** region,
                        railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(region, "region");
    return open(engine, "engine").allocate(size, memory_options(options)).map(box);
  });
}

int32_t railio_register_file(const railio_engine* engine, const char* path, uint64_t size,
                             const railio_region_options* options, railio_region** region,
                             railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(region, "region");
    const railio_region_options own = read_struct(options, "options");
    if (own.nic_atomics != 0) refuse("nic_atomics", "is only for memory");
    if (own.io > RAILIO_IO_BUFFERED) refuse("io", "is not a RAILIO_IO_ value");
    const FileOptions file{
        .name = own.name != nullptr ? own.name : "",
        .access = access_of(own.access, Access::read),
        .size = unless_zero(size),
        .leased = own.leased != 0,
        .info = bytes_of(own.info, "info"),
        .direct = own.io != 0 ? std::optional(own.io == RAILIO_IO_DIRECT) : std::nullopt,
        .backends = backends_of(own.backends)};
    return open(engine, "engine").register_file(text_of(path, "path"), file).map(box);
  });
}

int32_t railio_region_describe(const railio_region* region, railio_region_info* info,
                               railio_error* error) {
  return call(error, [=] {
    const Region& own = open(region, "region");
    write_struct(
        info,
        {0, own.name().c_str(), own.data(), own.size(), own.on_gpu(), own.is_file(), {}, 0, 0},
        "info");
  });
}

int32_t railio_region_descriptor(const railio_region* region, void** descriptor, size_t* size,
                                 railio_error* error) {
  return call(error, [=] {
    void*& out = result(descriptor, "descriptor");
    size_t& out_size = result(size, "size");
    const Bytes bytes = open(region, "region").descriptor();
    out = copy_out(as_text(bytes));
    out_size = bytes.size();
  });
}

int32_t railio_region_close(const railio_region* region, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] { return open(region, "region").close_async(); });
}

int32_t railio_connect(const railio_engine* engine, const char* endpoint, double timeout,
                       int32_t retry, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] {
    return open(engine, "engine")
        .connect_async(text_of(endpoint, "endpoint"), unless_zero(Seconds(timeout)), retry != 0);
  });
}

int32_t railio_peer_describe(const railio_peer* peer, railio_peer_info* info, railio_error* error) {
  return call(error, [=] {
    const Peer& own = open(peer, "peer");
    write_struct(info, {0, own.name().c_str(), own.id(), own.alive()}, "info");
  });
}

int32_t railio_peer_region(const railio_peer* peer, const char* name, railio_work** work,
                           railio_error* error) {
  return start_work(work, error,
                    [=] { return open(peer, "peer").region_async(text_of(name, "name")); });
}

int32_t railio_attach(const railio_engine* engine, railio_bytes descriptor, railio_work** work,
                      railio_error* error) {
  return start_work(work, error, [=] {
    return open(engine, "engine").attach_async(bytes_of(descriptor, "descriptor"));
  });
}

int32_t railio_remote_region_describe(const railio_remote_region* region, railio_region_info* info,
                                      railio_error* error) {
  return call(error, [=] {
    const RemoteRegion& own = open(region, "region");
    const railio_bytes given{own.info().data(), own.info().size()};
    const uint32_t access = static_cast<uint32_t>(own.access()) + RAILIO_ACCESS_LOCAL;
    write_struct(info,
                 {0, own.name().c_str(), nullptr, own.size(), own.on_gpu(), own.is_file(), given,
                  access, own.leased()},
                 "info");
  });
}

int32_t railio_remote_region_peer(const railio_remote_region* region, railio_peer** peer,
                                  railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(peer, "peer");
    box(open(region, "region").peer());
  });
}

int32_t railio_peer_notify(const railio_peer* peer, railio_bytes payload, const char* lease,
                           uint32_t expect, const railio_error* failure, railio_work** work,
                           railio_error* error) {
  return start_work(work, error, [=] {
    const Peer& own = open(peer, "peer");
    return failing_lease_if_refused(
        [&] { return own; }, lease,
        [&] {
          std::optional<Error> sent;
          if (failure != nullptr) {
            if (failure->code <= RAILIO_OK || failure->code > RAILIO_TIMEOUT)
              refuse("failure's code", "is not that of an error");
            sent = {static_cast<ErrorCode>(failure->code),
                    {failure->message, strnlen(failure->message, sizeof failure->message)}};
          }
          return own.notify(bytes_of(payload, "payload"), unless_null(lease), sent,
                            unless_zero(expect));
        });
  });
}

int32_t railio_peer_renew(const railio_peer* peer, const char* const* tokens, size_t count,
                          double ttl, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] {
    std::vector<std::string> listed;
    for (const char* token : array(tokens, count, "tokens"))
      listed.emplace_back(text_of(token, "a token"));
    return open(peer, "peer").renew(listed, Seconds(ttl));
  });
}

int32_t railio_peer_close(const railio_peer* peer, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] { return open(peer, "peer").close_async(); });
}
