from __future__ import annotations

import select
from collections.abc import Callable
from typing import Any

import railio

from ..pools import Placement
from . import PING_BYTES, PING_OFFSET, Driver


class Railio(Driver):
    def __init__(self, setting: dict[str, Any], nic: str) -> None:
        # The pairs that wait their turn are stopped.
        options = {"peer_timeout": 86400, "nics": nic or None} | setting
        self._engine = railio.IOEngine("compare", **options)

    def _regions(self) -> list[railio.Region]:
        return [
            self._engine.register_address(*span, name=str(i)) for i, span in enumerate(self.spans)
        ]

    def metadata(self) -> str:
        self._local = self._regions()
        return self._engine.endpoint

    def connect(self, metadata: str) -> None:
        found = self._engine.connect(metadata).regions()
        self._remote = [found[str(i)] for i in range(len(found))]

    def prepare(self, write: bool, local: Placement, remote: Placement) -> Callable[[], None]:
        shape = local.shape
        # A pool of one region stands for all the shape's.
        repeats = shape.regions // len(self._local)
        session = self._engine.session(self._local * repeats, self._remote * repeats)
        move = session.write_pages if write else session.read_pages

        def pages(side: Placement, transfer: int) -> railio.Pages:
            offsets = [i * side.region_bytes for i in range(repeats)]
            return railio.Pages(side.pages[transfer], side.stride, offsets, side.row_stride)

        calls = [(pages(local, i), pages(remote, i)) for i in range(shape.transfers)]
        return lambda: railio.wait_all([move(*call, shape.piece, shape.rows) for call in calls])

    def read_calls(
        self, local: Placement, remote: Placement
    ) -> tuple[Callable[[int], Any], Callable[[Any], object]]:
        read, size = self._engine.session(self._local, self._remote).read, local.shape.piece
        ours, theirs = (side.offsets().ravel().tolist() for side in (local, remote))
        return lambda page: read(ours[page], theirs[page], size), railio.Transfer.wait

    def idle(self, fd: int) -> None:
        while self._engine.step() or not select.select([fd], [], [], 0.001)[0]:
            pass

    def ping_calls(self) -> tuple[Callable[[], object], Callable[[], object]]:
        write, poll = self._engine.session(self._local, self._remote).write, self._engine.poll
        return lambda: write(0, PING_OFFSET, PING_BYTES, notify=b""), lambda: poll(60)[0]


create = Railio
