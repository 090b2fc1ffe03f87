from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..pools import Offsets, Placement
from . import PING_BYTES, PING_OFFSET, Driver


class Nixl(Driver):
    api = "nixl._api"

    def __init__(self, setting: dict[str, Any], nic: str) -> None:
        api = importlib.import_module(self.api)
        config = api.nixl_agent_config(setting.get("progress_thread", True), backends=[])
        self._agent = api.nixl_agent(f"compare-{os.getpid()}", config)
        self._agent.create_backend("UCX", setting.get("backend", {}))
        self._lists: list[Any] = []

    def metadata(self) -> tuple[bytes, int]:
        self._kind = "VRAM" if self.pool.on_gpu else "DRAM"
        self._agent.register_memory([(*span, 0, "") for span in self.spans], self._kind)
        return self._agent.get_agent_metadata(), self.pool.address

    def connect(self, metadata: tuple[bytes, int]) -> None:
        self._peer, self._base = self._agent.add_remote_agent(metadata[0]), metadata[1]

    def _prepared(self, local: Offsets, remote: Offsets, size: int) -> tuple[Any, Any]:
        def prepare(agent: str, addresses: Offsets) -> Any:
            rows = np.zeros((addresses.size, 3), np.uint64)
            rows[:, 0], rows[:, 1] = addresses.ravel(), size
            return self._agent.prep_xfer_dlist(agent, self._agent.get_xfer_descs(rows, self._kind))

        ours = prepare("NIXL_INIT_AGENT", local + self.pool.address)
        return ours, prepare(self._peer, remote + self._base)

    def _await(self, handle: Any) -> None:
        while (state := self._agent.check_xfer_state(handle)) != "DONE":
            if state == "ERR":
                raise RuntimeError("a transfer failed")

    def prepare(self, write: bool, local: Placement, remote: Placement) -> Callable[[], None]:
        """As vLLM does: lists are prepared once, and each request picks from them."""
        offsets, agent = local.offsets(), self._agent
        ours, theirs = self._prepared(offsets, remote.offsets(), local.shape.piece)
        picks = np.arange(offsets.size, dtype=np.int32).reshape(offsets.shape)

        def run() -> None:
            op, handles = "WRITE" if write else "READ", []
            for pick in picks:
                handles.append(agent.make_prepped_xfer(op, ours, pick, theirs, pick))
                agent.transfer(handles[-1])
            for handle in handles:
                self._await(handle)
                agent.release_xfer_handle(handle)

        return run

    def read_calls(
        self, local: Placement, remote: Placement
    ) -> tuple[Callable[[int], Any], Callable[[Any], object]]:
        agent = self._agent
        ours, theirs = self._prepared(local.offsets(), remote.offsets(), local.shape.piece)

        def start(page: int) -> tuple[Any, str]:
            handle = agent.make_prepped_xfer("READ", ours, [page], theirs, [page])
            return handle, agent.transfer(handle)

        def finish(started: tuple[Any, str]) -> None:
            if started[1] != "DONE":
                self._await(started[0])
            agent.release_xfer_handle(started[0])

        return start, finish

    def ping_calls(self) -> tuple[Callable[[], object], Callable[[], object]]:
        agent = self._agent
        ours, theirs = self._prepared(np.array([0]), np.array([PING_OFFSET]), PING_BYTES)
        handle = agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0], b"ping")
        self._lists += ours, theirs, handle

        def send() -> None:
            if agent.transfer(handle) != "DONE":
                self._await(handle)

        def receive() -> None:
            while not agent.get_new_notifs():
                pass

        return send, receive


create = Nixl
