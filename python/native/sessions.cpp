#include "sessions.h"

#include "arrays.h"
#include "bindings.h"
#include "integers.h"
#include "work.h"

namespace railio::python {
namespace {

Priority priority_of(nb::handle value) {
  std::string_view name;
  nb::try_cast(value, name);
  if (name == "high") return Priority::high;
  if (name == "low") return Priority::low;
  if (name != "normal") {
    raise_invalid("priority is 'high', 'normal' or 'low', not " +
                  std::string(nb::repr(value).c_str()));
  }
  return Priority::normal;
}

/// From a call's keywords, which railio.How lists. Owns the texts that How points to.
class HowOf {
 public:
  explicit HowOf(const nb::dict& keywords) {
    for (const auto [key, value] : keywords) take(nb::cast<std::string_view>(key), value);
  }
  const How& operator*() const { return how_; }

 private:
  static nb::object checked(const char* function, const nb::tuple& arguments) {
    return call_python("railio._how", function, arguments);
  }

  void take(std::string_view keyword, nb::handle value) {
    if (keyword == "notify") {
      if (!value.is_none()) how_.notify = payload_.emplace(value, "notify").bytes();
    } else if (keyword == "lease") {
      if (value.is_none()) return;
      token_ = PyUnicode_Check(value.ptr()) ? nb::borrow(value)
                                            : checked("token_of", nb::make_tuple(value));
      if (!nb::try_cast(token_, how_.lease.emplace()))
        raise_invalid("a lease's token is not valid Unicode");
    } else if (keyword == "deadline") {
      how_.deadline = forever;
      if (value.is_none()) return;
      how_.deadline =
          Seconds(nb::cast<double>(checked("seconds", nb::make_tuple(value, "deadline"))));
    } else if (keyword == "after") {
      if (!value.is_none()) how_.after = after_of(checked("native_after", nb::make_tuple(value)));
    } else if (keyword == "tag") {
      how_.tag = optional_number<std::uint64_t>(value, "tag");
    } else if (keyword == "expect") {
      how_.expect = optional_number<std::uint32_t>(value, "expect");
    } else if (keyword == "allow_overlap") {
      how_.allow_overlap = nb::cast<bool>(nb::bool_(value));
    } else if (keyword == "durable") {
      how_.durable = nb::cast<bool>(nb::bool_(value));
    } else if (keyword == "priority") {
      how_.priority = priority_of(value);
    } else {
      throw nb::type_error(("a transfer takes no keyword '" + std::string(keyword) + "'").c_str());
    }
  }

  std::optional<BytesOf> payload_;
  nb::object token_;
  How how_;
};

// The engine's calls are the session's, with the regions in front of their offsets.

template <class... Rest>
Result<Transfer> submit_batch(const Held<Session>& session, bool write, const Rest&... rest) {
  return write ? session->batch_write(rest...) : session->batch_read(rest...);
}

template <class... Rest>
Result<Transfer> submit_batch(const Pairing& p, bool write, const Integers& local,
                              const Rest&... rest) {
  return write ? p.engine.batch_write(p.local, local, p.remote, rest...)
               : p.engine.batch_read(p.local, local, p.remote, rest...);
}

template <class... Rest>
Result<Transfer> submit_pages(const Held<Session>& session, bool write, const Rest&... rest) {
  return write ? session->write_pages(rest...) : session->read_pages(rest...);
}

template <class... Rest>
Result<Transfer> submit_pages(const Pairing& p, bool write, const Pages& local,
                              const Rest&... rest) {
  return write ? p.engine.write_pages(p.local, local, p.remote, rest...)
               : p.engine.read_pages(p.local, local, p.remote, rest...);
}

template <class Class>
void bind_transfers(Class& bound) {
  using Self = const typename Class::Type&;
  const auto any = nb::arg().none();
  bound.def(
      "batch",
      [](Self self, bool write, nb::handle local, nb::handle remote, nb::handle sizes,
         nb::handle pairs, const nb::dict& how) {
        return work_of(unwrap(submit_batch(self, write, IntegersOf(local, "local_offsets").any(),
                                           IntegersOf(remote, "remote_offsets").any(),
                                           IntegersOf(sizes, "sizes").any(),
                                           IntegersOf(pairs, "pairs").selection(), *HowOf(how))));
      },
      nb::arg(), any, any, any, any, nb::arg());
  bound.def(
      "pages",
      [](Self self, bool write, const nb::tuple& local, const nb::tuple& remote, nb::handle size,
         nb::handle rows, nb::handle regions, const nb::dict& how) {
        return work_of(
            unwrap(submit_pages(self, write, *PagesOf(local), *PagesOf(remote),
                                IntegersOf(size, "size").any(), IntegersOf(rows, "rows").any(),
                                IntegersOf(regions, "regions").selection(), *HowOf(how))));
      },
      nb::arg(), nb::arg(), nb::arg(), any, any, any, nb::arg());
}

Work work_with_old_value(const Atomic& atomic) {
  return {atomic, [atomic] { return nb::cast(unwrap(atomic.wait())); }, atomic};
}

}  // namespace

std::vector<Region> regions_in(const nb::list& regions) {
  std::vector<Region> handles;
  for (const nb::handle region : regions) handles.push_back(*nb::cast<const Held<Region>&>(region));
  return handles;
}

std::optional<After> after_of(nb::handle work) {
  if (work.is_none()) return std::nullopt;
  auto* handle = reinterpret_cast<void*>(number_of(work[1], "after"));
  const auto device = optional_number<std::uint16_t>(work[2], "the device in after");
  return nb::cast<bool>(work[0]) ? After::event(handle, device) : After::stream(handle, device);
}

void bind_sessions(nb::module_& module) {
  using Self = const Held<Session>&;
  const auto any = nb::arg().none();
  nb::class_<Held<Session>> session(module, "Session");
  bind_transfers(session);
  session.def("peer", [](Self self) { return self->peer(); })
      .def("backend", [](Self self) { return self->backend(); })
      .def("path", [](Self self) { return to_string(self->path()); })
      .def("explain", [](Self self) { return to_text(self->explain()); })
      .def("alive", [](Self self) { return self->alive(); })
      .def(
          "fetch_add",
          [](Self self, nb::handle offset, std::uint64_t n, nb::handle pair, const nb::dict& how) {
            return work_with_old_value(unwrap(self->fetch_add(
                number_of(offset, "remote_offset"), n, *HowOf(how), number_of(pair, "pair"))));
          },
          any, nb::arg(), any, nb::arg())
      .def(
          "compare_swap",
          [](Self self, nb::handle offset, std::uint64_t expected, std::uint64_t desired,
             nb::handle pair, const nb::dict& how) {
            return work_with_old_value(
                unwrap(self->compare_swap(number_of(offset, "remote_offset"), expected, desired,
                                          *HowOf(how), number_of(pair, "pair"))));
          },
          any, nb::arg(), nb::arg(), any, nb::arg());

  nb::class_<Pairing> pairing(module, "Pairing");
  bind_transfers(pairing);
}

}  // namespace railio::python
