from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, Protocol, overload

from . import _native
from ._channel import Channel
from ._completion import Completion, GracefulClose, Pending, Transfer, wait_if
from ._errors import Error, ErrorCode
from ._how import Bytes, HasToken, seconds, token_of
from ._native import Peer as NativePeer
from ._owner import Owner
from ._region import ACCESSES, Access
from ._submit import encodable, fail_lease


class PeerOwner(Owner, Protocol):
    """An engine as its peers' handles see it: it keeps one `Peer` object for each peer."""

    def _peer_for(self, native: NativePeer) -> Peer: ...


class Peer:
    """One incarnation of another engine. It stays connected when it is dropped."""

    __slots__ = ("__weakref__", "_engine", "_native")

    def __init__(self, engine: PeerOwner, native: _native.Peer) -> None:
        self._engine = engine
        self._native = native

    @property
    def name(self) -> str:
        """As its engine was named."""
        return self._native.name()

    @property
    def id(self) -> int:
        """Random for each start of an engine."""
        return self._native.id()

    @property
    def address(self) -> str:
        """The `host:port` at which the control connection has reached it."""
        return self._native.address()

    @property
    def alive(self) -> bool:
        """False while it is lost. It and its regions and sessions work again if it comes back."""
        return self._native.alive()

    @overload
    def region(self, name: str, *, wait: Literal[True] = True) -> RemoteRegion: ...
    @overload
    def region(self, name: str, *, wait: Literal[False]) -> Pending[RemoteRegion]: ...
    def region(self, name: str, *, wait: bool = True) -> RemoteRegion | Pending[RemoteRegion]:
        """Its region of that name."""
        return RemoteRegion._pending(self._engine, self._native.region(name))._wait_if(wait)

    @overload
    def regions(self, *, wait: Literal[True] = True) -> dict[str, RemoteRegion]: ...
    @overload
    def regions(self, *, wait: Literal[False]) -> Pending[dict[str, RemoteRegion]]: ...
    def regions(
        self, *, wait: bool = True
    ) -> dict[str, RemoteRegion] | Pending[dict[str, RemoteRegion]]:
        """All its named regions that this engine may read or write, in one round trip."""

        def by_name(found: list[_native.RemoteRegion]) -> dict[str, RemoteRegion]:
            return {each.name(): RemoteRegion(self._engine, each) for each in found}

        return Pending(self._engine, self._native.regions(), by_name)._wait_if(wait)

    def notify(
        self,
        payload: Bytes = b"",
        lease: str | HasToken | None = None,
        error: BaseException | str | None = None,
        expect: int | None = None,
    ) -> Transfer:
        """Sends a notification alone, which counts towards the lease.

        With `error` it arrives as a failure, and ends the lease badly. A `railio.Error` keeps its
        code; a text or any other exception arrives as `cancelled`.
        """
        if error is not None and not isinstance(error, Error):
            error = Error(ErrorCode.cancelled, error if isinstance(error, str) else repr(error))
        code, message = (error.code.value, encodable(error.message)) if error else (None, "")
        try:
            token = None if lease is None else token_of(lease)
            work = self._native.notify(payload, token, code, message, expect)
        except BaseException as refusal:
            fail_lease(lambda: self._native, lease, refusal)
            raise
        return Transfer(self._engine, work)

    def renew(self, tokens: str | Iterable[str], ttl: float) -> Transfer:
        """Has these leases of the peer expire `ttl` seconds from now.

        If some have ended, the others are still renewed, and the transfer fails with `revoked`.
        """
        listed = [tokens] if isinstance(tokens, str) else list(tokens)
        return Transfer(self._engine, self._native.renew(listed, seconds(ttl, "ttl")))

    @overload
    def channel(
        self,
        name: str,
        ring_bytes: int | None = None,
        max_message: int | None = None,
        *,
        timeout: float | None = None,
        wait: Literal[True] = True,
    ) -> Channel: ...
    @overload
    def channel(
        self,
        name: str,
        ring_bytes: int | None = None,
        max_message: int | None = None,
        *,
        timeout: float | None = None,
        wait: Literal[False],
    ) -> Pending[Channel]: ...
    def channel(
        self,
        name: str,
        ring_bytes: int | None = None,
        max_message: int | None = None,
        *,
        timeout: float | None = None,
        wait: bool = True,
    ) -> Channel | Pending[Channel]:
        """Opens a channel to its listener of that name, which may grant less than is asked.

        Each direction has a ring of 1 MiB, or of twice `max_message` if that is more. A message is
        at most half a ring.
        """
        engine = self._engine
        work = self._native.channel(name, ring_bytes, max_message, timeout)
        return Pending(engine, work, lambda native: Channel(engine, native))._wait_if(wait)

    def close(self, *, wait: bool = True) -> Completion[None]:
        """Ends the transfers and channels with it, waits until they are final, and disconnects."""
        return wait_if(GracefulClose(self._engine, self._native.close()), wait)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and self._native.same_as(other._native)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<railio.Peer {self.name!r}>"


class RemoteRegion:
    """A region of a peer."""

    __slots__ = ("__weakref__", "_engine", "_native")

    def __init__(self, engine: PeerOwner, native: _native.RemoteRegion) -> None:
        self._engine = engine
        self._native = native

    @classmethod
    def _pending(cls, engine: PeerOwner, work: _native.Work) -> Pending[RemoteRegion]:
        return Pending(engine, work, lambda native: cls(engine, native))

    @property
    def peer(self) -> Peer:
        """Its owner."""
        return self._engine._peer_for(self._native.peer())

    @property
    def name(self) -> str | None:
        """None if it was registered with none."""
        return self._native.name() or None

    @property
    def size(self) -> int:
        """In bytes."""
        return self._native.size()

    @property
    def access(self) -> Access:
        """What its owner lets peers do."""
        return ACCESSES[self._native.access()]

    @property
    def leased(self) -> bool:
        """Whether it refuses transfers that name no lease."""
        return self._native.leased()

    @property
    def on_gpu(self) -> bool:
        """Whether it is GPU memory."""
        return self._native.on_gpu()

    @property
    def is_file(self) -> bool:
        """Whether it is a file or a block device."""
        return self._native.is_file()

    @property
    def info(self) -> bytes:
        """What its owner registered it with."""
        return self._native.info()

    def __repr__(self) -> str:
        return f"<railio.RemoteRegion {self.name!r} of {self.size} bytes at {self.peer.name!r}>"
