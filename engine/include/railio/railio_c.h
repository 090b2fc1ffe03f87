/* The C interface of railio. It is C99, and its ABI stays the same from release to release.
 * docs/c.md is the guide, and docs/api.md has the meaning of each call.
 *
 * - A call that can fail gives RAILIO_OK or an error's code. Its last argument, which may be null,
 *   then gets the code and a message. The handle that it would have given is null.
 * - Each handle that a call gives is the caller's, and goes to railio_release() once.
 * - A structure that starts with `struct_size` may grow. Start from RAILIO_INIT: 0 stands for the
 *   default of every field. A null pointer to options stands for all their defaults.
 * - Everything is captured at the call, and any call is safe from any thread.
 * - Times are seconds. A timeout of 0 never waits, and a negative one is an error.
 */
#ifndef RAILIO_C_H
#define RAILIO_C_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define RAILIO_FOREVER HUGE_VAL
/* As in: railio_how how = RAILIO_INIT(railio_how); */
#define RAILIO_INIT(type) \
  { .struct_size = sizeof(type) }

typedef struct railio_engine railio_engine;
typedef struct railio_region railio_region;
typedef struct railio_peer railio_peer;
typedef struct railio_remote_region railio_remote_region;
typedef struct railio_session railio_session;
typedef struct railio_work railio_work;
typedef struct railio_lease railio_lease;
typedef struct railio_events railio_events;
typedef struct railio_listener railio_listener;
typedef struct railio_channel railio_channel;
typedef struct railio_message railio_message;

enum {
  RAILIO_OK = 0,
  RAILIO_INVALID_ARGUMENT = 1,
  RAILIO_NOT_FOUND = 2,
  RAILIO_DENIED = 3,
  RAILIO_STALE = 4,
  RAILIO_PEER_LOST = 5,
  RAILIO_DEADLINE = 6,
  RAILIO_CANCELLED = 7,
  RAILIO_REVOKED = 8,
  RAILIO_UNSUPPORTED = 9,
  RAILIO_EXHAUSTED = 10,
  RAILIO_DEVICE = 11,
  RAILIO_CLOSED = 12,
  /* Only a wait ran out. The work goes on. */
  RAILIO_TIMEOUT = 13
};

typedef struct railio_error {
  int32_t code;
  /* It ends with a null character, and is cut if it is longer. */
  char message[1020];
} railio_error;

typedef struct railio_bytes {
  const void* data;
  size_t size;
} railio_bytes;

typedef struct railio_list {
  const uint64_t* values;
  size_t count;
} railio_list;

/* The library. */

const char* railio_version(void);
/* As "peer_lost". */
const char* railio_code_name(int32_t code);
/* For any handle, or null. Releasing the last handle of something does what dropping it does in
 * C++: it closes an engine, a region, a listener or a channel, and revokes a lease. */
void railio_release(void* handle);
/* For the texts and the bytes that calls give through a `char**` or a `void**`. */
void railio_free(void* memory);

enum { RAILIO_LOG_DEBUG = 0, RAILIO_LOG_INFO = 1, RAILIO_LOG_WARNING = 2, RAILIO_LOG_ERROR = 3 };
/* It is called from any thread, one call at a time, and must not call into railio. */
typedef void (*railio_log_sink)(void* context, int32_t level, const char* line);
/* With null, logs go to standard error again. */
int32_t railio_set_log_sink(railio_log_sink sink, void* context, railio_error* error);

/* Work that goes on whether or not its handle is kept. Where a call takes a `railio_work**`, that
 * may be null if the result is not needed. */

/* The work's result, or RAILIO_TIMEOUT while it goes on. */
int32_t railio_work_wait(const railio_work* work, double timeout, railio_error* error);
/* A descriptor that is readable once the work is final. It lasts until the handle is released. */
int32_t railio_work_fileno(const railio_work* work, int* fd, railio_error* error);
/* Only asks, and only a transfer. */
int32_t railio_work_cancel(const railio_work* work, railio_error* error);
/* Each waits as railio_work_wait() does, and then gives what that kind of work has made. */
int32_t railio_work_peer(const railio_work* work, double timeout, railio_peer** peer,
                         railio_error* error);
int32_t railio_work_remote_region(const railio_work* work, double timeout,
                                  railio_remote_region** region, railio_error* error);
int32_t railio_work_session(const railio_work* work, double timeout, railio_session** session,
                            railio_error* error);
int32_t railio_work_channel(const railio_work* work, double timeout, railio_channel** channel,
                            railio_error* error);
int32_t railio_work_old_value(const railio_work* work, double timeout, uint64_t* value,
                              railio_error* error);

/* Engines. */

