from __future__ import annotations

import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import SupportsIndex, TypeVar, cast

from . import _native
from ._completion import Completion, GracefulClose, wait_if
from ._errors import invalid
from ._how import Bytes
from ._owner import Owner

T = TypeVar("T")


async def retry(engine: Owner, attempt: Callable[[], T], fileno: Callable[[], int]) -> T:
    # Imported late, since asyncio takes longer to import than all of railio.
    from . import _aio

    return await _aio.retry(engine, attempt, fileno)


class Message:
    """A message, in place in the ring. Release it, drop it, or use it in a `with` block.

    The sender gets its room back once it and all earlier ones are released. `data`, a slice of it
    or a tensor over it stays valid after that, and keeps the room for as long as it lives.
    """

    __slots__ = ("__weakref__", "_view")

    def __init__(self, native: _native.Message) -> None:
        self._view: memoryview | None = memoryview(cast(bytes, native))

    @property
    def data(self) -> memoryview:
        """A read-only view, which starts on an 8-byte boundary."""
        return self._unreleased_view()

    def release(self) -> None:
        """Lets go of `data`. A second release is an error."""
        self._unreleased_view()
        # The view itself is not released: PyTorch points into one while it holds only the object.
        self._view = None

    def _unreleased_view(self) -> memoryview:
        if self._view is None:
            raise invalid("the message has been released")
        return self._view

    def _copy_out_of_ring(self) -> Message:
        """Frees the message's space in the ring, and keeps a copy of its data."""
        view = self._view
        if view is not None and not isinstance(view.obj, bytes):
            self._view = memoryview(view.tobytes())
        return self

    def __bytes__(self) -> bytes:
        return self.data.tobytes()

    def __enter__(self) -> Message:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._view is not None:
            self.release()


def _count(value: object, what: str, least: int) -> int:
    if not isinstance(value, SupportsIndex) or not least <= value.__index__() < 1 << 63:
        raise invalid(f"{what} is an integer of {least} or more, not {value!r}")
    return value.__index__()


class Reservation:
    """Room in the ring for the next message, to be filled in place. Other sends wait for it.

    A `with` block commits it at its end, and lets go of it at an exception. Without a commit it
    sends nothing, and its room is freed once neither it nor a view of its data is held. A commit
    that is refused may be tried again.
    """

    __slots__ = ("_room",)

    def __init__(self, room: _native.Room) -> None:
        self._room: _native.Room | None = room

    def _open_room(self) -> _native.Room:
        if self._room is None:
            raise invalid("the reservation has been committed or dropped")
        return self._room

    @property
    def data(self) -> memoryview:
        """A writable view. It, and any array over it, has to be gone before the commit."""
        return memoryview(cast(bytes, self._open_room().share()))

    def commit(self, size: int | None = None) -> None:
        """Sends the first `size` bytes, or all of them."""
        size = len(self.data) if size is None else _count(size, "size", 0)
        self._open_room().commit(size)
        self._room = None

    def __enter__(self) -> Reservation:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None and self._room is not None:
            self.commit()
        self._room = None


