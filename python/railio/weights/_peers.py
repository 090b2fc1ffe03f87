"""The reader's side of a publication: its manifest, its progress, and its list of relays."""

from __future__ import annotations

import hashlib
import time
import weakref
from collections.abc import Iterator, Sequence

from .. import Error, ErrorCode, IOEngine, Peer, RemoteRegion, Session, Transfer
from ._manifest import Source, decode
from ._plan import Wait
from ._publication import (
    COUNT_OFFSET,
    MAX_RECORDS,
    RECORD_BYTES,
    RECORDS_OFFSET,
    STATUS_OFFSET,
    Ticket,
)
from ._tensor_set import PREFIX, without_collections

RECORDS_IN_A_READ = 64
# A relay writes its record one round trip after it has taken its place, unless it has died.
RECORD_PATIENCE = 0.5

# By the peer's handle and the name of its tensor set. Plans hold them.
_sources: weakref.WeakValueDictionary[tuple[Peer, str], Source] = weakref.WeakValueDictionary()


def _fetch_source(engine: IOEngine, peer: Peer, name: str, wait: Wait) -> Source:
    found: dict[str, RemoteRegion] = wait(peer.regions(wait=False))
    if name not in found:
        raise Error(ErrorCode.not_found, "its tensors are no longer registered")
    regions: list[RemoteRegion] = []
    while region := found.get(f"{name}/{len(regions)}"):
        regions.append(region)
    data = bytearray(found[name].size)
    with engine.register(data, access="local") as buffer:
        wait(engine.read(buffer, 0, found[name], 0, len(data)))
    with without_collections():
        return Source(f"engine {peer.name!r}", decode(bytes(data), len(regions)), regions)


class Upstream:
    """A publication that this engine reads."""

    def __init__(self, engine: IOEngine, ticket: Ticket, peer: Peer, wait: Wait) -> None:
        self.ticket = ticket
        try:
            self._board: RemoteRegion = wait(peer.region(PREFIX + ticket.token, wait=False))
            name = PREFIX + self._board.info.decode(errors="replace")
            key = peer, name
            self.source = _sources.get(key) or _fetch_source(engine, peer, name, wait)
        except Error as error:
            if error.code not in (ErrorCode.not_found, ErrorCode.closed) or engine.closed:
                raise
            closed = f"engine {peer.name!r} has closed its publication of version {ticket.version}"
            raise Error(ErrorCode.revoked, closed) from None
        _sources[key] = self.source
        self._engine, self._wait = engine, wait
        self._records = bytearray(RECORDS_IN_A_READ * RECORD_BYTES)
        self._opened: Session | None = None

    @property
    def _session(self) -> Session:
        # Not a cached_property, which before Python 3.12 would have all loads share one lock.
        if self._opened is None:
            local = self._engine.register(self._records, access="local")
            session: Session = self._wait(self._engine.session(local, self._board, wait=False))
            self._opened = session
        return self._opened

    def ask_status(self) -> Transfer:
        """Its result is the status word, which a plain read could tear."""
        return self._session.fetch_add(STATUS_OFFSET, 0)

    def join(self, digest: bytes, origins: Sequence[Ticket], own: Ticket) -> Iterator[Ticket]:
        """Lists this load, and gives the earlier ones that want the same bytes, latest first.

        Each reads from the one before it, so they form a chain, and never a circle.
        """
        wanted = hashlib.sha256(digest + repr(origins).encode()).hexdigest()[:32]
        session = self._session
        place: int = self._wait(session.fetch_add(COUNT_OFFSET, 1))
        record = _sealed(f"{place} {wanted} {own}".encode())[:RECORD_BYTES]
        self._records[:RECORD_BYTES] = record.ljust(RECORD_BYTES, b"\0")
        self._wait(session.write(0, _offset_of(place), RECORD_BYTES))
        end, give_up = place, time.monotonic() + RECORD_PATIENCE
        while end > max(0, place - MAX_RECORDS + RECORDS_IN_A_READ):
            # Aligned, so that no read passes the end of the ring.
            begin = (end - 1) // RECORDS_IN_A_READ * RECORDS_IN_A_READ
            texts = self._read_records(begin, end)
            if None in texts and place - end < RECORDS_IN_A_READ and time.monotonic() < give_up:
                time.sleep(0.002)
                continue
            for text in reversed(texts):
                if text and text.startswith(wanted):
                    yield Ticket.parse(text.removeprefix(wanted))
            end = begin

    def _read_records(self, begin: int, end: int) -> list[str | None]:
        """None stands for one that has not been written yet, or has been written over."""
        self._wait(self._session.read(0, _offset_of(begin), (end - begin) * RECORD_BYTES))
        texts: list[str | None] = []
        for number, place in enumerate(range(begin, end)):
            record = bytes(self._records[number * RECORD_BYTES : (number + 1) * RECORD_BYTES])
            stated, _, text = _unsealed(record).partition(" ")
            texts.append(text if stated == str(place) else None)
        return texts


def _offset_of(place: int) -> int:
    return RECORDS_OFFSET + place % MAX_RECORDS * RECORD_BYTES


def _sealed(text: bytes) -> bytes:
    """A record may be read while it is written, so it starts with a checksum."""
    return hashlib.sha256(text).digest()[:8] + text


def _unsealed(record: bytes) -> str:
    text = record[8:].rstrip(b"\0")
    return text.decode(errors="replace") if record.startswith(_sealed(text)) else ""