/* Each option is "name=value", as docs/options.md has them. */
int32_t railio_engine_create(const char* name, const char* const* options, size_t option_count,
                             railio_engine** engine, railio_error* error);
int32_t railio_engine_endpoint(const railio_engine* engine, char** endpoint, railio_error* error);
/* As Prometheus text. */
int32_t railio_engine_metrics(const railio_engine* engine, char** text, railio_error* error);
/* The engine's own descriptor, which is readable while any event waits. */
int32_t railio_engine_fileno(const railio_engine* engine, int* fd, railio_error* error);
/* With the option workers=0, does one round of work. */
int32_t railio_engine_step(const railio_engine* engine, int32_t* worked, railio_error* error);
int32_t railio_engine_drain(const railio_engine* engine, railio_work** work, railio_error* error);
int32_t railio_engine_close(const railio_engine* engine, railio_error* error);

/* Regions. */

/* The default is writing for memory and for leases, and reading for files. */
enum { RAILIO_ACCESS_LOCAL = 1, RAILIO_ACCESS_READ = 2, RAILIO_ACCESS_WRITE = 3 };
/* The default is direct I/O where the file system has it. */
enum { RAILIO_IO_DIRECT = 1, RAILIO_IO_BUFFERED = 2 };

typedef struct railio_region_options {
  size_t struct_size;
  const char* name;
  railio_bytes info;
  /* Names with commas between them. */
  const char* backends;
  uint32_t access;
  uint32_t leased;
  /* For memory. */
  uint32_t nic_atomics;
  /* For a file. */
  uint32_t io;
} railio_region_options;

/* Its pointers last until the handle is released. */
typedef struct railio_region_info {
  size_t struct_size;
  const char* name;
  /* Null for a file and for a peer's region. */
  void* address;
  uint64_t size;
  uint32_t on_gpu;
  uint32_t is_file;
  /* These are given for a peer's region. */
  railio_bytes info;
  uint32_t access;
  uint32_t leased;
} railio_region_info;

/* The memory must stay allocated until the region has closed. Sessions and transfers keep it open,
 * so wait for railio_region_close() before freeing it. */
int32_t railio_register(const railio_engine* engine, void* address, size_t size,
                        const railio_region_options* options, railio_region** region,
                        railio_error* error);
/* The memory lasts until the handle is released. */
int32_t railio_allocate(const railio_engine* engine, size_t size,
                        const railio_region_options* options, railio_region** region,
                        railio_error* error);
/* A `size` of 0 is all of the file. */
int32_t railio_register_file(const railio_engine* engine, const char* path, uint64_t size,
                             const railio_region_options* options, railio_region** region,
                             railio_error* error);
int32_t railio_region_describe(const railio_region* region, railio_region_info* info,
                               railio_error* error);
int32_t railio_region_descriptor(const railio_region* region, void** descriptor, size_t* size,
                                 railio_error* error);
int32_t railio_region_close(const railio_region* region, railio_work** work, railio_error* error);

/* Peers. */

/* Its name lasts until the handle is released. */
typedef struct railio_peer_info {
  size_t struct_size;
  const char* name;
  uint64_t id;
  uint64_t alive;
} railio_peer_info;

/* A `timeout` of 0 is the option connect_timeout. The result is a peer. */
int32_t railio_connect(const railio_engine* engine, const char* endpoint, double timeout,
                       int32_t retry, railio_work** work, railio_error* error);
int32_t railio_peer_describe(const railio_peer* peer, railio_peer_info* info, railio_error* error);
/* The result of these two is a remote region. */
int32_t railio_peer_region(const railio_peer* peer, const char* name, railio_work** work,
                           railio_error* error);
int32_t railio_attach(const railio_engine* engine, railio_bytes descriptor, railio_work** work,
                      railio_error* error);
int32_t railio_remote_region_describe(const railio_remote_region* region, railio_region_info* info,
                                      railio_error* error);
int32_t railio_remote_region_peer(const railio_remote_region* region, railio_peer** peer,
                                  railio_error* error);
/* `lease` and `failure` may be null, and `expect` 0. A `failure` ends the lease badly. */
int32_t railio_peer_notify(const railio_peer* peer, railio_bytes payload, const char* lease,
                           uint32_t expect, const railio_error* failure, railio_work** work,
                           railio_error* error);
int32_t railio_peer_renew(const railio_peer* peer, const char* const* tokens, size_t count,
                          double ttl, railio_work** work, railio_error* error);
int32_t railio_peer_close(const railio_peer* peer, railio_work** work, railio_error* error);

/* Sessions and transfers. */

enum { RAILIO_AFTER_EVENT = 1, RAILIO_AFTER_STREAM = 2 };