class Channel:
    """Ordered, flow-controlled messages to and from one peer. Each arrives once.

    A call that finds no credit or no message within its `timeout` raises `TimeoutError`, and has
    done nothing; 0 never waits. The same holds for an `_async` call that is cancelled. Iterating,
    with `for` or `async for`, gives copies of the messages until the peer closes, which may be
    kept. Dropping it closes it.
    """

    __slots__ = ("__weakref__", "_engine", "_last", "_native")

    def __init__(self, engine: Owner, native: _native.Channel) -> None:
        self._last: Callable[[], Message | None] = lambda: None
        self._engine = engine
        self._native = native

    @property
    def name(self) -> str:
        """That of its listener."""
        return self._native.name()

    @property
    def peer_name(self) -> str:
        """The name of the engine at the other end."""
        return self._native.peer_name()

    @property
    def peer_id(self) -> int:
        """The id of the engine at the other end."""
        return self._native.peer_id()

    @property
    def ring_bytes(self) -> int:
        """Of each direction, as the two sides agreed."""
        return self._native.ring_bytes()

    @property
    def max_message(self) -> int:
        """In bytes, as the two sides agreed."""
        return self._native.max_message()

    @property
    def backend(self) -> str:
        """As of now: "rdma", "shm" or "tcp"."""
        return self._native.backend()

    def send(self, data: Bytes, timeout: float | None = None) -> None:
        """Returns once the message is in the ring. Any contiguous buffer serves."""
        self._native.send(data, timeout)

    def send_batch(self, messages: Iterable[Bytes], timeout: float | None = None) -> int:
        """Gives the count sent: all, unless time ran out or the channel ended after the first."""
        return self._native.send_batch(list(messages), timeout)

    def reserve(self, size: int, timeout: float | None = None) -> Reservation:
        """Waits for room for a message of up to `size` bytes."""
        return Reservation(self._native.reserve(_count(size, "size", 0), timeout))

    def recv_batch(self, most: int, timeout: float | None = None) -> list[Message]:
        """Waits for one message, and gives up to `most` that have come. An empty list is the end.

        Each keeps its room in the ring, so let go of one batch before waiting for the next.
        """
        return list(map(Message, self._native.recv_batch(_count(most, "most", 1), timeout)))

    def recv(self, timeout: float | None = None) -> Message | None:
        """The next message, or None once the peer has stopped sending and all have been taken."""
        # A loop's variable still holds the last message, whose room the next one may need.
        if (last := self._last()) is not None and last._view is not None:
            with contextlib.suppress(TimeoutError):
                return self._take(0)
            last._copy_out_of_ring()
        return self._take(timeout)

    def _take(self, timeout: float | None) -> Message | None:
        if (native := self._native.recv(timeout)) is None:
            return None
        message = Message(native)
        self._last = weakref.ref(message)
        return message

    def write(self, data: Bytes, timeout: float | None = None) -> int:
        """Sends bytes of any length, as a stream.

        Gives the count sent: all, unless time ran out or the channel ended after the first.
        """
        return self._native.write(data, timeout)

    def read(self, size: int = 65536, timeout: float | None = None) -> bytes:
        """Waits for one byte of the stream, and gives up to `size`. Empty is the end."""
        if size < 0:
            raise invalid(f"size is {size}; it must not be negative")
        room = bytearray(min(size, self.ring_bytes))
        return memoryview(room)[: self.readinto(room, timeout)].tobytes()

    def readinto(self, buffer: bytearray | memoryview, timeout: float | None = None) -> int:
        """As `read`, into a buffer of the caller's. Gives the count."""
        return self._native.read(buffer, timeout)

    async def send_async(self, data: Bytes) -> None:
        """`send`, for asyncio."""
        await retry(self._engine, lambda: self.send(data, 0), self.send_fileno)

    async def recv_async(self) -> Message | None:
        """`recv`, for asyncio."""
        return await retry(self._engine, lambda: self.recv(0), self.fileno)

    async def write_async(self, data: Bytes) -> None:
        """Writes all of `data`. If it is cancelled, a part may have been sent."""
        rest = memoryview(data).cast("B")

        def write_some() -> int:
            return self.write(rest, 0)

        while rest:
            rest = rest[await retry(self._engine, write_some, self.send_fileno) :]

    async def read_async(self, size: int = 65536) -> bytes:
        """`read`, for asyncio."""
        return await retry(self._engine, lambda: self.read(size, 0), self.fileno)

    def fileno(self) -> int:
        """Readable while `recv` would not wait. It is -1 once the channel has closed."""
        return self._native.fileno()

    def send_fileno(self) -> int:
        """Readable unless the last send that found no credit would still find none."""
        return self._native.send_fileno()

    def close_send(self) -> None:
        """The peer gets what was sent and then the end, and may go on sending."""
        self._native.close_send()

    def close(self, *, wait: bool = True) -> Completion[None]:
        """Stops both directions, and waits until all that was sent is in the peer's ring.

        It raises if some of that may not be.
        """
        return wait_if(GracefulClose(self._engine, self._native.close()), wait)

    def __iter__(self) -> Iterator[Message]:
        return map(Message._copy_out_of_ring, iter(self.recv, None))

    async def __aiter__(self) -> AsyncIterator[Message]:
        while (message := await self.recv_async()) is not None:
            yield message._copy_out_of_ring()

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        # A propagating exception should not be hidden by, or wait for, the close.
        self.close(wait=kind is None)

    def __repr__(self) -> str:
        return f"<railio.Channel {self.name!r} with {self.peer_name!r}>"


class Listener:
    """Takes the channels that peers open under one name. Dropping it closes it."""

    __slots__ = ("__weakref__", "_engine", "_native")

    def __init__(self, engine: Owner, native: _native.Listener) -> None:
        self._engine = engine
        self._native = native

    @property
    def name(self) -> str:
        """What peers pass to `Peer.channel`."""
        return self._native.name()

    def accept(self, timeout: float | None = None) -> Channel:
        """The oldest channel that waits. Its peer may have sent on it already."""
        return Channel(self._engine, self._native.accept(timeout))

    async def accept_async(self) -> Channel:
        """`accept`, for asyncio."""
        return await retry(self._engine, lambda: self.accept(0), self.fileno)

    def fileno(self) -> int:
        """Readable while `accept` would not wait. It is -1 once the listener has closed."""
        return self._native.fileno()

    def close(self) -> None:
        """Frees the name, and ends the channels that were not accepted. The others go on."""
        self._native.close()

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<railio.Listener {self.name!r}>"
