from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from . import _native
from ._completion import Completion
from ._errors import Error
from ._events import Notification
from ._how import Integers, Pages, seconds
from ._owner import Owner
from ._region import Region


@dataclass(frozen=True, slots=True)
class Scope:
    """What a lease covers: the same pages in each of some regions, or with no `pages`, all of them.

    `pages`, `size` and `rows` are as in `Session.write_pages`. With no `size`, a page is as long as
    its stride.
    """

    regions: Region | Sequence[Region]
    pages: Pages | None = None
    size: Integers | None = None
    rows: Integers = 1


class _LeaseEnd(Completion[None]):
    """The end of a lease as `revoke` returns it, where being revoked is not an error."""

    __slots__ = ()

    @property
    def error(self) -> None:
        return None

    def wait(self, timeout: float | None = None) -> None:
        with contextlib.suppress(Error):
            super().wait(timeout)


class Lease(Completion[list[Notification]]):
    """The owner's permission for peers to touch its memory, for a time.

    Once it is `done`, with or without an error, nothing under it touches that memory again,
    whatever has become of the peers. `wait` gives its notifications, in the order of arrival.
    Dropping it, leaving its `with` block or cancelling a task that awaits it revokes it.
    """

    __slots__ = ("_native",)

    def __init__(self, engine: Owner, native: _native.Lease) -> None:
        super().__init__(engine, native.end())
        self._native = native

    @property
    def token(self) -> str:
        """What holders pass as `lease=`."""
        return self._native.token()

    def wait(self, timeout: float | None = None) -> list[Notification]:
        """Gives its notifications once it has ended well, or raises the error."""
        super().wait(timeout)
        return self._native.notifications()

    def renew(self, ttl: float) -> None:
        """It now expires `ttl` seconds from this call. Raises `revoked` if it has begun to end."""
        self._native.renew(seconds(ttl, "ttl"))

    def revoke(self, *, wait: bool = True) -> Completion[None]:
        """Ends it, and waits until it is done: a round trip, or `fence_timeout` at most."""
        self._stop()
        end = _LeaseEnd(self._engine, self._work)
        if wait:
            end.wait()
        return end

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *exception: object) -> None:
        self.revoke(wait=False)._wait_uninterruptibly()

    async def __aenter__(self) -> Lease:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.revoke(wait=False)

    def _stop(self) -> None:
        self._native.revoke()
