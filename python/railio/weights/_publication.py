"""One version of some tensors, open to readers.

Readers need no Python at this end. They read the tensors under a shared lease, and use a small
region, the board, to follow a load's progress and to find each other.
"""

from __future__ import annotations

import math
import mmap
import operator
import re
import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from .. import Error, IOEngine, Scope
from ._tensor_set import PREFIX, TensorSet, tensor_set
from ._tensors import invalid

# The board has two 64-bit words, and then a ring with a record for each of the latest relays.
STATUS_OFFSET, COUNT_OFFSET, RECORDS_OFFSET = 0, 8, 16
RECORD_BYTES, MAX_RECORDS = 512, 4096
# The status has the count of the steps that are loaded, above that of the loader's heartbeats.
BEAT_BITS = 32
SCHEME = "railio-weights"


def is_ticket(source: object) -> bool:
    """Whether `load` takes this for a ticket, and not for a path."""
    return isinstance(source, str) and re.match(rf"\s*{SCHEME}\d+:", source) is not None


class Ticket(NamedTuple):
    version: int
    token: str
    endpoint: str

    def __str__(self) -> str:
        return f"{SCHEME}1:{self.version}:{self.token}:{self.endpoint}"

    @classmethod
    def parse(cls, text: str) -> Ticket:
        if not (match := re.fullmatch(rf"{SCHEME}1:(-?\d+):([^:]+):(\S+)", text.strip())):
            raise invalid("a ticket is damaged, or from another release of railio")
        return cls(int(match[1]), match[2], match[3])


class Publication:
    """One version of some tensors, which peers can load until it is closed or dropped.

    The tensors must not change while it is open, and that holds for the result of `load` too.
    Keep it, open or closed, until the next version: that then reuses its registrations and its
    plan. Its tensors stay allocated and registered for as long as it is held.
    """

    def __init__(self, tensors: TensorSet, version: int) -> None:
        engine = tensors.engine
        self._tensors, self._version = tensors, version
        self._is_loading = self._closed = False
        scope = [Scope(tensors.regions)] if tensors.regions else []
        self._lease = engine.lease(ttl=math.inf, scope=scope, access="read", shared=True)
        self._ticket = Ticket(version, self._lease.token, engine.endpoint)
        board = mmap.mmap(-1, RECORDS_OFFSET + MAX_RECORDS * RECORD_BYTES, mmap.MAP_PRIVATE)
        self._words = memoryview(board).cast("Q")
        self._board = engine.register(board, PREFIX + self._lease.token, info=tensors.id.encode())

    @property
    def version(self) -> int:
        """As its first publisher gave it."""
        return self._version

    @property
    def ticket(self) -> str:
        """All that `load` needs. It holds the engine's key, unless a secret is set."""
        return str(self._ticket)

    @property
    def closed(self) -> bool:
        """True after `close`, and once a later `load` has begun to fill the same memory."""
        return self._closed

    def close(self) -> None:
        """From now on nothing reads these tensors, not even a frozen peer, and they may change."""
        # Both begin before either is waited for, so a frozen reader costs one fence_timeout.
        with self._lease, self._board:
            self._board.close(wait=False)
            self._lease.revoke(wait=False)
        self._closed = True

    def __enter__(self) -> Publication:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else "open"
        return f"<railio.weights.Publication of version {self._version}, {state}>"

    def _end_load(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if failure:
                self.close()
            # A signal's exception may have come between a read's start and the keeping of it.
            if failure and not issubclass(failure, Error):
                self._tensors.close()
        finally:
            self._is_loading = False

    def _report(self, steps: int) -> None:
        beats = (self._words[STATUS_OFFSET // 8] + 1) % (1 << BEAT_BITS)
        self._words[STATUS_OFFSET // 8] = steps << BEAT_BITS | beats


_publications: weakref.WeakSet[Publication] = weakref.WeakSet()
_lock = threading.Lock()


def checked_version(version: int) -> int:
    try:
        if abs(number := operator.index(version)) < 1 << 64:
            return number
    except TypeError:
        pass
    raise invalid(f"version is an integer of up to 64 bits, not {version!r}")


def open_publication(tensors: TensorSet, version: int, is_loading: bool) -> Publication:
    """For a load, it first closes whatever still serves that memory as another version."""
    with _lock:
        others = [
            each
            for each in _publications
            if (each._is_loading or not (each.closed or each._lease.done))
            and tensors.overlaps(each._tensors)
        ]
        for other in others:
            if other._is_loading:
                raise invalid("another call is loading these tensors")
            is_again = other.version != version or other._tensors.engine is tensors.engine
            if is_again and not is_loading:
                raise invalid(
                    f"these tensors are still published as version {other.version}, whose readers "
                    "would get a mix of two; close() that publication before changing them"
                )
        publication = Publication(tensors, version)
        publication._is_loading = is_loading
        _publications.add(publication)
    for other in others if is_loading else ():
        other.close()
    return publication


def publish(engine: IOEngine, tensors: Mapping[str, object], version: int = 0) -> Publication:
    """Lets peers load these tensors. They must not change until the publication is closed.

    `tensors` maps names to NumPy arrays, PyTorch tensors, DTensors or `Shard`s. Each rank of a
    sharded model publishes its own part, with the same `version`.
    """
    try:
        version, registered = checked_version(version), tensor_set(engine, tensors)
        registered.synchronize()
        return open_publication(registered, version, is_loading=False)
    except Error as error:
        raise Error(error.code, f"cannot publish weights: {error.message}") from None
