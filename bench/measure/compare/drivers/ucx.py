"""UCX has no Python interface for RMA, so each loop is in ucx.cpp."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from ..pools import Placement
from . import PING_BYTES, PING_OFFSET, Driver


class Ucx(Driver):
    def __init__(self, setting: dict[str, Any], nic: str) -> None:
        if not (file := os.environ.get("RAILIO_COMPARE_UCX")):
            raise RuntimeError("UCX 1.22 is not installed; it comes through micromamba")
        self._library = ctypes.CDLL(file)
        self._library.last_error.restype = ctypes.c_char_p
        self._allocates = setting.get("allocates", False)
        self._call("start")

    def _call(self, name: str, *arguments: int | bytes) -> int:
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64
        result = function(*(a if isinstance(a, bytes) else ctypes.c_uint64(a) for a in arguments))
        if result < 0:
            raise RuntimeError(self._library.last_error().decode())
        return int(result)

    def allocate(self, size: int) -> int | None:
        """UCX can map memory into a peer, for a single copy, only if it allocated it."""
        return self._call("map_region", 0, size) if self._allocates else None

    def metadata(self) -> tuple[list[bytes], int, int]:
        if not self._allocates:
            for span in self.spans:
                self._call("map_region", *span)
        parts = range(len(self.spans) + 1)
        blobs = [ctypes.string_at(self._call("blob", i), self._call("blob_size", i)) for i in parts]
        return blobs, *self.spans[0]

    def connect(self, metadata: tuple[list[bytes], int, int]) -> None:
        (address, *keys), base, region_bytes = metadata
        self._call("connect_peer", address, base, region_bytes)
        for key in keys:
            self._call("add_key", key)

    def prepare(self, write: bool, local: Placement, remote: Placement) -> Callable[[], None]:
        lists = local.offsets(), remote.offsets()

        def run() -> None:
            ours, theirs = (each.ctypes.data for each in lists)
            self._call("move", write, ours, theirs, lists[0].size, local.shape.piece)

        return run

    def prepare_reads(self, local: Placement, remote: Placement) -> Callable[[], None]:
        """Its pages are independent reads anyway, and it may have any number in flight."""
        return self.prepare(False, local, remote)

    def idle(self, fd: int) -> None:
        self._call("serve", fd)

    def ping_pong(self, first: bool, trips: int) -> None:
        self._call("ping_pong", first, trips, PING_BYTES, PING_OFFSET)


create = Ucx
