"""Every wait of a load goes through here, so that its deadline holds and its readers see life."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from .. import Completion, Error, ErrorCode

HEARTBEAT = 0.05


class OutOfTimeError(Exception):
    """Not an Error, which would be blamed on a source."""


class Watch:
    def __init__(self, timeout: float | None) -> None:
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self.on_beat: Callable[[int], None] = lambda steps_done: None
        self.steps_done = 0

    def beat(self) -> None:
        self.on_beat(self.steps_done)
        if time.monotonic() > self._deadline:
            raise OutOfTimeError

    def wait(self, work: Completion[Any], patience: float = math.inf) -> Any:
        give_up = time.monotonic() + patience
        while time.monotonic() < give_up:
            self.beat()
            with contextlib.suppress(TimeoutError):
                return work.wait(HEARTBEAT)
        raise Error(ErrorCode.deadline, f"it has not answered for {patience:g} s")
