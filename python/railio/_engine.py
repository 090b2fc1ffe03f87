from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native, _process
from ._arguments import backend_names, listed, native_scope, natives, option_text
from ._channel import Listener, retry
from ._completion import Completion, Pending, Transfer
from ._errors import invalid
from ._events import Event
from ._how import Bytes, How, Integers, Pages, native_after, seconds, text
from ._lease import Lease, Scope
from ._memory import Memory, memory_of
from ._peer import Peer, RemoteRegion
from ._region import ACCESSES, Access, Region, access_number
from ._session import Session
from ._submit import Submitter

if TYPE_CHECKING:
    from typing_extensions import Unpack

Regions = Region | Sequence[Region]
RemoteRegions = RemoteRegion | Sequence[RemoteRegion]


class IOEngine:
    """Serves registered memory to peers, and reads and writes theirs.

    It listens on loopback unless `host` says otherwise. `backends` limits the choice among "rdma",
    "shm" and "tcp", and `nics` lists RDMA devices. With a shared `secret`, endpoints and
    descriptors hold no key. Any other option of docs/options.md may be a keyword; one that is None
    or left out is read from `RAILIO_<OPTION>`.

    It closes at `close`, at exit, or once neither it nor anything that it gave out is held.
    """

    def __init__(
        self,
        name: str,
        host: str | None = None,
        port: int = 0,
        backends: str | Sequence[str] | None = None,
        nics: str | Sequence[str] | None = None,
        secret: str | None = None,
        **options: object,
    ) -> None:
        options |= {"host": host, "port": port, "backends": backends, "nics": nics}
        options["secret"] = secret
        if level := os.environ.get("RAILIO_LOG_LEVEL"):
            _process.enable_verbose_logging(level)
        elif options.get("log_level") is None:
            options["log_level"] = _process.logger_level()
        given = {
            key: option_text(key, value) for key, value in options.items() if value is not None
        }
        try:
            self._native = _native.create_engine(name, given)
        finally:
            _process.drain_queues()
        self._peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
        self._peers_lock = threading.RLock()
        _process.add_engine(self)

    @property
    def name(self) -> str:
        """As peers see it."""
        return self._native.name()

    @property
    def id(self) -> int:
        """Random for each start."""
        return self._native.id()

    @property
    def host(self) -> str:
        """The advertised one."""
        return self._native.host()

    @property
    def port(self) -> int:
        """The advertised one."""
        return self._native.port()

    @property
    def endpoint(self) -> str:
        """All that a peer needs for `connect`. It holds the key, unless a secret is set."""
        return self._native.endpoint()

    @property
    def closed(self) -> bool:
        """True after `close`, and in a forked child."""
        return self.fileno() < 0

    def register(
        self,
        buffer: object,
        name: str | None = None,
        access: Access | None = None,
        leased: bool = False,
        info: Bytes = b"",
        *,
        nic_atomics: bool = False,
        gaps: bool = False,
        backends: str | Iterable[str] | None = None,
    ) -> Region:
        """Registers an array, a tensor, or anything with DLPack or the buffer protocol.

        The object is kept alive. Do not resize a tensor meanwhile; docs/python.md says which ways
        of doing so raise an error. Moving it to shared memory closes the region. A view whose
        elements leave gaps is refused unless `gaps` is true; the region is then all the bytes that
        it spans, with offset 0 at its first element.

        `access` is what peers may do: "write" (and read), "read", or nothing ("local"). By default
        it is "write", or "read" for read-only memory. `leased` refuses transfers that name no
        lease. `info` is for the caller's own geometry, and peers see it. `nic_atomics` has one NIC
        serve the region and execute its atomics. `backends` limits those that register it, and so
        those that its sessions use.
        """
        memory = memory_of(buffer, gaps)
        return self._register(memory, name, access, leased, info, nic_atomics, backends)

    def register_address(
        self,
        address: int,
        size: int,
        name: str | None = None,
        access: Access | None = None,
        leased: bool = False,
        info: Bytes = b"",
        *,
        nic_atomics: bool = False,
        backends: str | Iterable[str] | None = None,
        owner: object = None,
    ) -> Region:
        """As `register`, for raw host or GPU memory.

        It must stay allocated until the region has closed. `owner` is kept alive for that long.
        """
        memory = Memory(address, size, True, owner)
        return self._register(memory, name, access, leased, info, nic_atomics, backends)

    def allocate(
        self,
        size: int,
        name: str | None = None,
        access: Access = "write",
        leased: bool = False,
        info: Bytes = b"",
        *,
        backends: str | Iterable[str] | None = None,
    ) -> Region:
        """A region of zeroed host memory, which peers on this host copy from directly.

        Its bytes are `Region.buffer`. The other arguments are those of `register`.
        """
        terms = text(name or "", "a region's name"), access_number(access), bool(leased), info
        names = [] if backends is None else backend_names(backends)
        return Region(self, self._native.allocate(size, *terms, names))

    def register_file(
        self,
        path: str | bytes | os.PathLike[Any],
        name: str | None = None,
        access: Access = "read",
        size: int | None = None,
        leased: bool = False,
        info: Bytes = b"",
        direct: bool | None = None,
        *,
        backends: str | Iterable[str] | None = None,
    ) -> Region:
        """A region whose offsets are those of a file or a block device, at either end of a session.

        With `access="read"`, the file is opened for reading alone. Otherwise a `size` creates or
        extends it, and nothing ever shortens it. `direct` bypasses the page cache, which by default
        is done where the file system can. The other arguments are those of `register`.
        """
        if not isinstance(path, str | bytes | os.PathLike):
            raise invalid(f"path is a str or a path, not {type(path).__name__}")
        if direct not in (None, True, False):
            raise invalid(f"direct is True, False or None, not {direct!r}")
        native = self._native.register_file(
            os.fsencode(path),
            text(name or "", "a region's name"),
            access_number(access),
            size,
            bool(leased),
            info,
            None if direct is None else bool(direct),
            [] if backends is None else backend_names(backends),
        )
        return Region(self, native)

    @overload
    def connect(
        self,
        endpoint: str,
        timeout: float | None = None,
        retry: bool = False,
        *,
        wait: Literal[True] = True,
    ) -> Peer: ...
    @overload
    def connect(
        self,
        endpoint: str,
        timeout: float | None = None,
        retry: bool = False,
        *,
        wait: Literal[False],
    ) -> Pending[Peer]: ...
    def connect(
        self, endpoint: str, timeout: float | None = None, retry: bool = False, *, wait: bool = True
    ) -> Peer | Pending[Peer]:
        """The one `Peer` for that incarnation. The other side need not connect back.

        `timeout` defaults to the option `connect_timeout`, which is 5 seconds. With `retry`, an
        attempt that is refused, or finds no such host, is made again until then.
        """
        work = self._native.connect(text(endpoint, "an endpoint"), timeout, bool(retry))
        return Pending(self, work, self._peer_for)._wait_if(wait)

    @overload
    def attach(self, descriptor: Bytes, *, wait: Literal[True] = True) -> RemoteRegion: ...
    @overload
    def attach(self, descriptor: Bytes, *, wait: Literal[False]) -> Pending[RemoteRegion]: ...
    def attach(
        self, descriptor: Bytes, *, wait: bool = True
    ) -> RemoteRegion | Pending[RemoteRegion]:
        """The region behind a descriptor, connecting if needed."""
        return RemoteRegion._pending(self, self._native.attach(descriptor))._wait_if(wait)

    @overload
    def session(
        self, local: Regions, remote: RemoteRegions | Regions, *, wait: Literal[True] = True
    ) -> Session: ...
    @overload
    def session(
        self, local: Regions, remote: RemoteRegions | Regions, *, wait: Literal[False]
    ) -> Pending[Session]: ...
    def session(
        self, local: Regions, remote: RemoteRegions | Regions, *, wait: bool = True
    ) -> Session | Pending[Session]:
        """Pairs one region with one of a peer's, or two lists of one length.

        A region may repeat, and host and GPU memory may mix. `remote` may also be this engine's
        own regions, as for offloading a cache.
        """
        others = listed(remote)
        own = any(isinstance(other, Region) for other in others)
        work = self._native.session(
            natives(listed(local), Region, "the local side"),
            natives(others, Region, "the other side")
            if own
            else natives(others, RemoteRegion, "the remote side"),
            own,
        )
        return Pending(self, work, lambda native: Session(self, native))._wait_if(wait)

    def write(
        self,
        local: Region,
        local_offset: int,
        remote: RemoteRegion,
        remote_offset: int,
        size: int,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.write`, on a session that the engine makes and caches.

        No transfer call waits for that session: if none can be made, the transfer fails.
        """
        return self._cached(local, remote).batch(True, local_offset, remote_offset, size, None, how)

    def read(
        self,
        local: Region,
        local_offset: int,
        remote: RemoteRegion,
        remote_offset: int,
        size: int,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.read`, on a cached session."""
        return self._cached(local, remote).batch(
            False, local_offset, remote_offset, size, None, how
        )

    def batch_write(
        self,
        local: Regions,
        local_offsets: Integers,
        remote: RemoteRegions,
        remote_offsets: Integers,
        sizes: Integers,
        pairs: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.batch_write`, on a cached session."""
        return self._cached(local, remote).batch(
            True, local_offsets, remote_offsets, sizes, pairs, how
        )

    def batch_read(
        self,
        local: Regions,
        local_offsets: Integers,
        remote: RemoteRegions,
        remote_offsets: Integers,
        sizes: Integers,
        pairs: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.batch_read`, on a cached session."""
        return self._cached(local, remote).batch(
            False, local_offsets, remote_offsets, sizes, pairs, how
        )

    def write_pages(
        self,
        local: Regions,
        local_pages: Pages,
        remote: RemoteRegions,
        remote_pages: Pages,
        size: Integers,
        rows: Integers = 1,
        regions: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.write_pages`, on a cached session."""
        return self._cached(local, remote).pages(
            True, local_pages, remote_pages, size, rows, regions, how
        )

    def read_pages(
        self,
        local: Regions,
        local_pages: Pages,
        remote: RemoteRegions,
        remote_pages: Pages,
        size: Integers,
        rows: Integers = 1,
        regions: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """`Session.read_pages`, on a cached session."""
        return self._cached(local, remote).pages(
            False, local_pages, remote_pages, size, rows, regions, how
        )

    def lease(
        self,
        token: str | None = None,
        expect: int | None = 1,
        ttl: float = 60,
        after: object = None,
        tag: int | None = None,
        *,
        scope: Scope | Iterable[Scope] | None = None,
        access: Literal["read", "write"] = "write",
        shared: bool = False,
    ) -> Lease:
        """Lets the holders of a token touch this engine's memory, for `ttl` seconds.

        The token is random unless given, and one that has been used is refused. The
        `expect`-th notification ends it well; with None, its holders state the count. They move no
        byte until the GPU event or stream `after` has ended. `tag` reports the end through `poll`.

        Holders may touch only the `scope`, if there is one, and with `access="read"` may only read.
        A `shared` lease is read-only, and lasts until it is revoked or expires.
        """
        if token == "":
            raise invalid("a lease's token is empty")
        token, ttl = text(token or "", "a lease's token"), seconds(ttl, "ttl")
        if access not in ("read", "write"):
            raise invalid(f"a lease's access is 'read' or 'write', not {access!r}")
        scopes = None if scope is None else [native_scope(each) for each in listed(scope)]
        terms = scopes, ACCESSES.index(access), bool(shared)
        return Lease(self, self._native.lease(token, expect, ttl, native_after(after), tag, *terms))

    def listen(
        self,
        name: str,
        *,
        ring_bytes: int | None = None,
        max_message: int | None = None,
        backlog: int | None = None,
    ) -> Listener:
        """Takes the channels that peers open under this name. The keywords bound what it grants."""
        return Listener(self, self._native.listen(name, ring_bytes, max_message, backlog))

    def poll(self, timeout: float | None = 0) -> list[Event]:
        """Takes the waiting events, oldest first. It waits up to `timeout` for the first."""
        return self._native.poll(timeout)

    async def poll_async(self) -> list[Event]:
        """Waits under asyncio for at least one event. It gives none once the engine has closed."""

        def attempt() -> list[Event]:
            if (events := self.poll()) or self.closed:
                return events
            raise TimeoutError

        return await retry(self, attempt, self.fileno)

    def fileno(self) -> int:
        """Readable while any event waits. It is -1 once the engine has closed."""
        return self._native.fileno()

    def step(self) -> bool:
        """With `workers=0`, does one round of work, and says whether there was any."""
        return self._native.step()

    def stats(self) -> dict[str, Any]:
        """Totals and present counts. docs/monitoring.md has the fields."""
        return self._native.stats()

    def metrics(self) -> str:
        """The same figures, as Prometheus text."""
        return self._native.metrics()

    def drain(self, timeout: float | None = None, *, wait: bool = True) -> Completion[None]:
        """From now on, peers' new work gives `stale` unless it is under a lease.

        It waits until the leases have ended, and no transfer is under way in either direction.
        """
        drained: Completion[None] = Completion(self, self._native.drain())
        if wait:
            drained.wait(timeout)
        return drained

    def close(self) -> None:
        """Ends all transfers, closes all channels, regions and peers, and gives everything back."""
        self._native.close()
        _process.drain_queues()

    def __enter__(self) -> IOEngine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<railio.IOEngine {self.name!r} at {self.host}:{self.port}>"

    def _register(
        self,
        memory: Memory,
        name: str | None,
        access: Access | None,
        leased: bool,
        info: Bytes,
        nic_atomics: bool,
        backends: str | Iterable[str] | None,
    ) -> Region:
        usual: Access = "write" if memory.writable else "read"
        native = self._native.register(
            memory.address,
            memory.size,
            text(name or "", "a region's name"),
            access_number(usual if access is None else access),
            bool(leased),
            info,
            bool(nic_atomics),
            [] if backends is None else backend_names(backends),
            memory.writable,
            # A tuple releases `owner` first, so the guard's use count excludes it.
            (memory.storage_use, memory.owner),
        )
        if memory.storage_use:
            memory.storage_use.close_region = native.closer()
        return Region(self, native)

    def _peer_for(self, native: _native.Peer) -> Peer:
        with self._peers_lock:
            peer = self._peers.get(native.id())
            if peer is None or not peer._native.same_as(native):
                peer = self._peers[native.id()] = Peer(self, native)
            return peer

    def _cached(self, local: Regions, remote: RemoteRegions) -> Submitter:
        remotes = listed(remote)

        def pairing() -> _native.Pairing:
            if any(isinstance(region, Region) for region in remotes):
                raise invalid("this call takes a peer's regions; session() pairs an engine's own")
            own = natives(listed(local), Region, "the local side")
            return self._native.pairing(own, natives(remotes, RemoteRegion, "the remote side"))

        def peer() -> _native.Peer:
            return next(each for each in remotes if isinstance(each, RemoteRegion))._native.peer()

        return Submitter(self, pairing, peer)


def metrics(engines: Iterable[IOEngine] | None = None) -> str:
    """One Prometheus page for several engines: by default, all the open ones of this process."""
    chosen = _process.engines() if engines is None else list(engines)
    for engine in chosen:
        if not isinstance(engine, IOEngine):
            raise invalid(f"metrics takes engines, not {type(engine).__name__}")
    return _native.metrics([e._native for e in chosen if isinstance(e, IOEngine) and not e.closed])
