"""Other agents: their metadata, and the connections to them."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass, field

import numpy as np

import railio

from ._memory import AddressMap, Ints, region_name
from .bindings import nixlMismatchError, nixlNotFoundError

FORMAT = 1


@dataclass(frozen=True)
class Metadata:
    """As bytes, it is a line of JSON and then the rows of an AddressMap."""

    name: str
    id: int
    # It holds the engine's key, unless a secret is set.
    endpoint: str = field(repr=False)
    version: int
    rows: Ints

    def pack(self) -> bytes:
        head = json.dumps(["railio", FORMAT, self.name, self.id, self.endpoint, self.version])
        return head.encode() + b"\n" + self.rows.astype("<i8").tobytes()

    @staticmethod
    def unpack(packed: bytes) -> Metadata:
        head, _, rows = bytes(packed).partition(b"\n")
        try:
            fields = json.loads(head)
            match fields:
                case ["railio", 1, str(name), int(id), str(endpoint), int(version)]:
                    table = np.frombuffer(rows, "<i8").reshape(-1, 3)
                    return Metadata(name, id, endpoint, version, table)
                case ["railio", int(), *_] if fields[1] != FORMAT:
                    raise nixlMismatchError(
                        f"the metadata has format {fields[1]}, and this railio reads {FORMAT}"
                    )
        except (ValueError, RecursionError):
            pass
        # The cause is not chained, since it may quote the key.
        raise nixlMismatchError("this is not railio's metadata; both sides must run railio")


class RemoteAgent:
    """One incarnation of an agent, from `add_remote_agent` until it is removed."""

    def __init__(self, engine: railio.IOEngine, metadata: Metadata) -> None:
        self.name, self.id = metadata.name, metadata.id
        self.is_removed = False
        self._engine = engine
        self._endpoint = metadata.endpoint
        self._connection = engine.connect(metadata.endpoint, wait=False)
        # Why the last attempt to connect failed, while the next is under way.
        self._failure: railio.Error | None = None
        # After a look-up has timed out: a round trip, which ends when the peer answers again.
        self._probe: railio.Transfer | None = None
        self._lock = threading.Lock()
        self._attached: dict[int, railio.RemoteRegion] = {}
        self._version = metadata.version
        self.map = AddressMap(metadata.rows)

    def update(self, metadata: Metadata) -> None:
        """Older metadata is ignored: whatever it lists that is still open, the newer lists too."""
        with self._lock:
            if metadata.version > self._version:
                self._version, self.map = metadata.version, AddressMap(metadata.rows)
                numbers = set(metadata.rows[:, 2].tolist())
                self._attached = {n: each for n, each in self._attached.items() if n in numbers}
            if not self.is_reachable:
                self._failure = None
                self._connection = self._engine.connect(self._endpoint, wait=False)

    @property
    def is_reachable(self) -> bool:
        """True until it is known not to be. A lost peer that answers again is reachable again."""
        connection = self._connection
        if not connection.done:
            return self._failure is None
        return connection.error is None and connection.wait().alive

    def check_present(self) -> None:
        if self.is_removed:
            raise nixlNotFoundError(f"agent {self.name!r} has been removed")

    def peer(self) -> railio.Peer:
        """Waits only for the first attempt to connect, since vLLM calls on its model's thread."""
        connection = self._connection
        if self._failure and not connection.done:
            raise railio.Error(*self._failure.args)
        try:
            return connection.wait()
        except railio.Error as error:
            self._failure = railio.Error(*error.args)
            self._connection = self._engine.connect(self._endpoint, wait=False)
            raise

    def ping(self) -> railio.Transfer:
        """A round trip that the peer's application does not see."""
        return self.peer().renew([], 1)

    def regions(self, numbers: list[int]) -> list[railio.RemoteRegion]:
        """Those that are new cost one round trip together."""
        attached = self._attached
        if missing := set(numbers).difference(attached):
            peer = self.peer()
            if self._probe is not None and not self._probe.done:
                raise railio.Error("deadline", f"agent {self.name!r} has stopped answering")
            pending = {number: peer.region(region_name(number), wait=False) for number in missing}
            try:
                attached.update({number: each.wait() for number, each in pending.items()})
            except railio.Error as error:
                if error.code == "deadline":
                    self._probe = self.ping()
                raise
        return [attached[number] for number in numbers]
