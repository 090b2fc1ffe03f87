from __future__ import annotations

import operator
from typing import TYPE_CHECKING, SupportsIndex

from . import _native
from ._completion import Transfer
from ._errors import invalid
from ._how import How, Integers, Pages
from ._peer import Peer, PeerOwner
from ._submit import Submitter

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _word(value: SupportsIndex) -> int:
    """A signed or an unsigned 64-bit value, as the latter."""
    number = operator.index(value)
    if not -(1 << 63) <= number < 1 << 64:
        raise invalid(f"{number} does not fit in 64 bits")
    return number % (1 << 64)


class Session:
    """Pairs of a local and a remote region, connected and keyed.

    Local always comes first, for reads too. No transfer call waits. A bad argument fails at the
    call with no byte moved, and lists may be reused as soon as it returns. Neither transfers nor
    the pieces of one are ordered, so a transfer whose destinations overlap is refused.
    `railio.How` has the keywords that all transfers take.
    """

    __slots__ = ("__weakref__", "_engine", "_native", "_submitter")

    def __init__(self, engine: PeerOwner, native: _native.Session) -> None:
        self._engine = engine
        self._native = native
        self._submitter = Submitter(engine, lambda: native, native.peer)

    @property
    def peer(self) -> Peer:
        """The owner of the remote regions."""
        return self._engine._peer_for(self._native.peer())

    @property
    def backend(self) -> str:
        """As of now: "rdma", "shm" or "tcp"."""
        return self._native.backend()

    @property
    def path(self) -> str:
        """As of now: "direct", "packed" or "mapped"."""
        return self._native.path()

    @property
    def alive(self) -> bool:
        """False once the peer is gone, or one of the regions has closed."""
        return self._native.alive()

    def explain(self) -> str:
        """Which backend, path and rails serve it, and why others do not."""
        return self._native.explain()

    def write(
        self, local_offset: int, remote_offset: int, size: int, **how: Unpack[How]
    ) -> Transfer:
        """Writes one piece, in every pair."""
        return self._submitter.batch(True, local_offset, remote_offset, size, None, how)

    def read(
        self, local_offset: int, remote_offset: int, size: int, **how: Unpack[How]
    ) -> Transfer:
        """Reads one piece, in every pair."""
        return self._submitter.batch(False, local_offset, remote_offset, size, None, how)

    def batch_write(
        self,
        local_offsets: Integers,
        remote_offsets: Integers,
        sizes: Integers,
        pairs: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """Writes any pieces. Piece `i` uses pair `pairs[i]`, or with no `pairs`, every pair."""
        return self._submitter.batch(True, local_offsets, remote_offsets, sizes, pairs, how)

    def batch_read(
        self,
        local_offsets: Integers,
        remote_offsets: Integers,
        sizes: Integers,
        pairs: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """Reads pieces. The arguments are those of `batch_write`."""
        return self._submitter.batch(False, local_offsets, remote_offsets, sizes, pairs, how)

    def write_pages(
        self,
        local: Pages,
        remote: Pages,
        size: Integers,
        rows: Integers = 1,
        regions: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """Writes pages of `rows` rows of `size` bytes, in every pair or those in `regions`.

        `size` holds one value, or one for each pair. `rows` may list nested dimensions, outermost
        first.
        """
        return self._submitter.pages(True, local, remote, size, rows, regions, how)

    def read_pages(
        self,
        local: Pages,
        remote: Pages,
        size: Integers,
        rows: Integers = 1,
        regions: Integers | None = None,
        **how: Unpack[How],
    ) -> Transfer:
        """Reads pages. The arguments are those of `write_pages`."""
        return self._submitter.pages(False, local, remote, size, rows, regions, how)

    def fetch_add(
        self, remote_offset: int, n: int, *, pair: int = 0, **how: Unpack[How]
    ) -> Transfer:
        """Adds to a 64-bit word of remote host memory, modulo 2**64. It is never retried.

        The transfer's result is the old value, unsigned.
        """
        return self._submitter.submit(
            how, lambda: self._native.fetch_add(remote_offset, _word(n), pair, how)
        )

    def compare_swap(
        self, remote_offset: int, expected: int, new: int, *, pair: int = 0, **how: Unpack[How]
    ) -> Transfer:
        """Stores `new` in that word if it holds `expected`. Otherwise as `fetch_add`."""
        return self._submitter.submit(
            how,
            lambda: self._native.compare_swap(
                remote_offset, _word(expected), _word(new), pair, how
            ),
        )

    def __repr__(self) -> str:
        return f"<railio.Session with {self.peer.name!r} over {self.backend}>"
