"""An agent's notifications, until its owner takes them."""

import collections
import threading
import time
import weakref
from collections.abc import Callable

import railio

MOST_UNCLAIMED = 1 << 16
DRAIN_INTERVAL = 0.05
# A caller that finds nothing this often, so soon each time, is spinning and would take a core from
# the worker that it waits for. The wait is short, since SGLang asks once for each of its requests.
SPIN_CALLS = 4
SPIN_INTERVAL_NS = 5_000
SPIN_WAIT = 0.0001


class Inbox:
    """An engine with too many unread events refuses notifications, and Ray never reads its own.

    So until the owner first asks, a thread empties the engine's queue, and keeps the newest.
    """

    def __init__(self, engine: railio.IOEngine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._unclaimed: collections.deque[railio.Event] | None
        self._unclaimed = collections.deque(maxlen=MOST_UNCLAIMED)
        self._spins = self._asked_ns = 0
        arguments = (weakref.WeakMethod(self._drain),)
        threading.Thread(target=_repeat, args=arguments, name="railio-nixl", daemon=True).start()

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


def _repeat(method: "weakref.WeakMethod[Callable[[], bool]]") -> None:
    while (call := method()) and call():
        del call
        time.sleep(DRAIN_INTERVAL)
