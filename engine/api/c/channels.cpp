// Listeners and channels.
#include "engine/api/c/calls.h"

using namespace railio;
using namespace railio::c;

namespace {

auto counting(size_t* count, const char* name) {
  return [&out = result(count, name)](size_t value) { out = value; };
}

}  // namespace

int32_t railio_listen(const railio_engine* engine, const char* name,
                      const railio_channel_options* options, railio_listener** listener,
                      railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(listener, "listener");
    const railio_channel_options own = read_struct(options, "options");
    if (own.timeout != 0) refuse("timeout", "is only for a new channel");
    ListenerOptions terms;
    terms.ring_bytes = unless_zero(own.ring_bytes).value_or(terms.ring_bytes);
    terms.max_message = unless_zero(own.max_message).value_or(terms.max_message);
    terms.backlog = unless_zero(own.backlog).value_or(terms.backlog);
    return open(engine, "engine").listen(text_of(name, "name"), terms).map(box);
  });
}

int32_t railio_listener_accept(const railio_listener* listener, double timeout,
                               railio_channel** channel, railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(channel, "channel");
    return open(listener, "listener").accept(wait_of(timeout)).map(box);
  });
}

int32_t railio_listener_fileno(const railio_listener* listener, int* fd, railio_error* error) {
  return give_fd(fd, error, [=] { return open(listener, "listener").fileno(); });
}

int32_t railio_listener_close(const railio_listener* listener, railio_error* error) {
  return call(error, [=] { open(listener, "listener").close(); });
}

int32_t railio_peer_channel(const railio_peer* peer, const char* name,
                            const railio_channel_options* options, railio_work** work,
                            railio_error* error) {
  return start_work(work, error, [=] {
    const railio_channel_options own = read_struct(options, "options");
    if (own.backlog != 0) refuse("backlog", "is only for a listener");
    const ChannelOptions terms{unless_zero(own.ring_bytes), unless_zero(own.max_message),
                               unless_zero(Seconds(own.timeout))};
    return open(peer, "peer").channel_async(text_of(name, "name"), terms);
  });
}

int32_t railio_channel_describe(const railio_channel* channel, railio_channel_info* info,
                                railio_error* error) {
  return call(error, [=] {
    const Channel& own = open(channel, "channel");
    write_struct(info,
                 {0, own.name().c_str(), own.peer_name().c_str(), own.peer_id(), own.ring_bytes(),
                  own.max_message()},
                 "info");
  });
}

int32_t railio_channel_send(const railio_channel* channel, railio_bytes data, double timeout,
                            railio_error* error) {
  return call(error, [=] {
    return open(channel, "channel").send(bytes_of(data, "data"), wait_of(timeout));
  });
}

int32_t railio_channel_send_batch(const railio_channel* channel, const railio_bytes* messages,
                                  size_t count, double timeout, size_t* sent, railio_error* error) {
  return call(error, [=] {
    const auto give = counting(sent, "sent");
    std::vector<ByteView> views;
    for (const railio_bytes message : array(messages, count, "messages"))
      views.push_back(bytes_of(message, "a message"));
    return open(channel, "channel").send_batch(views, wait_of(timeout)).map(give);
  });
}

int32_t railio_channel_recv(const railio_channel* channel, double timeout, railio_message** message,
                            railio_bytes* data, railio_error* error) {
  return call(error, [=] {
    const auto box = boxing(message, "message");
    railio_bytes& out = result(data, "data");
    return open(channel, "channel").recv(wait_of(timeout)).map([&](std::optional<Message> taken) {
      if (!taken) return;
      const ByteView bytes = taken->data();
      box(std::move(*taken));
      out = {bytes.data(), bytes.size()};
    });
  });
}

int32_t railio_channel_write(const railio_channel* channel, railio_bytes data, double timeout,
                             size_t* written, railio_error* error) {
  return call(error, [=] {
    const auto give = counting(written, "written");
    return open(channel, "channel").write(bytes_of(data, "data"), wait_of(timeout)).map(give);
  });
}

int32_t railio_channel_read(const railio_channel* channel, void* buffer, size_t size,
                            double timeout, size_t* got, railio_error* error) {
  return call(error, [=] {
    const auto give = counting(got, "got");
    const std::span room = array(static_cast<std::byte*>(buffer), size, "buffer");
    return open(channel, "channel").read(room, wait_of(timeout)).map(give);
  });
}

int32_t railio_channel_fileno(const railio_channel* channel, int* fd, railio_error* error) {
  return give_fd(fd, error, [=] { return open(channel, "channel").fileno(); });
}

int32_t railio_channel_send_fileno(const railio_channel* channel, int* fd, railio_error* error) {
  return give_fd(fd, error, [=] { return open(channel, "channel").send_fileno(); });
}

int32_t railio_channel_close_send(const railio_channel* channel, railio_error* error) {
  return call(error, [=] { open(channel, "channel").close_send(); });
}

int32_t railio_channel_close(const railio_channel* channel, railio_work** work,
                             railio_error* error) {
  return start_work(work, error, [=] { return open(channel, "channel").close_async(); });
}
