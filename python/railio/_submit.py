"""Submits transfers, for a session and for the engine's cached ones."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from . import _native
from ._completion import Transfer
from ._errors import Error, ErrorCode
from ._how import Bytes, HasToken, How, Integers, Pages, native_pages
from ._owner import Owner

Target = _native.Session | _native.Pairing


def encodable(message: str) -> str:
    return message.encode(errors="replace").decode()


def fail_lease(peer: Callable[[], _native.Peer], token: object, error: BaseException) -> None:
    """Fails the lease of a rejected transfer, so that its owner never sees it as complete."""
    if isinstance(token, HasToken):
        token = token.token
    if isinstance(token, Bytes):
        token = bytes(token).decode(errors="replace")
    if not isinstance(token, str):
        return
    code = error.code if isinstance(error, Error) else ErrorCode.invalid_argument
    # If the engine refused the call itself, it has ended the lease already.
    with contextlib.suppress(Exception):
        peer().notify(b"", token, code.value, encodable(f"a transfer was refused: {error}"), None)


class Submitter:
    """`target` and `peer` are asked for only as needed, since finding them can fail too."""

    __slots__ = ("_engine", "_peer", "_target")

    def __init__(
        self, engine: Owner, target: Callable[[], Target], peer: Callable[[], _native.Peer]
    ) -> None:
        self._engine = engine
        self._target = target
        self._peer = peer

    def batch(
        self,
        write: bool,
        local: Integers,
        remote: Integers,
        sizes: Integers,
        pairs: Integers | None,
        how: How,
    ) -> Transfer:
        # Not through `submit`, whose closure would show in the time of a small write.
        try:
            work = self._target().batch(write, local, remote, sizes, pairs, how)
        except BaseException as error:
            fail_lease(self._peer, how.get("lease"), error)
            raise
        return Transfer(self._engine, work)

    def pages(
        self,
        write: bool,
        local: Pages,
        remote: Pages,
        size: Integers,
        rows: Integers,
        regions: Integers | None,
        how: How,
    ) -> Transfer:
        return self.submit(
            how,
            lambda: self._target().pages(
                write, native_pages(local), native_pages(remote), size, rows, regions, how
            ),
        )

    def submit(self, how: How, call: Callable[[], _native.Work]) -> Transfer:
        try:
            return Transfer(self._engine, call())
        except BaseException as error:
            fail_lease(self._peer, how.get("lease"), error)
            raise
