"""An agent's notifications, until its owner takes them."""

import collections
import threading
import time

import railio

from .._draining import keep_draining

MOST_UNCLAIMED = 1 << 16
# A caller that finds nothing this often, so soon each time, is spinning and would take a core from
# the worker that it waits for. The wait is short, since SGLang asks once for each of its requests.
SPIN_CALLS = 4
SPIN_INTERVAL_NS = 5_000
SPIN_WAIT = 0.0001


class Inbox:
    """Until the owner first asks, which Ray never does, a thread keeps the newest."""

    def __init__(self, engine: railio.IOEngine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._unclaimed: collections.deque[railio.Event] | None
        self._unclaimed = collections.deque(maxlen=MOST_UNCLAIMED)
        self._spins = self._asked_ns = 0
        keep_draining(self._drain)

    def take(self) -> dict[str, list[bytes]]:
        """A transfer that has failed notifies nothing."""
        with self._lock:
            is_soon = time.monotonic_ns() - self._asked_ns < SPIN_INTERVAL_NS
            self._spins = self._spins % SPIN_CALLS + 1 if is_soon else 0
            fresh = self._engine.poll(SPIN_WAIT if self._spins == SPIN_CALLS else 0)
            events, self._unclaimed = [*(self._unclaimed or ()), *fresh], None
            self._asked_ns = 0 if events else time.monotonic_ns()
        found: dict[str, list[bytes]] = {}
        for event in events:
            if isinstance(event, railio.Notification) and event.error is None:
                found.setdefault(event.sender, []).append(event.payload)
        return found

    def _drain(self) -> bool:
        with self._lock:
            if self._unclaimed is None or self._engine.closed:
                return False
            self._unclaimed.extend(self._engine.poll())
            return True
