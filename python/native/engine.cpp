#include <nanobind/stl/map.h>

#include <deque>
#include <map>

#include "arrays.h"
#include "bindings.h"
#include "events.h"
#include "integers.h"
#include "sessions.h"
#include "stats.h"
#include "work.h"

namespace railio::python {
namespace {

using Engine = Held<IOEngine>;

Engine create_engine(std::string_view name, const std::map<std::string, std::string>& given) {
  Options options;
  for (const auto& [option, value] : given) unwrap(options.set(option, value));
  return Engine(unwrap(without_gil([&] { return IOEngine::create(name, options); })));
}

Held<Region> register_memory(const Engine& engine, nb::handle address, nb::handle size,
                             std::string name, std::uint8_t access, bool leased, nb::handle info,
                             bool nic_atomics, std::vector<std::string> backends, bool writable,
                             nb::object owner) {
  auto* start = reinterpret_cast<void*>(number_of(address, "address"));
  const std::size_t bytes = number_of(size, "size");
  const BytesOf geometry(info, "info");
  RegionOptions options{
      std::move(name), Access{access},     leased, geometry.bytes(), keep_alive(std::move(owner)),
      nic_atomics,     std::move(backends)};
  auto region = without_gil([&] {
    return writable ? engine->register_address(start, bytes, options)
                    : engine->register_address(static_cast<const void*>(start), bytes, options);
  });
  options.owner.reset();
  if (region) return Held<Region>(*region);
  release_kept_objects();
  raise(region.error());
}

Held<Region> allocate(const Engine& engine, nb::handle size, std::string name, std::uint8_t access,
                      bool leased, nb::handle info, std::vector<std::string> backends) {
  const std::size_t bytes = number_of(size, "size");
  const BytesOf geometry(info, "info");
  const RegionOptions options{.name = std::move(name),
                              .access = Access{access},
                              .leased = leased,
                              .info = geometry.bytes(),
                              .backends = std::move(backends)};
  return Held<Region>(unwrap(without_gil([&] { return engine->allocate(bytes, options); })));
}

Held<Region> register_file(const Engine& engine, const nb::bytes& path, std::string name,
                           std::uint8_t access, nb::handle size, bool leased, nb::handle info,
                           std::optional<bool> direct, std::vector<std::string> backends) {
  const BytesOf geometry(info, "info");
  const FileOptions options{std::move(name),
                            Access{access},
                            optional_number<std::uint64_t>(size, "size"),
                            leased,
                            geometry.bytes(),
                            direct,
                            std::move(backends)};
  const std::string file(path.c_str(), path.size());
  return Held<Region>(unwrap(without_gil([&] { return engine->register_file(file, options); })));
}

/// From the tuple that railio._engine makes. Owns the lists that Scope points to.
class ScopeOf {
 public:
  explicit ScopeOf(const nb::tuple& fields)
      : fields_(fields), size_(fields[2], "size"), rows_(fields[3], "rows") {}

  Scope operator*() {
    Scope scope{regions_in(nb::cast<nb::list>(fields_[0])), {}, size_.selection(), rows_.any()};
    if (!fields_[1].is_none()) scope.pages = *pages_.emplace(nb::cast<nb::tuple>(fields_[1]));
    return scope;
  }

