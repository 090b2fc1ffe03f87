from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mooncake import engine

from ..pools import Placement
from . import PING_BYTES, PING_OFFSET, Driver


def _must(status: int, what: str) -> None:
    if status != 0:
        raise RuntimeError(f"{what} gave {status}")


class Mooncake(Driver):
    def __init__(self, setting: dict[str, Any], nic: str) -> None:
        self._engine = engine.TransferEngine()
        self._batch = setting.get("batch", 1 << 15)
        status = self._engine.initialize("127.0.0.1", "P2PHANDSHAKE", setting["protocol"], nic)
        _must(status, "initialize")

    def metadata(self) -> tuple[str, int]:
        addresses, sizes = map(list, zip(*self.spans, strict=True))
        _must(self._engine.batch_register_memory(addresses, sizes), "batch_register_memory")
        return f"127.0.0.1:{self._engine.get_rpc_port()}", self.pool.address

    def connect(self, metadata: tuple[str, int]) -> None:
        self._peer, self._base = metadata

    def prepare(self, write: bool, local: Placement, remote: Placement) -> Callable[[], None]:
        ours = (local.offsets() + self.pool.address).ravel().tolist()
        theirs = (remote.offsets() + self._base).ravel().tolist()
        # Its queue for a peer holds at most 65,535.
        parts = [slice(at, at + self._batch) for at in range(0, len(ours), self._batch)]
        calls = [(ours[p], theirs[p], [local.shape.piece] * len(ours[p])) for p in parts]
        name = "batch_transfer_sync_" + ("write" if write else "read")

        def run() -> None:
            for call in calls:
                _must(getattr(self._engine, name)(self._peer, *call), name)

        return run

    def ping_calls(self) -> tuple[Callable[[], object], Callable[[], object]]:
        call = self._peer, self.pool.address, self._base + PING_OFFSET, PING_BYTES
        how = engine.TransferOpcode.Write, engine.TransferNotify("compare", "ping")

        def receive() -> None:
            while not self._engine.get_notifies():
                pass

        return lambda: _must(self._engine.transfer_sync(*call, *how), "transfer_sync"), receive


create = Mooncake
