#include "arrays.h"
#include "bindings.h"
#include "integers.h"
#include "work.h"

namespace railio::python {
namespace {

std::optional<Error> error_from(const std::optional<std::string>& code, std::string message) {
  if (!code) return std::nullopt;
  for (auto number = 1; number < static_cast<int>(ErrorCode::timeout); ++number) {
    const auto known = static_cast<ErrorCode>(number);
    if (to_string(known) == *code) return Error{known, std::move(message)};
  }
  raise_invalid("there is no error code '" + *code + "'");
}

Work notify(const Peer& peer, nb::handle payload, const std::optional<std::string>& lease,
            const std::optional<std::string>& code, std::string message, nb::handle expect) {
  return work_of(unwrap(peer.notify(BytesOf(payload, "the payload").bytes(), lease,
                                    error_from(code, std::move(message)),
                                    optional_number<std::uint32_t>(expect, "expect"))));
}

Work open_channel(const Peer& peer, std::string_view name, nb::handle ring_bytes,
                  nb::handle max_message, Timeout timeout) {
  return work_of(
      peer.channel_async(name, {optional_number<std::size_t>(ring_bytes, "ring_bytes"),
                                optional_number<std::size_t>(max_message, "max_message"),
                                timeout ? std::optional(Seconds(*timeout)) : std::nullopt}));
}

std::vector<RemoteRegion> listed(const Peer::Regions& regions) {
  std::vector<RemoteRegion> list;
  for (const auto& [name, region] : regions) list.push_back(region);
  return list;
}

}  // namespace

void bind_peers(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Peer>(module, "Peer")
      .def("name", [](const Peer& peer) { return to_text(peer.name()); })
      .def("id", &Peer::id)
      .def("address", &Peer::address)
      .def("alive", &Peer::alive)
      .def("same_as", &Peer::operator==)
      .def("region",
           [](const Peer& peer, std::string_view name) { return work_of(peer.region_async(name)); })
      .def("regions", [](const Peer& peer) { return work_of(peer.regions_async(), listed); })
      .def("notify", notify, any, any, any, nb::arg(), any)
      .def("renew", [](const Peer& peer, const std::vector<std::string>& tokens,
                       double ttl) { return work_of(unwrap(peer.renew(tokens, Seconds(ttl)))); })
      .def("channel", open_channel, nb::arg(), any, any, any)
      .def("close", [](const Peer& peer) { return Work{peer.close_async()}; });

  nb::class_<RemoteRegion>(module, "RemoteRegion")
      .def("peer", &RemoteRegion::peer)
      .def("name", [](const RemoteRegion& region) { return to_text(region.name()); })
      .def("size", &RemoteRegion::size)
      .def("access", [](const RemoteRegion& region) { return static_cast<int>(region.access()); })
      .def("leased", &RemoteRegion::leased)
      .def("on_gpu", &RemoteRegion::on_gpu)
      .def("is_file", &RemoteRegion::is_file)
      .def("info", [](const RemoteRegion& region) { return to_bytes(region.info()); });
}

}  // namespace railio::python
