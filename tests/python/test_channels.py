import asyncio
import select
import threading

import numpy as np
import pytest
from support import eventually, fails


def fill(sender):
    """Sends until there is no credit, and gives the count."""
    count = 0
    with pytest.raises(TimeoutError):
        while True:
            sender.send(b"\xff" * 500, 0.2)
            count += 1
    return count


def test_messages_arrive_in_order_until_the_close(ends):
    sender, receiver = ends
    sent = [bytes([i % 256]) * (i % 700) for i in range(2000)]

    def send_all():
        with sender:
            for message in sent:
                sender.send(message)

    thread = threading.Thread(target=send_all)
    thread.start()
    assert [bytes(message) for message in receiver] == sent
    thread.join()
    assert (receiver.name, receiver.peer_name, receiver.max_message) == ("stream", "writer", 2048)


def test_a_stream_of_bytes(ends):
    sender, receiver = ends
    sent = np.random.default_rng(0).bytes(300_000)
    thread = threading.Thread(target=lambda: (sender.write(sent), sender.close_send()))
    thread.start()
    assert b"".join(iter(receiver.read, b"")) == sent
    thread.join()
    assert 0 < receiver.write(sent, 0.1) < len(sent)


def test_timeouts_and_bad_messages(ends):
    sender, receiver = ends
    with pytest.raises(TimeoutError):
        receiver.recv(0)
    for message in ("text", bytes(4096), np.zeros((4, 4))[:, 0]):
        with fails("invalid_argument"):
            sender.send(message)
    with fails("invalid_argument", "negative"):
        receiver.recv(-1)
    sender.send(b"")
    assert select.select([receiver], [], [], 20)[0] == [receiver]


def test_a_released_message_has_no_view(ends):
    sender, receiver = ends
    sender.send(b"hello")
    with receiver.recv(20) as message:
        view = message.data
        assert view.readonly and view == b"hello"
    with fails("invalid_argument", "released"):
        bytes(message)
    with fails("invalid_argument", "released"):
        message.release()


@pytest.mark.parametrize(
    "derive", [lambda view: view, lambda view: view[:], lambda view: np.frombuffer(view, "u1")]
)
def test_a_derived_view_keeps_its_room(link, ends, derive):
    sender, receiver = ends
    sender.send(b"hello")
    with receiver.recv(20) as message:
        kept = derive(message.data)
    for _ in range(fill(sender)):
        receiver.recv(20).release()
    assert fill(sender) == 0
    assert bytes(kept) == b"hello"

    del kept
    sender.send(b"again", 20)
    last = derive(receiver.recv(20).data)
    link.owner.close()
    assert bytes(last) == b"again"


def by_iterating(channel):
    return [bytes(message) for message in list(channel)]


def by_iterating_async(channel):
    async def main():
        return [bytes(message) async for message in channel]

    return asyncio.run(asyncio.wait_for(main(), 20))


def by_receiving(channel):
    kept = []
    while (message := channel.recv(20)) is not None:
        kept.append(bytes(message))
    return kept


@pytest.mark.parametrize("receive", [by_iterating, by_iterating_async, by_receiving])
def test_a_loop_does_not_hold_the_room_that_its_next_message_needs(ends, receive):
    messages = [bytes([i]) * size for i, size in enumerate([1200, 1600, 1600] * 3)]

    def send():
        with ends[0]:
            for message in messages:
                ends[0].send(message, 20)

    sender = threading.Thread(target=send)
    sender.start()
    assert receive(ends[1]) == messages
    sender.join()


def test_a_lost_peer_ends_the_channel(link, ends):
    link.peer.close()
    eventually(lambda: not link.session.alive)
    with fails("closed"):
        ends[0].send(b"late")


def test_batches_go_as_far_as_the_ring_has_room(ends):
    near, far = ends
    messages = [bytes([number]) * 1000 for number in range(9)]
    sent = near.send_batch(iter(messages), timeout=0)
    assert 0 < sent < 9
    received = []
    while len(received) < sent:
        received += map(bytes, far.recv_batch(2, timeout=20))
    assert received == messages[:sent]
    near.close_send()
    assert far.recv_batch(5, timeout=20) == []
    with fails("invalid_argument", "most"):
        far.recv_batch(0)
    with fails("invalid_argument", "a message"):
        far.send_batch([b"", "text"])


def test_a_reservation_is_filled_in_place_and_no_view_outlives_it(ends):
    near, far = ends
    with near.reserve(8) as room:
        np.frombuffer(room.data, np.uint8)[:] = 7
    with pytest.raises(ZeroDivisionError), near.reserve(8):
        raise ZeroDivisionError
    room = near.reserve(8)
    view = room.data
    view[:2] = b"ab"
    with fails("invalid_argument", "still held"):
        room.commit(2)
    del view
    room.commit(2)
    with fails("invalid_argument", "committed"):
        room.commit()
    assert [bytes(far.recv(20)) for _ in range(2)] == [bytes([7] * 8), b"ab"]
