"""Keeps a few steps of one plan in flight, and follows a relay that is still loading."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections import deque
from collections.abc import Mapping

from .. import Error, ErrorCode, Transfer, wait_all
from ._manifest import Source
from ._peers import Upstream
from ._plan import Plan, Wait
from ._publication import BEAT_BITS
from ._watch import HEARTBEAT, Watch

STEPS_IN_FLIGHT = 8
# A relay that shows no life for this long is left for the one before it.
RELAY_PATIENCE = 3.0
POLLS_IN_FLIGHT = 8


class _Follower:
    """Polls a relay. Several polls overlap, since a busy link's round trip is many steps long."""

    def __init__(self, relay: Upstream, total: int) -> None:
        self._relay, self._total = relay, total
        self._polls: deque[Transfer] = deque()
        self._available, self._beats = 0, -1
        self._grew_at = self._lived_at = self._called_at = time.monotonic()
        self._asked_at = self._step_time = 0.0

    def poll(self) -> tuple[int, float]:
        """The steps that the relay is known to have, and the seconds until the next call."""
        now = time.monotonic()
        # The time that this load has spent elsewhere, as in its callback, is not the relay's.
        self._lived_at += max(0.0, now - self._called_at - 2 * HEARTBEAT)
        self._called_at = now
        while self._polls and self._polls[0].done:
            available, beats = divmod(self._polls.popleft().wait(), 1 << BEAT_BITS)
            if available > self._available:
                self._step_time = (now - self._grew_at) / (available - self._available)
                self._available, self._grew_at = min(available, self._total), now
            # A relay that waits for a frozen one still beats, so its own reader stays with it.
            if beats != self._beats or available >= self._total:
                self._beats, self._lived_at = beats, now
        if now - self._lived_at > RELAY_PATIENCE:
            raise Error(ErrorCode.deadline, f"it has shown no life for {RELAY_PATIENCE:g} s")
        pause = min(max(self._step_time / 4, (now - self._grew_at) / 4, 0.0002), HEARTBEAT / 4)
        if self._available == self._total:
            pause = HEARTBEAT
        if now >= self._asked_at + pause and len(self._polls) < POLLS_IN_FLIGHT:
            self._polls.append(self._relay.ask_status())
            self._asked_at = now
        return self._available, pause

    def wait(self, seconds: float) -> None:
        """An engine with no workers moves only while something of it is waited for."""
        with contextlib.suppress(TimeoutError):
            self._polls[0].wait(seconds) if self._polls else time.sleep(seconds)


class Window:
    def __init__(
        self,
        watch: Watch,
        plan: Plan,
        tokens: Mapping[Source, str | None],
        relay: Upstream | None = None,
    ) -> None:
        self._watch, self._plan, self._tokens = watch, plan, tokens
        self._total = len(plan.steps.parts)
        self._follower = _Follower(relay, self._total) if relay else None
        self._in_flight: deque[deque[tuple[Source, Transfer]]] = deque()
        # The source that was used last, which an error is put down to.
        self.source = next(iter(tokens))

    def _wait_on(self, source: Source) -> Wait:
        self.source = source
        patience = RELAY_PATIENCE if self._follower else math.inf
        return functools.partial(self._watch.wait, patience=patience)

    def advance(self) -> bool:
        """Waits a moment, and says whether the oldest step has ended."""
        first, in_flight, follower = self._watch.steps_done, self._in_flight, self._follower
        available, pause = follower.poll() if follower else (self._total, HEARTBEAT)
        while (step := first + len(in_flight)) < min(available, first + STEPS_IN_FLIGHT):
            reads = self._plan.reads(step, self._wait_on)
            in_flight.append(deque())
            for self.source, read in reads:
                in_flight[-1].append((self.source, read(self._tokens[self.source])))
        if not in_flight:
            assert follower is not None
            follower.wait(pause)
            return False
        while in_flight[0]:
            self.source, transfer = in_flight[0][0]
            try:
                transfer.wait(pause)
            except TimeoutError:
                return False
            in_flight[0].popleft()
        in_flight.popleft()
        return True

    def stop(self) -> None:
        """Returns once nothing is in flight. Even Ctrl-C waits, since the tensors may go next."""
        transfers = [transfer for step in self._in_flight for _, transfer in step]
        try:
            for transfer in transfers:
                transfer.cancel()
            with contextlib.suppress(Error):
                wait_all(transfers)
        finally:
            while not all(transfer.done for transfer in transfers):
                with contextlib.suppress(BaseException):
                    wait_all(transfers)
