"""One module for each engine, with a `create(setting, nic)` that gives its `Driver`."""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Callable
from typing import Any

from ..pools import Placement, Pool, region_bytes

# For ping-pong: each side writes the start of its pool to this far into the other's.
PING_BYTES = 64
PING_OFFSET = 4096


class Driver:
    """One side of a pair. The second side of a transfer is passive."""

    pool: Pool
    # The addresses and sizes of its own regions.
    spans: list[tuple[int, int]]

    def allocate(self, size: int) -> int | None:
        """The address of a pool, if the engine is to allocate that itself."""
        return None

    def register(self, pool: Pool, regions: int) -> None:
        size = pool.size if regions == 1 else region_bytes(pool.size, regions)
        self.pool, self.spans = pool, [(pool.address + i * size, size) for i in range(regions)]

    def metadata(self) -> Any:
        """Registers `spans`, and gives what the other side needs for `connect`."""
        raise NotImplementedError

    def connect(self, metadata: Any) -> None:
        raise NotImplementedError

    def prepare(self, write: bool, local: Placement, remote: Placement) -> Callable[[], None]:
        """Builds whatever the engine lets a caller prepare. The result makes one round."""
        raise NotImplementedError

    def read_calls(
        self, local: Placement, remote: Placement
    ) -> tuple[Callable[[int], Any], Callable[[Any], object]]:
        """Returns a call that starts the read of one page by its number, and one that ends it."""
        raise NotImplementedError

    def prepare_reads(self, local: Placement, remote: Placement) -> Callable[[], None]:
        """As `prepare`, for a shape that has a depth."""
        (start, finish), shape = self.read_calls(local, remote), local.shape

        def run() -> None:
            in_flight = collections.deque(map(start, range(shape.depth)))
            for page in range(shape.depth, shape.transfers):
                finish(in_flight.popleft())
                in_flight.append(start(page))
            for each in in_flight:
                finish(each)

        return run

    def idle(self, fd: int) -> None:
        """For an engine with no thread of its own: serves until `fd` is readable."""

    def ping_calls(self) -> tuple[Callable[[], object], Callable[[], object]]:
        """Returns a call that writes a ping with a notification, and one that waits for one."""
        raise NotImplementedError

    def ping_pong(self, first: bool, trips: int) -> None:
        send, receive = self.ping_calls()
        words = memoryview((ctypes.c_char * 2 * PING_OFFSET).from_address(self.pool.address))
        words = words.cast("B").cast("q")
        for trip in range(1, trips + 1):
            if not first:
                receive()
            words[0] = trip
            send()
            if first:
                receive()
            if words[PING_OFFSET // 8] < trip:
                raise ValueError("wrong byte: a notification came before its write")
        words[PING_OFFSET // 8] = 0
