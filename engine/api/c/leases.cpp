// Leases and events.
#include "engine/api/c/calls.h"

using namespace railio;
using namespace railio::c;

namespace {

Scope scope_of(const railio_scope* scope) {
  const railio_scope own = read_struct(&required(scope, "a scope"), "a scope");
  Scope made{open_all(own.regions, own.region_count, "a scope's region")};
  if (own.pages != nullptr) made.pages = pages_of(own.pages, "a scope's pages");
  if (own.shape != nullptr) {
    PageShape shape = shape_of(own.shape);
    made.size = std::move(shape.size);
    made.rows = std::move(shape.rows);
  }
  return made;
}

railio_event event_of(const Event& event) {
  railio_event out{};
  out.peer_name = "";
  const Error* error = nullptr;
  if (const auto* note = std::get_if<Notification>(&event)) {
    out.kind = RAILIO_EVENT_NOTIFICATION;
    out.peer_name = note->sender.c_str();
    out.peer_id = note->sender_id;
    out.payload = {note->payload.data(), note->payload.size()};
    error = note->error ? &*note->error : nullptr;
  } else if (const auto* lost = std::get_if<PeerLost>(&event)) {
    out.kind = RAILIO_EVENT_PEER_LOST;
    out.peer_name = lost->name.c_str();
    out.peer_id = lost->id;
    error = &lost->error;
  } else {
    const auto& finished = std::get<Finished>(event);
    out.kind = RAILIO_EVENT_FINISHED;
    out.tag = finished.tag;
    error = finished.error ? &*finished.error : nullptr;
  }
  out.code = error != nullptr ? static_cast<int32_t>(error->code) : 0;
  out.message = error != nullptr ? error->message.c_str() : "";
  return out;
}

auto boxing_events(railio_events** events, size_t* count) {
  return [box = boxing(events, "events"), &out = result(count, "count")](std::vector<Event> taken) {
    const size_t size = taken.size();
    box(std::move(taken));
    out = size;
  };
}

}  // namespace

int32_t railio_poll(const railio_engine* engine, double timeout, railio_events** events,
                    size_t* count, railio_error* error) {
  return call(error, [=]() -> Status {
    const auto box = boxing_events(events, count);
    const IOEngine& own = open(engine, "engine");
    std::vector<Event> taken = own.poll(wait_of(timeout));
    if (taken.empty() && own.closed() && timeout > 0) {
      // Its close may only have begun, with transfers still to end.
      own.close();
      taken = own.poll();
      if (taken.empty()) return tl::unexpected(Error{ErrorCode::closed, "the engine is closed"});
    }
    return box(std::move(taken)), Status();
  });
}

int32_t railio_events_get(const railio_events* events, size_t index, railio_event* event,
                          railio_error* error) {
  return call(error, [=] {
    const std::vector<Event>& own = open(events, "events");
    if (index >= own.size()) refuse("index", "is past the last event");
    write_struct(event, event_of(own[index]), "event");
  });
}

int32_t railio_lease_create(const railio_engine* engine, const railio_lease_options* options,
                            railio_lease** lease, railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(lease, "lease");
    const railio_lease_options own = read_struct(options, "options");
    if (own.token != nullptr && *own.token == '\0') refuse("token", "is empty");
    LeaseOptions terms{.token = own.token != nullptr ? own.token : "",
                       .after = after_of(own.after),
                       .tag = unless_zero(own.tag),
                       .access = access_of(own.access, Access::write),
                       .shared = own.shared != 0};
    if (own.expect != 0) terms.expect = own.expect;
    if (own.expect == RAILIO_EXPECT_STATED) terms.expect.reset();
    if (own.ttl != 0) terms.ttl = Seconds(own.ttl);
    if (own.scopes != nullptr) terms.scope.emplace();
    for (const railio_scope* scope : array(own.scopes, own.scope_count, "scopes"))
      terms.scope->push_back(scope_of(scope));
    return open(engine, "engine").lease(terms).map(box);
  });
}

int32_t railio_lease_token(const railio_lease* lease, const char** token, railio_error* error) {
  return call(error, [=] {
    const char*& out = result(token, "token");
    out = open(lease, "lease").token().c_str();
  });
}

int32_t railio_lease_end(const railio_lease* lease, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] { return open(lease, "lease").completion(); });
}

int32_t railio_lease_wait(const railio_lease* lease, double timeout, railio_events** notifications,
                          size_t* count, railio_error* error) {
  return call(error, [=] {
    const auto box = boxing_events(notifications, count);
    return open(lease, "lease")
        .wait(wait_of(timeout))
        .map([&](const std::vector<Notification>& notes) {
          box({notes.begin(), notes.end()});
        });
  });
}

int32_t railio_lease_renew(const railio_lease* lease, double ttl, railio_error* error) {
  return call(error, [=] { return open(lease, "lease").renew(Seconds(ttl)); });
}

int32_t railio_lease_revoke(const railio_lease* lease, railio_work** work, railio_error* error) {
  return start_work(work, error, [=] { return open(lease, "lease").revoke_async(); });
}
