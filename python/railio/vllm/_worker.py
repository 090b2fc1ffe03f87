"""The connector in one rank: it leases its blocks to decoders, and reads prefill servers'."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import (
    Error,
    ErrorCode,
    IOEngine,
    Lease,
    Pages,
    Peer,
    Pending,
    Region,
    Scope,
    Session,
    Transfer,
    wait_all,
    wait_all_async,
)
from .._how import How
from .._region import Access
from ._layout import Layout, Read, Side, mismatch_error, partners, plan
from ._ticket import Blocks, Ticket

# vLLM gives handlers to the loggers under its own name.
logger = logging.getLogger("vllm.railio")


class Load(NamedTuple):
    """`blocks` take the last of the ticket's, group by group. An error fails the load at once."""

    request: str
    source: Ticket | Error
    blocks: Blocks


class BlockLease(NamedTuple):
    """The token of a lease, and the blocks that may be read under it."""

    token: str
    blocks: Blocks


@dataclass
class Commands:
    """What the scheduler asks of every worker in one step, in the order of these fields."""

    # For prefill, by request: leases to open, leases whose ttl starts, and leases to revoke.
    opened: dict[str, BlockLease] = field(default_factory=dict)
    handed_over: dict[str, float] = field(default_factory=dict)
    revoked: list[str] = field(default_factory=list)
    # For decode: leases to keep alive, to read under, and to release unread.
    queued: list[Ticket] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    released: list[Ticket] = field(default_factory=list)


class Outcome(NamedTuple):
    """Requests whose blocks nothing touches any more. Those that `failed` are among `loaded`."""

    returned: set[str]
    loaded: set[str]
    failed: set[str]


class _Reader:
    """All of a read that stays the same from one request to the next."""

    def __init__(self, session: Session, read: Read) -> None:
        local, remote = zip(*read.pairs, strict=True)
        self.block_bytes = len(read.pairs) * math.prod(read.rows) * read.size
        self.session, self._read = session, read
        self._local = _geometry(local, read.local_row_stride)
        self._remote = _geometry(remote, read.remote_row_stride)

    def blocks(self, local: Blocks, remote: Blocks) -> tuple[list[int], list[int]]:
        """Those of this read's group, aligned at the end."""
        wanted, lent = local[self._read.local_group], remote[self._read.remote_group]
        if len(wanted) > len(lent):
            raise mismatch_error(
                [f"the blocks that they keep: {len(wanted)} here, {len(lent)} there"]
            )
        return wanted, lent[len(lent) - len(wanted) :]

    def start(self, local: list[int], remote: list[int], how: How) -> Transfer:
        sides = Pages(local, *self._local), Pages(remote, *self._remote)
        return self.session.read_pages(*sides, self._read.size, self._read.rows, **how)


class _Source(NamedTuple):
    peer: Peer
    readers: list[_Reader]


class _GpuWork:
    """The GPU event before a step's loads. They share one wait, since each takes a stream."""

    def __init__(self, event: object) -> None:
        self._event = event
        self._lock = asyncio.Lock()

    async def wait(self, session: Session, deadline: float) -> None:
        async with self._lock:
            if self._event is not None:
                await session.read(0, 0, 0, after=self._event, deadline=deadline)
                self._event = None


