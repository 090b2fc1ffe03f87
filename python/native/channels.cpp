#include <array>
#include <deque>

#include "arrays.h"
#include "bindings.h"
#include "work.h"

namespace railio::python {
namespace {

// A message is only ever released by its drop, and each view of it holds it. So no view can reach
// room that the ring has taken back.
int export_message(PyObject* self, Py_buffer* view, int flags) {
  const ByteView data = nb::inst_ptr<Message>(self)->data();
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(data.data()), std::ssize(data), 1,
                           flags);
}

void send(const Channel& channel, nb::handle data, Timeout timeout) {
  const BytesOf message(data, "a message");
  unwrap(wait_interruptibly(timeout,
                            [&](Seconds time) { return channel.send(message.bytes(), time); }));
}

/// Calls `send_some` on what is left, until all has gone. Gives the count, unless that is none.
template <class T, class SendSome>
std::size_t send_all(std::span<const T> all, Timeout timeout, const SendSome& send_some) {
  std::span<const T> rest = all;
  const Status status = wait_interruptibly(timeout, [&](Seconds time) {
    return send_some(rest, time).and_then([&](std::size_t sent) {
      rest = rest.subspan(sent);
      return timeout_unless(rest.empty(), "no credit");
    });
  });
  const std::size_t sent = all.size() - rest.size();
  if (sent == 0) unwrap(status);
  return sent;
}

std::size_t write_stream(const Channel& channel, nb::handle data, Timeout timeout) {
  const BytesOf all(data, "the data");
  return send_all<std::byte>(all.bytes(), timeout,
                             [&](auto rest, Seconds time) { return channel.write(rest, time); });
}

std::size_t read_stream(const Channel& channel, nb::handle into, Timeout timeout) {
  const BytesOf room(into, "the buffer", PyBUF_WRITABLE);
  return unwrap(
      wait_interruptibly(timeout, [&](Seconds time) { return channel.read(room.bytes(), time); }));
}

std::optional<Message> receive(const Channel& channel, Timeout timeout) {
  return unwrap(wait_interruptibly(timeout, [&](Seconds time) { return channel.recv(time); }));
}

std::size_t send_batch(const Channel& channel, const nb::list& messages, Timeout timeout) {
  std::deque<BytesOf> held;
  std::vector<ByteView> views;
  for (const nb::handle message : messages)
    views.push_back(held.emplace_back(message, "a message").bytes());
  return send_all<ByteView>(
      views, timeout, [&](auto rest, Seconds time) { return channel.send_batch(rest, time); });
}

nb::list receive_batch(const Channel& channel, std::size_t most, Timeout timeout) {
  std::vector<Message> taken;
  unwrap(wait_interruptibly(timeout,
                            [&](Seconds time) { return channel.recv_batch(taken, most, time); }));
  nb::list messages;
  for (Message& message : taken) messages.append(nb::cast(std::move(message)));
  return messages;
}

/// Each view of a reservation holds one of these, and so does the reservation's own handle.
struct Room {
  std::shared_ptr<Reservation> reservation;
};

int export_room(PyObject* self, Py_buffer* view, int flags) {
  const std::span data = nb::inst_ptr<Room>(self)->reservation->data();
  return PyBuffer_FillInfo(view, self, data.data(), std::ssize(data), 0, flags);
}

Room reserve(const Channel& channel, std::size_t size, Timeout timeout) {
  return {std::make_shared<Reservation>(unwrap(
      wait_interruptibly(timeout, [&](Seconds time) { return channel.reserve(size, time); })))};
}

void commit(const Room& room, std::size_t size) {
  // A view that outlived this could change the message, or a later one.
  if (room.reservation.use_count() > 1)
    raise_invalid("a view of the reservation's data is still held; delete it before the commit");
  unwrap(room.reservation->commit(size));
}

Channel accept_channel(const Listener& listener, Timeout timeout) {
  auto channel = wait_interruptibly(timeout, [&](Seconds time) { return listener.accept(time); });
  if (!channel && channel.error().code == ErrorCode::timeout)
    raise({ErrorCode::timeout, "no channel came to '" + listener.name() + "' in time"});
  return unwrap(std::move(channel));
}

}  // namespace

void bind_channels(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_message)}, {0, nullptr}}};
  const nb::class_<Message> message(module, "Message", nb::type_slots(slots.data()));

  static const std::array<PyType_Slot, 2> room_slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_room)}, {0, nullptr}}};
  nb::class_<Room>(module, "Room", nb::type_slots(room_slots.data()))
      .def("share", [](const Room& room) { return room; })
      .def("commit", commit);

  const auto any = nb::arg().none();
  nb::class_<Channel>(module, "Channel")
      .def("name", [](const Channel& channel) { return to_text(channel.name()); })
      .def("peer_name", [](const Channel& channel) { return to_text(channel.peer_name()); })
      .def("peer_id", &Channel::peer_id)
      .def("ring_bytes", &Channel::ring_bytes)
      .def("max_message", &Channel::max_message)
      .def("backend", &Channel::backend)
      .def("send", send, any, any)
      .def("recv", receive, any)
      .def("send_batch", send_batch, any, any)
      .def("recv_batch", receive_batch, any, any)
      .def("reserve", reserve, any, any)
      .def("write", write_stream, any, any)
      .def("read", read_stream, any, any)
      .def("fileno", &Channel::fileno)
      .def("send_fileno", &Channel::send_fileno)
      .def("close_send", &Channel::close_send)
      .def("close", [](const Channel& channel) { return Work{channel.close_async()}; });

  nb::class_<Listener>(module, "Listener")
      .def("name", &Listener::name)
      .def("accept", accept_channel, any)
      .def("fileno", &Listener::fileno)
      .def("close", &Listener::close);
}

}  // namespace railio::python
