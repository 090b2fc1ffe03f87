// Sessions and their transfers.
#include "engine/api/c/calls.h"

using namespace railio;
using namespace railio::c;

namespace {

How how_of(const railio_how& own) {
  if (own.priority > RAILIO_PRIORITY_LOW) refuse("priority", "is not a RAILIO_PRIORITY_ value");
  How how{.lease = unless_null(own.lease),
          .after = after_of(own.after),
          .tag = unless_zero(own.tag),
          .expect = unless_zero(own.expect),
          .allow_overlap = own.allow_overlap != 0,
          .durable = own.durable != 0};
  if (own.notify != nullptr) how.notify = bytes_of(*own.notify, "notify");
  if (own.deadline != 0) how.deadline = Seconds(own.deadline);
  if (own.priority != 0)
    how.priority = own.priority == RAILIO_PRIORITY_HIGH ? Priority::high : Priority::low;
  return how;
}

template <class Submit>
int32_t submit(const railio_session* session, const railio_how* how, railio_work** work,
               railio_error* error, Submit&& body) {
  return start_work(work, error, [&] {
    const Session& own = open(session, "session");
    // The lease is found even if the structure is refused for a later field.
    return failing_lease_if_refused(
        [&] { return own.peer(); },
        how != nullptr && how->struct_size >= first_size(how) ? how->lease : nullptr,
        [&] { return body(own, how_of(read_struct(how, "how"))); });
  });
}

auto batch(decltype(&Session::batch_read) move, const uint64_t* local_offsets,
           const uint64_t* remote_offsets, const uint64_t* sizes, const uint64_t* pairs,
           size_t count) {
  return [=](const Session& session, const How& how) {
    return (session.*move)(
        array(local_offsets, count, "local_offsets"),
        array(remote_offsets, count, "remote_offsets"), array(sizes, count, "sizes"),
        pairs != nullptr ? Selection(array(pairs, count, "pairs")) : Selection(), how);
  };
}

auto paged(decltype(&Session::read_pages) move, const railio_pages* local,
           const railio_pages* remote, const railio_page_shape* shape, const railio_list* pairs) {
  return [=](const Session& session, const How& how) {
    const PageShape page = shape_of(shape);
    return (session.*move)(
        pages_of(local, "local"), pages_of(remote, "remote"), page.size, page.rows,
        pairs != nullptr ? Selection(array(pairs->values, pairs->count, "pairs")) : Selection(),
        how);
  };
}

}  // namespace

int32_t railio_session_create(const railio_engine* engine, railio_region* const* local,
                              railio_remote_region* const* remote, size_t count, railio_work** work,
                              railio_error* error) {
  return start_work(work, error, [=] {
    return open(engine, "engine")
        .session_async(open_all(local, count, "local"), open_all(remote, count, "remote"));
  });
}

int32_t railio_session_create_own(const railio_engine* engine, railio_region* const* local,
                                  railio_region* const* other, size_t count, railio_work** work,
                                  railio_error* error) {
  return start_work(work, error, [=] {
    return open(engine, "engine")
        .session_async(open_all(local, count, "local"), open_all(other, count, "other"));
  });
}

int32_t railio_session_explain(const railio_session* session, char** text, railio_error* error) {
  return call(error, [=] {
    char*& out = result(text, "text");
    out = copy_out(open(session, "session").explain());
  });
}

int32_t railio_write(const railio_session* session, uint64_t local_offset, uint64_t remote_offset,
                     uint64_t size, const railio_how* how, railio_work** work,
                     railio_error* error) {
  return submit(session, how, work, error, [=](const Session& own, const How& terms) {
    return own.write(local_offset, remote_offset, size, terms);
  });
}

int32_t railio_read(const railio_session* session, uint64_t local_offset, uint64_t remote_offset,
                    uint64_t size, const railio_how* how, railio_work** work, railio_error* error) {
  return submit(session, how, work, error, [=](const Session& own, const How& terms) {
    return own.read(local_offset, remote_offset, size, terms);
  });
}

int32_t railio_batch_write(const railio_session* session, const uint64_t* local_offsets,
                           const uint64_t* remote_offsets, const uint64_t* sizes,
                           const uint64_t* pairs, size_t count, const railio_how* how,
                           railio_work** work, railio_error* error) {
  return submit(session, how, work, error,
                batch(&Session::batch_write, local_offsets, remote_offsets, sizes, pairs, count));
}

int32_t railio_batch_read(const railio_session* session, const uint64_t* local_offsets,
                          const uint64_t* remote_offsets, const uint64_t* sizes,
                          const uint64_t* pairs, size_t count, const railio_how* how,
                          railio_work** work, railio_error* error) {
  return submit(session, how, work, error,
                batch(&Session::batch_read, local_offsets, remote_offsets, sizes, pairs, count));
}

int32_t railio_write_pages(const railio_session* session, const railio_pages* local,
                           const railio_pages* remote, const railio_page_shape* shape,
                           const railio_list* pairs, const railio_how* how, railio_work** work,
                           railio_error* error) {
  return submit(session, how, work, error,
                paged(&Session::write_pages, local, remote, shape, pairs));
}

int32_t railio_read_pages(const railio_session* session, const railio_pages* local,
                          const railio_pages* remote, const railio_page_shape* shape,
                          const railio_list* pairs, const railio_how* how, railio_work** work,
                          railio_error* error) {
  return submit(session, how, work, error,
                paged(&Session::read_pages, local, remote, shape, pairs));
}

int32_t railio_fetch_add(const railio_session* session, size_t pair, uint64_t remote_offset,
                         uint64_t n, const railio_how* how, railio_work** work,
                         railio_error* error) {
  return submit(session, how, work, error, [=](const Session& own, const How& terms) {
    return own.fetch_add(remote_offset, n, terms, pair);
  });
}

int32_t railio_compare_swap(const railio_session* session, size_t pair, uint64_t remote_offset,
                            uint64_t expected, uint64_t desired, const railio_how* how,
                            railio_work** work, railio_error* error) {
  return submit(session, how, work, error, [=](const Session& own, const How& terms) {
    return own.compare_swap(remote_offset, expected, desired, terms, pair);
  });
}