class Worker:
    """A step's calls never wait. Whatever waits on a peer is a task, on a thread of its own."""

    def __init__(
        self,
        engine: IOEngine,
        buffers: Mapping[str, object],
        layout: Layout,
        is_producer: bool,
        load_timeout: float,
    ) -> None:
        self.engine = engine
        self.counts: Counter[str] = Counter()
        self._layout = layout
        self._load_timeout = load_timeout
        self._buffers = buffers
        self._access: Access = "read" if is_producer else "local"
        self._regions: dict[str, Region] = {}
        self.register()
        # A lease covers whole blocks, which is what a rank with the same layout would read.
        self._shapes = []
        for read in plan(layout, [layout])[0]:
            sides = tuple(side for side, _ in read.pairs)
            self._shapes.append((read, sides, _geometry(sides, read.local_row_stride)))
        self._open: dict[str, Lease] = {}
        self._handed_over: dict[str, Lease] = {}
        self._ended_loads: deque[tuple[str, int | None]] = deque()

        # Only the event loop's thread uses these.
        self._stopping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._renewals: dict[str, asyncio.Task[None]] = {}
        self._sources: dict[tuple[str, ...], list[_Source]] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="railio-vllm", daemon=True)
        self._thread.start()

    def register(self) -> None:
        """Does nothing if the cache is registered."""
        info = self._layout.encode()
        self._regions = self._regions or {
            name: self.engine.register(buffer, name, self._access, True, b"" if i else info)
            for i, (name, buffer) in enumerate(self._buffers.items())
        }

    def unregister(self) -> None:
        """On return, nothing touches the cache, and no ticket from before can be read."""
        for lease in *self._open.values(), *self._handed_over.values():
            lease.revoke(wait=False)
        regions, self._regions = self._regions, {}
        wait_all([region.close(wait=False) for region in regions.values()])

    def execute(self, commands: Commands, after: object = None) -> None:
        """Loads wait for the GPU event `after`."""
        for request, (token, blocks) in commands.opened.items():
            if earlier := self._open.get(request):
                earlier.revoke(wait=False)
            # Nobody knows the token until the prefill has ended, however long that takes.
            self._open[request] = self.engine.lease(
                token, expect=None, ttl=math.inf, scope=self._scope(blocks), access="read"
            )
        for request, ttl in commands.handed_over.items():
            self._handed_over[request] = lease = self._open.pop(request)
            with contextlib.suppress(Error):  # A quick decoder has ended it already.
                lease.renew(ttl)
        for request in commands.revoked:
            self._open.pop(request).revoke(wait=False)
        if commands.queued or commands.loads or commands.released:
            self._loop.call_soon_threadsafe(self._start, commands, after)

    def _scope(self, blocks: Blocks) -> list[Scope]:
        return [
            Scope(
                [self._regions[side.region] for side in sides],
                Pages(blocks[read.local_group], *geometry),
                read.size,
                read.rows,
            )
            for read, sides, geometry in self._shapes
        ]

    def outcome(self) -> Outcome:
        """What has ended since the last call."""
        ended = Outcome(
            {name for name, lease in self._handed_over.items() if lease.done}, set(), set()
        )
        for request in ended.returned:
            if error := self._handed_over.pop(request).error:
                logger.warning("The blocks of request %s are freed unread: %s", request, error)
            self.counts["failed_leases" if error else "returned_leases"] += 1
        while self._ended_loads:
            request, size = self._ended_loads.popleft()
            ended.loaded.add(request)
            if size is None:
                ended.failed.add(request)
            self.counts.update(failed_loads=size is None, loads=size is not None)
            self.counts["loaded_bytes"] += size or 0
        return ended

    def close(self) -> None:
        self.engine.close()
        self._thread.join()

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._forget_lost_peers())

    async def _forget_lost_peers(self) -> None:
        while await self.engine.poll_async():
            self._sources = {key: each for key, each in self._sources.items() if _alive(each)}
        self._stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _start(self, commands: Commands, after: object) -> None:
        # A stopping loop would never run new tasks.
        if self._stopping:
            return
        for ticket in commands.queued:
            self._renewals[ticket.lease] = self._spawn(self._renew(ticket))
        earlier_work = _GpuWork(after)
        for load in commands.loads:
            self._spawn(self._load(load, earlier_work))
        for ticket in commands.released:
            self._spawn(self._release_lease(ticket))

    def _partners(self, ticket: Ticket) -> dict[str, int]:
        """The partners' endpoints, each with the number of this server's ranks that notify it."""
        ranks, others = self._layout.ranks, len(ticket.endpoints) // ticket.stages
        return {
            ticket.endpoints[stage * others + other]: len(partners(other, others, ranks))
            for stage in range(ticket.stages)
            for other in partners(self._layout.rank, ranks, others)
        }

    def _connect_to_partners(self, ticket: Ticket) -> list[Pending[Peer]]:
        """Starts all connections at once, in the order of `_partners`."""
        return [self.engine.connect(endpoint, wait=False) for endpoint in self._partners(ticket)]

    async def _renew(self, ticket: Ticket) -> None:
        """A request may queue for longer than its lease. This also connects ahead of its load."""
        ttl = ticket.lease_ms / 1000
        while True:
            # The load reports whatever is wrong.
            with contextlib.suppress(Error):
                for connection in self._connect_to_partners(ticket):
                    (await connection).renew(ticket.lease, ttl)
            await asyncio.sleep(ttl / 3)

    def _stop_renewing(self, ticket: Ticket) -> None:
        if renewal := self._renewals.pop(ticket.lease, None):
            renewal.cancel()

    async def _release_lease(self, ticket: Ticket, error: Exception | None = None) -> None:
        self._stop_renewing(ticket)
        counts = self._partners(ticket).values()
        for connection, expect in zip(self._connect_to_partners(ticket), counts, strict=True):
            # A peer that cannot be told frees its blocks when the lease expires.
            with contextlib.suppress(Error):
                (await connection).notify(lease=ticket.lease, error=error, expect=expect)

    async def _load(self, load: Load, earlier_work: _GpuWork) -> None:
        try:
            if isinstance(load.source, Error):
                raise load.source
            size = await self._read(load.source, load, earlier_work)
        except Exception as error:
            logger.error("The KV cache of request %s was not loaded: %s", load.request, error)
            self._ended_loads.append((load.request, None))
            if isinstance(load.source, Ticket):
                await self._release_lease(load.source, error)
        else:
            self._stop_renewing(load.source)
            self._ended_loads.append((load.request, size))

    async def _read(self, ticket: Ticket, load: Load, earlier_work: _GpuWork) -> int:
        """Returns the number of bytes read, and only once every transfer is final."""
        sources = await self._sources_for(ticket)
        transfers: list[Transfer] = []
        how: How = {"lease": ticket.lease, "deadline": self._load_timeout}
        size = 0
        try:
            for (peer, readers), expect in zip(
                sources, self._partners(ticket).values(), strict=True
            ):
                for reader in readers:
                    await earlier_work.wait(reader.session, self._load_timeout)
                    local, remote = reader.blocks(load.blocks, ticket.blocks)
                    transfers.append(reader.start(local, remote, how))
                    size += len(local) * reader.block_bytes
                # The notification follows the reads. It is not awaited: they succeed without it.
                peer.notify(lease=ticket.lease, expect=expect)
        finally:
            await wait_all_async(transfers)
        return size

    async def _sources_for(self, ticket: Ticket) -> list[_Source]:
        # Endpoints name an incarnation, so a restarted server is a new entry.
        if (known := self._sources.get(ticket.endpoints)) and _alive(known):
            return known
        peers = [await connection for connection in self._connect_to_partners(ticket)]
        regions = [await peer.regions(wait=False) for peer in peers]
        infos = [max((each.info for each in found.values()), default=b"") for found in regions]
        if not all(infos):
            raise Error(ErrorCode.not_found, "the prefill server offers no cache")
        layouts = [Layout.decode(info) for info in infos]
        sources = [_Source(peer, []) for peer in peers]
        for source, found, reads in zip(sources, regions, plan(self._layout, layouts), strict=True):
            for read in reads:
                session = await self.engine.session(
                    [self._regions[local.region] for local, _ in read.pairs],
                    [found[remote.region] for _, remote in read.pairs],
                    wait=False,
                )
                logger.info("Reading from %s: %s", source.peer.name, session.explain())
                source.readers.append(_Reader(session, read))
        self._sources[ticket.endpoints] = sources
        return sources


def _alive(sources: list[_Source]) -> bool:
    """A session ends when either side unregisters its cache."""
    readers = (reader for source in sources for reader in source.readers)
    return all(source.peer.alive for source in sources) and all(r.session.alive for r in readers)


def _geometry(
    sides: tuple[Side, ...], row_stride: tuple[int, ...]
) -> tuple[list[int], list[int], tuple[int, ...]]:
    """The fields of `Pages` after its indices."""
    return [side.stride for side in sides], [side.offset for side in sides], row_stride