 private:
  nb::tuple fields_;
  std::optional<PagesOf> pages_;
  IntegersOf size_;
  IntegersOf rows_;
};

Held<Lease> open_lease(const Engine& engine, std::string token, nb::handle expect, double ttl,
                       nb::handle after, nb::handle tag, nb::handle scopes, std::uint8_t access,
                       bool shared) {
  LeaseOptions options{std::move(token),
                       optional_number<std::uint32_t>(expect, "expect"),
                       Seconds(ttl),
                       after_of(after),
                       optional_number<std::uint64_t>(tag, "tag"),
                       {},
                       Access{access},
                       shared};
  std::deque<ScopeOf> viewed;
  if (!scopes.is_none()) {
    std::vector<Scope>& all = options.scope.emplace();
    for (const nb::handle fields : scopes)
      all.push_back(*viewed.emplace_back(nb::cast<nb::tuple>(fields)));
  }
  return Held<Lease>(unwrap(engine->lease(options)));
}

Listener open_listener(const Engine& engine, std::string_view name, nb::handle ring_bytes,
                       nb::handle max_message, nb::handle backlog) {
  const ListenerOptions defaults;
  return unwrap(engine->listen(
      name,
      {optional_number<std::size_t>(ring_bytes, "ring_bytes").value_or(defaults.ring_bytes),
       optional_number<std::size_t>(max_message, "max_message").value_or(defaults.max_message),
       optional_number<std::size_t>(backlog, "backlog").value_or(defaults.backlog)}));
}

nb::list poll_events(const Engine& engine, Timeout timeout) {
  std::vector<Event> events;
  std::ignore = wait_interruptibly(timeout, [&](Seconds time) {
    events = engine->poll(time);
    return timeout_unless(!events.empty() || engine->closed(), "no event");
  });
  nb::list objects;
  for (const Event& event : events) objects.append(to_object(event));
  return objects;
}

Work open_session(const Engine& engine, const nb::list& local, const nb::list& other, bool own) {
  return work_of(
      own ? engine->session_async(regions_in(local), regions_in(other))
          : engine->session_async(regions_in(local), nb::cast<std::vector<RemoteRegion>>(other)),
      [](const Session& session) { return Held<Session>(session); });
}

void bind_lease(nb::module_& module) {
  using Self = const Held<Lease>&;
  nb::class_<Held<Lease>>(module, "Lease")
      .def("token", [](Self self) { return self->token(); })
      .def("end", [](Self self) { return Work{self->completion()}; })
      .def("notifications",
           [](Self self) {
             nb::list notes;
             for (const Notification& note : unwrap(self->wait(Seconds(0))))
               notes.append(to_object(note));
             return notes;
           })
      .def("renew", [](Self self, double ttl) { unwrap(self->renew(Seconds(ttl))); })
      .def("revoke", [](Self self) { std::ignore = self->revoke_async(); });
}

}  // namespace

void bind_engine(nb::module_& module) {
  load_event_classes();
  bind_lease(module);
  module.def("create_engine", create_engine);
  module.def("is_option",
             [](std::string_view name) { return std::ranges::count(Options::names(), name) > 0; });
  module.def("metrics", [](const nb::list& held) {
    std::vector<IOEngine> engines;
    for (const nb::handle engine : held) engines.push_back(*nb::cast<const Engine&>(engine));
    return metrics(engines);
  });

  using Self = const Engine&;
  const auto any = nb::arg().none();
  const nb::arg typed;
  nb::class_<Engine>(module, "Engine")
      .def("name", [](Self self) { return self->name(); })
      .def("id", [](Self self) { return self->id(); })
      .def("host", [](Self self) { return self->host(); })
      .def("port", [](Self self) { return self->port(); })
      .def("endpoint", [](Self self) { return self->endpoint(); })
      .def("has_workers", [](Self self) { return *self->options().workers > 0; })
      .def("register", register_memory, any, any, typed, typed, typed, any, typed, typed, typed,
           any)
      .def("register_file", register_file, typed, typed, typed, any, typed, any, any, typed)
      .def("allocate", allocate, any, typed, typed, typed, any, typed)
      .def(
          "connect",
          [](Self self, std::string_view endpoint, Timeout timeout, bool retry) {
            return work_of(self->connect_async(
                endpoint, timeout ? std::optional(Seconds(*timeout)) : std::nullopt, retry));
          },
          typed, any, typed)
      .def(
          "attach",
          [](Self self, nb::handle descriptor) {
            return work_of(self->attach_async(BytesOf(descriptor, "a descriptor").bytes()));
          },
          any)
      .def("session", open_session)
      .def("pairing",
           [](Self self, const nb::list& local, std::vector<RemoteRegion> remote) {
             return Pairing{*self, regions_in(local), std::move(remote)};
           })
      .def("lease", open_lease, typed, any, typed, any, any, any, typed, typed)
      .def("listen", open_listener, typed, any, any, any)
      .def("poll", poll_events, any)
      .def("fileno", [](Self self) { return self->fileno(); })
      .def("step", [](Self self) { return without_gil([&] { return self->step(); }); })
      .def("stats", [](Self self) { return dict_of(self->stats()); })
      .def("metrics", [](Self self) { return self->metrics(); })
      .def("drain", [](Self self) { return Work{self->drain_async()}; })
      .def("close", [](Self self) {
        without_gil([&] { self->close(); });
        finish_releasing_kept_objects();
      });
}

}  // namespace railio::python
