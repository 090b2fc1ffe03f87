from __future__ import annotations

from typing import Literal

from . import _native
from ._completion import Completion, wait_if
from ._errors import invalid
from ._owner import Owner

Access = Literal["local", "read", "write"]
# By their native numbers.
ACCESSES: tuple[Access, ...] = ("local", "read", "write")


def access_number(access: Access) -> int:
    if access not in ACCESSES:
        raise invalid(f"access is 'write', 'read' or 'local', not {access!r}")
    return ACCESSES.index(access)


class Region:
    """Registered memory. Sessions and transfers keep it open, and it closes once nothing holds it.

    The registered object is kept alive until then.
    """

    __slots__ = ("__weakref__", "_engine", "_native")

    def __init__(self, engine: Owner, native: _native.Region) -> None:
        self._engine = engine
        self._native = native

    @property
    def name(self) -> str | None:
        """With none, peers reach it by its descriptor."""
        return self._native.name() or None

    @property
    def address(self) -> int:
        """Of offset 0. It is 0 for a file."""
        return self._native.address()

    @property
    def buffer(self) -> memoryview:
        """The bytes of a region from `IOEngine.allocate`, writable.

        The view, and any array over it, stays valid after the region has closed. It does not keep
        the region open.
        """
        return memoryview(self._native.allocation())

    @property
    def size(self) -> int:
        """In bytes."""
        return self._native.size()

    @property
    def on_gpu(self) -> bool:
        """Whether it is GPU memory."""
        return self._native.on_gpu()

    @property
    def is_file(self) -> bool:
        """Whether it is a file or a block device."""
        return self._native.is_file()

    @property
    def nic_atomics(self) -> bool:
        """Whether it asked for that, and a NIC could."""
        return self._native.nic_atomics()

    @property
    def descriptor(self) -> bytes:
        """All that a peer needs for `IOEngine.attach`. It holds the key, unless a secret is set."""
        return self._native.descriptor()

    def close(self, *, wait: bool = True) -> Completion[None]:
        """Ends the transfers that use it. From then on, nothing touches its memory."""
        return wait_if(Completion(self._engine, self._native.close()), wait)

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close(wait=False)._wait_uninterruptibly()

    def __repr__(self) -> str:
        return f"<railio.Region {self.name!r} of {self.size} bytes>"