typedef struct railio_after {
  /* A HIP or CUDA event or stream. */
  void* handle;
  uint32_t kind;
  /* Unless this is 0, `device` is the GPU's number. */
  uint32_t has_device;
  int64_t device;
} railio_after;

enum { RAILIO_PRIORITY_HIGH = 1, RAILIO_PRIORITY_LOW = 2 };

typedef struct railio_how {
  size_t struct_size;
  const railio_bytes* notify;
  const char* lease;
  const railio_after* after;
  /* The default is 60 s. */
  double deadline;
  /* Unless it is 0, the end is reported through railio_poll(). */
  uint64_t tag;
  uint32_t expect;
  uint32_t priority;
  uint32_t allow_overlap;
  uint32_t durable;
} railio_how;

/* Row r of page i starts at offset + indices[i] * stride + r * row_stride. */
typedef struct railio_pages {
  size_t struct_size;
  railio_list indices;
  /* It has no default. For a stride of 0, use `strides`. */
  uint64_t stride;
  uint64_t offset;
  /* One value for each pair of the session, in place of those two. */
  railio_list strides;
  railio_list offsets;
  /* One for each dimension of the rows. With none, rows lie back to back. */
  railio_list row_strides;
} railio_pages;

typedef struct railio_page_shape {
  size_t struct_size;
  /* The bytes of a row, or one value for each pair. */
  uint64_t size;
  railio_list sizes;
  /* Nested dimensions, outermost first. With none, a page is one row. */
  railio_list rows;
} railio_page_shape;

/* Pairs local[i] with remote[i], or with the engine's own other[i]. The result is a session. */
int32_t railio_session_create(const railio_engine* engine, railio_region* const* local,
                              railio_remote_region* const* remote, size_t count, railio_work** work,
                              railio_error* error);
int32_t railio_session_create_own(const railio_engine* engine, railio_region* const* local,
                                  railio_region* const* other, size_t count, railio_work** work,
                                  railio_error* error);
int32_t railio_session_explain(const railio_session* session, char** text, railio_error* error);

int32_t railio_write(const railio_session* session, uint64_t local_offset, uint64_t remote_offset,
                     uint64_t size, const railio_how* how, railio_work** work, railio_error* error);
int32_t railio_read(const railio_session* session, uint64_t local_offset, uint64_t remote_offset,
                    uint64_t size, const railio_how* how, railio_work** work, railio_error* error);
/* Each array has `count` values. With null for `pairs`, each piece applies to every pair. */
int32_t railio_batch_write(const railio_session* session, const uint64_t* local_offsets,
                           const uint64_t* remote_offsets, const uint64_t* sizes,
                           const uint64_t* pairs, size_t count, const railio_how* how,
                           railio_work** work, railio_error* error);
int32_t railio_batch_read(const railio_session* session, const uint64_t* local_offsets,
                          const uint64_t* remote_offsets, const uint64_t* sizes,
                          const uint64_t* pairs, size_t count, const railio_how* how,
                          railio_work** work, railio_error* error);
/* With null for `pairs`, the pages move in every pair. */
int32_t railio_write_pages(const railio_session* session, const railio_pages* local,
                           const railio_pages* remote, const railio_page_shape* shape,
                           const railio_list* pairs, const railio_how* how, railio_work** work,
                           railio_error* error);
int32_t railio_read_pages(const railio_session* session, const railio_pages* local,
                          const railio_pages* remote, const railio_page_shape* shape,
                          const railio_list* pairs, const railio_how* how, railio_work** work,
                          railio_error* error);
/* The result of these two is the old value. */
int32_t railio_fetch_add(const railio_session* session, size_t pair, uint64_t remote_offset,
                         uint64_t n, const railio_how* how, railio_work** work,
                         railio_error* error);
int32_t railio_compare_swap(const railio_session* session, size_t pair, uint64_t remote_offset,
                            uint64_t expected, uint64_t desired, const railio_how* how,
                            railio_work** work, railio_error* error);

/* Events. */

enum { RAILIO_EVENT_NOTIFICATION = 1, RAILIO_EVENT_PEER_LOST = 2, RAILIO_EVENT_FINISHED = 3 };

/* Its pointers last until the list of events is released. */
typedef struct railio_event {
  size_t struct_size;
  uint32_t kind;
  /* RAILIO_OK, or the error that it reports. */
  int32_t code;
  const char* message;
  /* The sender, or the peer that was lost. */
  const char* peer_name;
  uint64_t peer_id;
  railio_bytes payload;
  uint64_t tag;
} railio_event;

/* Takes the waiting events, which may be none. It waits up to `timeout` for the first. If
 * it may wait, it gives RAILIO_CLOSED once the engine has closed and no event is left. */
