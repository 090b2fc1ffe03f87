#include <array>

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

std::size_t write_stream(const Channel& channel, nb::handle data, Timeout timeout) {
  const BytesOf all(data, "the data");
  ByteView rest = all.bytes();
  const Status status = wait_interruptibly(timeout, [&](Seconds time) {
    return channel.write(rest, time).and_then([&](std::size_t sent) {
      rest = rest.subspan(sent);
      return timeout_unless(rest.empty(), "no credit");
    });
  });
  const std::size_t sent = all.bytes().size() - rest.size();
  if (sent == 0) unwrap(status);
  return sent;
}

std::size_t read_stream(const Channel& channel, nb::handle into, Timeout timeout) {
  const BytesOf room(into, "the buffer", PyBUF_WRITABLE);
  return unwrap(
      wait_interruptibly(timeout, [&](Seconds time) { return channel.read(room.bytes(), time); }));
}

std::optional<Message> receive(const Channel& channel, Timeout timeout) {
  return unwrap(wait_interruptibly(timeout, [&](Seconds time) { return channel.recv(time); }));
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
