import collections
import operator
import threading

import railio

from .._draining import keep_draining
from ._status import TransferStatus
from ._types import PeerFailureEvent, PeerFailureReason

# The oldest is forgotten, since most programs never ask for any.
MOST_REMEMBERED = 1 << 16
# As in MORI, the newest is dropped, since the first failures say most about the cause.
MOST_FAILURES = 1024


def payload_for(uid: int) -> bytes:
    return (operator.index(uid) % (1 << 64)).to_bytes(8, "little")


class Inbound:
    """Peers' transfers that have ended, by sender and id, and the peers that were lost."""

    def __init__(self, engine: railio.IOEngine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._ended: collections.OrderedDict[tuple[str, bytes], railio.Error | None]
        self._ended = collections.OrderedDict()
        self._failures: collections.deque[PeerFailureEvent] = collections.deque()
        keep_draining(self._take_events)

    def pop(self, sender: str, uid: int) -> TransferStatus | None:
        self._take_events()
        with self._lock:
            try:
                return TransferStatus._ended(self._ended.pop((sender, payload_for(uid))))
            except KeyError:
                return None

    def pop_failure(self) -> PeerFailureEvent | None:
        self._take_events()
        with self._lock:
            return self._failures.popleft() if self._failures else None

    def _take_events(self) -> bool:
        """Says whether more may come."""
        with self._lock:
            for event in self._engine.poll():
                if isinstance(event, railio.Notification):
                    self._remember(event)
                elif isinstance(event, railio.PeerLost) and len(self._failures) < MOST_FAILURES:
                    reason, detail = PeerFailureReason.PEER_UNREACHABLE, str(event.error)
                    self._failures.append(PeerFailureEvent(event.name, reason, detail=detail))
        return not self._engine.closed

    def _remember(self, note: railio.Notification) -> None:
        """The payload has an id for each entry of its batch."""
        for start in range(0, len(note.payload), 8):
            key = note.sender, note.payload[start : start + 8]
            # Of several transfers under one id, a failure stays.
            self._ended[key] = self._ended.get(key) or note.error
            if len(self._ended) > MOST_REMEMBERED:
                self._ended.popitem(last=False)