int32_t railio_poll(const railio_engine* engine, double timeout, railio_events** events,
                    size_t* count, railio_error* error);
int32_t railio_events_get(const railio_events* events, size_t index, railio_event* event,
                          railio_error* error);

/* Leases. */

typedef struct railio_scope {
  size_t struct_size;
  railio_region* const* regions;
  size_t region_count;
  /* With null, the whole regions. */
  const railio_pages* pages;
  /* With null, a page is as long as its stride. */
  const railio_page_shape* shape;
} railio_scope;

/* For `expect`: the holders state the count. */
#define RAILIO_EXPECT_STATED 0xffffffffu

typedef struct railio_lease_options {
  size_t struct_size;
  const char* token;
  /* With null, the lease covers every region. Otherwise it covers only these, even if none. */
  const railio_scope* const* scopes;
  size_t scope_count;
  const railio_after* after;
  /* The default is 60 s. */
  double ttl;
  uint64_t tag;
  /* The default is 1. */
  uint32_t expect;
  uint32_t access;
  uint64_t shared;
} railio_lease_options;

int32_t railio_lease_create(const railio_engine* engine, const railio_lease_options* options,
                            railio_lease** lease, railio_error* error);
/* The token lasts until the handle is released. */
int32_t railio_lease_token(const railio_lease* lease, const char** token, railio_error* error);
/* Work that is final once nothing under the lease touches memory again. */
int32_t railio_lease_end(const railio_lease* lease, railio_work** work, railio_error* error);
/* Its notifications, why it ended badly, or RAILIO_TIMEOUT while it stands. */
int32_t railio_lease_wait(const railio_lease* lease, double timeout, railio_events** notifications,
                          size_t* count, railio_error* error);
int32_t railio_lease_renew(const railio_lease* lease, double ttl, railio_error* error);
/* The work is the lease's end, whose result is usually RAILIO_REVOKED. */
int32_t railio_lease_revoke(const railio_lease* lease, railio_work** work, railio_error* error);

/* Channels. */

typedef struct railio_channel_options {
  size_t struct_size;
  /* What a new channel asks for, or the most that a listener grants. */
  size_t ring_bytes;
  size_t max_message;
  /* For a listener. */
  size_t backlog;
  /* For a new channel's set-up. */
  double timeout;
} railio_channel_options;

/* Its names last until the handle is released. */
typedef struct railio_channel_info {
  size_t struct_size;
  const char* name;
  const char* peer_name;
  uint64_t peer_id;
  size_t ring_bytes;
  size_t max_message;
} railio_channel_info;

int32_t railio_listen(const railio_engine* engine, const char* name,
                      const railio_channel_options* options, railio_listener** listener,
                      railio_error* error);
int32_t railio_listener_accept(const railio_listener* listener, double timeout,
                               railio_channel** channel, railio_error* error);
int32_t railio_listener_fileno(const railio_listener* listener, int* fd, railio_error* error);
int32_t railio_listener_close(const railio_listener* listener, railio_error* error);
/* The result is a channel. */
int32_t railio_peer_channel(const railio_peer* peer, const char* name,
                            const railio_channel_options* options, railio_work** work,
                            railio_error* error);
int32_t railio_channel_describe(const railio_channel* channel, railio_channel_info* info,
                                railio_error* error);
int32_t railio_channel_send(const railio_channel* channel, railio_bytes data, double timeout,
                            railio_error* error);
int32_t railio_channel_send_batch(const railio_channel* channel, const railio_bytes* messages,
                                  size_t count, double timeout, size_t* sent, railio_error* error);
/* `data` lies in the ring, and keeps its room until `message` is released. At the end of the
 * peer's messages, `message` is null. */
int32_t railio_channel_recv(const railio_channel* channel, double timeout, railio_message** message,
                            railio_bytes* data, railio_error* error);
/* The channel as a stream of bytes. Unless `size` is 0, a read of 0 bytes is the end. */
int32_t railio_channel_write(const railio_channel* channel, railio_bytes data, double timeout,
                             size_t* written, railio_error* error);
int32_t railio_channel_read(const railio_channel* channel, void* buffer, size_t size,
                            double timeout, size_t* got, railio_error* error);
/* The channel's own descriptors, which are readable while receiving, or sending, would not wait. */
int32_t railio_channel_fileno(const railio_channel* channel, int* fd, railio_error* error);
int32_t railio_channel_send_fileno(const railio_channel* channel, int* fd, railio_error* error);
int32_t railio_channel_close_send(const railio_channel* channel, railio_error* error);
int32_t railio_channel_close(const railio_channel* channel, railio_work** work,
                             railio_error* error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
