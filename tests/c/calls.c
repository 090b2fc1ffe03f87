/* The C interface, from C99: each call at least once, and what it does with wrong arguments. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <railio/railio_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 16, BYTES = PAGE * PAGES, PATIENCE = 60 };

static railio_error error;

static void check(int holds, const char* text, int line) {
  if (holds) return;
  (void)fprintf(stderr, "line %d: %s; the last error was: %s\n", line, text, error.message);
  abort();
}

#define CHECK(condition) check((condition), #condition, __LINE__)
#define OK(call) CHECK((call) == RAILIO_OK)
#define FAILS(expected, text, call) \
  CHECK((call) == (expected) && error.code == (expected) && strstr(error.message, text) != NULL)
#define REFUSED(text, call) FAILS(RAILIO_INVALID_ARGUMENT, text, call)

static railio_work* work;

static int32_t finish(void) {
  const int32_t code = railio_work_wait(work, PATIENCE, &error);
  railio_release(work);
  return code;
}

static int is_readable(int fd, int seconds) {
  struct pollfd watched = {fd, POLLIN, 0};
  return poll(&watched, 1, seconds * 1000) == 1;
}

static railio_bytes text_bytes(const char* text) {
  const railio_bytes bytes = {text, strlen(text)};
  return bytes;
}

static int has_text(railio_bytes bytes, const char* text) {
  return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static railio_engine *owner, *user;
static railio_region *pool, *mine;
static railio_peer* peer;
static railio_remote_region* remote;
static railio_session* session;
static unsigned char *theirs, ours[BYTES];

static void set_up(void) {
  const char* const options[] = {"backends=tcp", "log_level=info", "window_bytes=1MiB"};
  railio_region_options terms = RAILIO_INIT(railio_region_options);
  railio_region_info info = RAILIO_INIT(railio_region_info);
  railio_peer_info who = RAILIO_INIT(railio_peer_info);
  char* text;
  int fd;
  OK(railio_engine_create("owner", options, 3, &owner, &error));
  OK(railio_engine_create("user", options, 3, &user, &error));
  terms.name = "pool";
  terms.info = text_bytes("geometry");
  terms.backends = "tcp";
  OK(railio_allocate(owner, BYTES, &terms, &pool, &error));
  OK(railio_region_describe(pool, &info, &error));
  theirs = info.address;
  CHECK(info.size == BYTES && strcmp(info.name, "pool") == 0 && theirs[9] == 0);
  for (int i = 0; i < BYTES; ++i) ours[i] = (unsigned char)(1 + i / PAGE);
  OK(railio_register(user, ours, BYTES, NULL, &mine, &error));

  OK(railio_engine_endpoint(owner, &text, &error));
  OK(railio_connect(user, text, PATIENCE, 0, &work, &error));
  railio_free(text);
  OK(railio_work_fileno(work, &fd, &error));
  CHECK(is_readable(fd, PATIENCE));
  REFUSED("another kind", railio_work_session(work, 0, &session, &error));
  REFUSED("not a transfer", railio_work_cancel(work, &error));
  OK(railio_work_peer(work, 0, &peer, &error));
  railio_release(work);
  OK(railio_peer_describe(peer, &who, &error));
  CHECK(strcmp(who.name, "owner") == 0 && who.alive == 1 && who.id != 0);

  OK(railio_peer_region(peer, "pool", &work, &error));
  OK(railio_work_remote_region(work, PATIENCE, &remote, &error));
  railio_release(work);
  OK(railio_remote_region_describe(remote, &info, &error));
  CHECK(has_text(info.info, "geometry") && info.access == RAILIO_ACCESS_WRITE && !info.address);
  OK(railio_session_create(user, &mine, &remote, 1, &work, &error));
  OK(railio_work_session(work, PATIENCE, &session, &error));
  railio_release(work);
  OK(railio_session_explain(session, &text, &error));
  CHECK(strstr(text, "tcp") != NULL);
  railio_free(text);
}

static void descriptors(void) {
  railio_bytes descriptor;
  railio_remote_region* again;
  railio_peer* its_peer;
  void* bytes;
  OK(railio_region_descriptor(pool, &bytes, &descriptor.size, &error));
  descriptor.data = bytes;
  OK(railio_attach(user, descriptor, &work, &error));
  railio_free(bytes);
  OK(railio_work_remote_region(work, PATIENCE, &again, &error));
  railio_release(work);
  OK(railio_remote_region_peer(again, &its_peer, &error));
  OK(railio_peer_region(its_peer, "other", &work, &error));
  FAILS(RAILIO_NOT_FOUND, "'other'", finish());
  railio_release(again);
  railio_release(its_peer);
}

static void transfers(void) {
  const uint64_t from[] = {3, 1}, to[] = {7, 4}, rows[] = {2}, apart[] = {64}, first[] = {0, 0};
  const uint64_t near[] = {PAGE, 2 * PAGE}, far[] = {1, 0}, sizes[] = {1, 1};
  const railio_list no_pair = {NULL, 0};
  railio_pages local = RAILIO_INIT(railio_pages), other = RAILIO_INIT(railio_pages);
  railio_page_shape shape = RAILIO_INIT(railio_page_shape);
  uint64_t old;
  OK(railio_batch_write(session, near, far, sizes, first, 2, NULL, &work, &error));
  OK(finish());
  CHECK(theirs[0] == 3 && theirs[1] == 2 && theirs[2] == 0);
  OK(railio_batch_read(session, first, far, sizes, NULL, 1, NULL, &work, &error));
  OK(finish());
  OK(railio_read(session, 1, 0, 1, NULL, &work, &error));
  OK(finish());
  CHECK(ours[0] == 2 && ours[1] == 3 && ours[2] == 1);

  local.indices = (railio_list){from, 2};
  other.indices = (railio_list){to, 2};
  other.stride = PAGE;
  other.offset = 5;
  other.row_strides = (railio_list){apart, 1};
  shape.size = 8;
  shape.rows = (railio_list){rows, 1};
  REFUSED("local has no stride",
          railio_write_pages(session, &local, &other, &shape, NULL, NULL, &work, &error));
  local.stride = PAGE;
  OK(railio_write_pages(session, &local, &other, &shape, &no_pair, NULL, &work, &error));
  OK(finish());
  CHECK(theirs[7 * PAGE + 5] == 0);
  OK(railio_write_pages(session, &local, &other, &shape, NULL, NULL, &work, &error));
  OK(finish());
  CHECK(theirs[7 * PAGE + 5] == 4 && theirs[7 * PAGE + 13] == 0 && theirs[4 * PAGE + 69] == 2);
  local.offset = PAGE;
  OK(railio_read_pages(session, &local, &other, &shape, NULL, NULL, &work, &error));
  OK(finish());
  CHECK(ours[4 * PAGE + 15] == 4 && ours[4 * PAGE + 16] == 5);

  OK(railio_fetch_add(session, 0, 64, 5, NULL, &work, &error));
  OK(finish());
  OK(railio_compare_swap(session, 0, 64, 5, 9, NULL, &work, &error));
  OK(railio_work_old_value(work, PATIENCE, &old, &error));
  OK(railio_work_cancel(work, &error));
  railio_release(work);
  CHECK(old == 5 && theirs[64] == 9);
}

static railio_events* next_event(const railio_engine* engine, railio_event* event) {
  railio_events* events;
  size_t count;
  int fd;
  OK(railio_engine_fileno(engine, &fd, &error));
  CHECK(is_readable(fd, PATIENCE));
  OK(railio_poll(engine, 0, &events, &count, &error));
  CHECK(count == 1);
  REFUSED("past the last", railio_events_get(events, 1, event, &error));
  OK(railio_events_get(events, 0, event, &error));
  return events;
}

static void events(void) {
  const railio_bytes hello = text_bytes("hello");
  const railio_error failure = {RAILIO_CANCELLED, "given up"};
  railio_how how = RAILIO_INIT(railio_how);
  railio_event event = RAILIO_INIT(railio_event);
  railio_events* taken;
  how.notify = &hello;
  how.tag = 77;
  how.priority = RAILIO_PRIORITY_HIGH;
  how.deadline = RAILIO_FOREVER;
  OK(railio_write(session, 0, 0, 8, &how, NULL, &error));
  taken = next_event(user, &event);
  CHECK(event.kind == RAILIO_EVENT_FINISHED && event.tag == 77 && event.code == RAILIO_OK);
  railio_release(taken);
  taken = next_event(owner, &event);
  CHECK(has_text(event.payload, "hello") && strcmp(event.peer_name, "user") == 0);
  railio_release(taken);
  OK(railio_peer_notify(peer, hello, NULL, 0, &failure, NULL, &error));
  taken = next_event(owner, &event);
  CHECK(event.code == RAILIO_CANCELLED && strstr(event.message, "given up") != NULL);
  railio_release(taken);
}

static void leases(void) {
  const uint64_t allowed[] = {9};
  const railio_bytes done = text_bytes("done");
  railio_pages pages = RAILIO_INIT(railio_pages);
  railio_scope scope = RAILIO_INIT(railio_scope);
  const railio_scope* const scopes[] = {&scope};
  railio_lease_options options = RAILIO_INIT(railio_lease_options);
  pages.indices = (railio_list){allowed, 1};
  pages.stride = PAGE;
  scope.regions = &pool;
  scope.region_count = options.scope_count = 1;
  scope.pages = &pages;
  options.scopes = scopes;
  options.ttl = RAILIO_FOREVER;
  enum { SOUND, OUTSIDE, BAD_ARGUMENT, LATER_FIELD, TAKEN_BACK };
  for (int ending = SOUND; ending <= TAKEN_BACK; ++ending) {
    railio_how how = RAILIO_INIT(railio_how);
    railio_lease* lease;
    railio_events* notes;
    railio_work* end;
    size_t count;
    int fd;
    OK(railio_lease_create(owner, &options, &lease, &error));
    OK(railio_lease_token(lease, &how.lease, &error));
    OK(railio_lease_renew(lease, 600, &error));
    OK(railio_peer_renew(peer, &how.lease, 1, 600, &work, &error));
    OK(finish());
    OK(railio_lease_end(lease, &end, &error));
    OK(railio_work_fileno(end, &fd, &error));
    CHECK(!is_readable(fd, 0) &&
          railio_lease_wait(lease, 0, &notes, &count, NULL) == RAILIO_TIMEOUT);
    how.notify = &done;
    if (ending == TAKEN_BACK) OK(railio_lease_revoke(lease, NULL, &error));
    if (ending == BAD_ARGUMENT) {
      REFUSED("shape is null",
              railio_write_pages(session, &pages, &pages, NULL, NULL, &how, &work, &error));
    } else if (ending == LATER_FIELD) {
      railio_how newer[2] = {how, how};
      newer[0].struct_size = sizeof newer;
      FAILS(RAILIO_UNSUPPORTED, "lacks", railio_write(session, 0, 0, 1, newer, &work, &error));
    } else {
      OK(railio_write(session, PAGE, ending == OUTSIDE ? 10 * PAGE : 9 * PAGE, 1, &how, &work,
                      &error));
      CHECK((finish() == RAILIO_OK) == (ending == SOUND));
    }
    CHECK(is_readable(fd, PATIENCE));
    CHECK((railio_lease_wait(lease, 0, &notes, &count, &error) == RAILIO_OK) == (ending == SOUND));
    CHECK(count == (ending == SOUND) && theirs[9 * PAGE] == 2 && theirs[10 * PAGE] == 0);
    railio_release(notes);
    railio_release(end);
    railio_release(lease);
  }
}

static void files(void) {
  char path[] = "/var/tmp/railio-XXXXXX";
  const int fd = mkstemp(path);
  railio_region_options options = RAILIO_INIT(railio_region_options);
  railio_how how = RAILIO_INIT(railio_how);
  railio_region* file;
  railio_session* spill;
  unsigned char byte = 0;
  options.access = RAILIO_ACCESS_WRITE;
  options.io = RAILIO_IO_BUFFERED;
  OK(railio_register_file(user, path, PAGE, &options, &file, &error));
  unlink(path);
  OK(railio_session_create_own(user, &mine, &file, 1, &work, &error));
  OK(railio_work_session(work, PATIENCE, &spill, &error));
  railio_release(work);
  how.durable = 1;
  OK(railio_write(spill, 8 * PAGE, 0, PAGE, &how, &work, &error));
  OK(finish());
  CHECK(read(fd, &byte, 1) == 1 && byte == 9);
  close(fd);
  railio_release(spill);
  railio_release(file);
}

static void channels(void) {
  const railio_bytes batch[] = {{"two", 3}, {NULL, 0}};
  railio_channel_options options = RAILIO_INIT(railio_channel_options);
  railio_channel_info info = RAILIO_INIT(railio_channel_info);
  railio_listener* listener;
  railio_channel *near, *far;
  railio_message* message;
  railio_bytes data;
  char buffer[8];
  size_t count;
  int fd;
  options.ring_bytes = 8192;
  OK(railio_listen(owner, "tokens", &options, &listener, &error));
  OK(railio_peer_channel(peer, "tokens", NULL, &work, &error));
  OK(railio_work_channel(work, PATIENCE, &near, &error));
  railio_release(work);
  OK(railio_listener_fileno(listener, &fd, &error));
  CHECK(is_readable(fd, PATIENCE));
  OK(railio_listener_accept(listener, 0, &far, &error));
  OK(railio_listener_close(listener, &error));
  FAILS(RAILIO_CLOSED, "", railio_listener_fileno(listener, &fd, &error));
  OK(railio_channel_describe(far, &info, &error));
  CHECK(info.ring_bytes == 8192 && strcmp(info.peer_name, "user") == 0);

  REFUSED("RAILIO_FOREVER", railio_channel_recv(far, -1, &message, &data, &error));
  FAILS(RAILIO_TIMEOUT, "", railio_channel_recv(far, 0, &message, &data, &error));
  OK(railio_channel_send_fileno(near, &fd, &error));
  CHECK(is_readable(fd, PATIENCE));
  OK(railio_channel_send(near, text_bytes("one"), PATIENCE, &error));
  OK(railio_channel_send_batch(near, batch, 2, PATIENCE, &count, &error));
  OK(railio_channel_close_send(near, &error));
  OK(railio_channel_fileno(far, &fd, &error));
  CHECK(count == 2 && is_readable(fd, PATIENCE));
  for (int i = 0; i < 4; ++i) {
    const char* const expected[] = {"one", "two", ""};
    OK(railio_channel_recv(far, PATIENCE, &message, &data, &error));
    CHECK(i < 3 ? message != NULL && has_text(data, expected[i]) : message == NULL);
    railio_release(message);
  }
  OK(railio_channel_write(far, text_bytes("x"), PATIENCE, &count, &error));
  OK(railio_channel_read(near, buffer, sizeof buffer, PATIENCE, &count, &error));
  CHECK(count == 1 && buffer[0] == 'x');
  OK(railio_channel_close(near, &work, &error));
  OK(finish());
  railio_release(near);
  railio_release(far);
  railio_release(listener);
}

static void wrong_arguments(void) {
  const char* const options[] = {"workers", "wrkers=1", NULL};
  const railio_bytes none = {NULL, 3};
  const railio_after after = {NULL, 9, 0, 0};
  const uint64_t zero = 0;
  struct {
    railio_how how;
    uint64_t later;
  } newer = {RAILIO_INIT(railio_how), 0};
  railio_how how = {0};
  railio_engine* engine = owner;
  REFUSED("name=value", railio_engine_create("e", options, 1, &engine, &error));
  CHECK(engine == NULL);
  REFUSED("wrkers", railio_engine_create("e", options + 1, 1, &engine, &error));
  REFUSED("an option is null", railio_engine_create("e", options + 2, 1, &engine, &error));
  REFUSED("name is null", railio_engine_create(NULL, NULL, 0, &engine, &error));
  REFUSED("engine is null", railio_engine_create("e", NULL, 0, NULL, &error));
  REFUSED("session is null", railio_write(NULL, 0, 0, 1, NULL, &work, &error));
  REFUSED("another kind", railio_write((railio_session*)peer, 0, 0, 1, NULL, &work, &error));
  REFUSED("out of range", railio_write(session, 0, BYTES, 1, NULL, &work, &error));
  CHECK(work == NULL && railio_work_wait(NULL, 0, NULL) == RAILIO_INVALID_ARGUMENT);
  REFUSED("sizes is null",
          railio_batch_read(session, &zero, &zero, NULL, NULL, 1, NULL, NULL, &error));
  REFUSED("no array",
          railio_batch_read(session, &zero, &zero, &zero, NULL, SIZE_MAX, NULL, NULL, &error));
  REFUSED("payload is null", railio_peer_notify(peer, none, NULL, 0, NULL, &work, &error));
  REFUSED("RAILIO_INIT", railio_write(session, 0, 0, 1, &how, &work, &error));
  how.struct_size = sizeof how;
  how.after = &after;
  REFUSED("RAILIO_AFTER_", railio_write(session, 0, 0, 1, &how, &work, &error));
  how.priority = 3;
  REFUSED("RAILIO_PRIORITY_", railio_write(session, 0, 0, 1, &how, &work, &error));

  newer.how.struct_size = sizeof newer;
  OK(railio_write(session, 0, 0, 1, &newer.how, &work, &error));
  OK(finish());
  newer.later = 1;
  FAILS(RAILIO_UNSUPPORTED, railio_version(),
        railio_write(session, 0, 0, 1, &newer.how, &work, &error));
  CHECK(strcmp(railio_code_name(RAILIO_PEER_LOST), "peer_lost") == 0);
  CHECK(strcmp(railio_code_name(-1), "unknown") == 0);
}

static void tear_down(void) {
  railio_event event = RAILIO_INIT(railio_event);
  railio_events* taken;
  char* text;
  size_t count;
  int32_t worked;
  OK(railio_engine_metrics(user, &text, &error));
  CHECK(strstr(text, "railio_transfers_succeeded") != NULL);
  railio_free(text);
  OK(railio_engine_step(user, &worked, &error));
  OK(railio_region_close(mine, &work, &error));
  OK(finish());
  OK(railio_engine_drain(owner, &work, &error));
  OK(finish());
  railio_release(owner);
  taken = next_event(user, &event);
  CHECK(event.kind == RAILIO_EVENT_PEER_LOST && strcmp(event.peer_name, "owner") == 0);
  railio_release(taken);
  OK(railio_peer_close(peer, &work, &error));
  OK(finish());
  OK(railio_engine_close(user, &error));
  FAILS(RAILIO_CLOSED, "", railio_poll(user, RAILIO_FOREVER, &taken, &count, &error));
  railio_release(user);
  /* Handles outlive their engine, and so does allocated memory. */
  FAILS(RAILIO_CLOSED, "", railio_write(session, 0, 0, 1, NULL, &work, &error));
  CHECK(theirs[64] == 9);
  railio_release(session);
  railio_release(remote);
  railio_release(peer);
  railio_release(mine);
  railio_release(pool);
}

static void count_line(void* lines, int32_t level, const char* line) {
  *(int*)lines += level >= RAILIO_LOG_INFO && line[0] != '\0';
}

int main(void) {
  int lines = 0;
  OK(railio_set_log_sink(count_line, &lines, &error));
  set_up();
  descriptors();
  transfers();
  events();
  leases();
  files();
  channels();
  wrong_arguments();
  tear_down();
  OK(railio_set_log_sink(NULL, NULL, &error));
  CHECK(lines > 0);
  return 0;
}
