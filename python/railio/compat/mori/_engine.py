import functools
import itertools
import math
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import railio

from ._batch import Offsets, join_entries
from ._descriptors import EngineDesc, MemoryDesc
from ._inbound import Inbound, payload_for
from ._options import apply_log_level, log, notifies, options_for
from ._status import TransferStatus, wait_all
from ._types import (
    BackendConfig,
    BackendType,
    IOEngineConfig,
    MemoryLocationType,
    PeerFailureEvent,
    RdmaBackendConfig,
    StatusCode,
)

MOST_ATTACHED = 1 << 18


def _node_id() -> str:
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        boot_id = socket.gethostname()
    return os.environ.get("MORI_NODE_ID") or boot_id


def _start(key: str, options: dict[str, Any]) -> railio.IOEngine:
    """Where the NICs that are named cannot serve, it goes on with none."""
    try:
        return railio.IOEngine(key, **options)
    except railio.Error as error:
        if "nics" not in options:
            raise
        others = {name: value for name, value in options.items() if name != "nics"}
        engine = railio.IOEngine(key, backends=["shm", "tcp"], **others)
        log.warning("%s: MORI_RDMA_DEVICES cannot serve: %s", key, error.message)
        return engine


class IOEngine:
    """MORI's engine. Its settings are fixed by the first backend that is created."""

    def __init__(self, key: str, config: IOEngineConfig) -> None:
        apply_log_level()
        self._key = key
        self._config = config
        self._lock = threading.RLock()
        self._started: tuple[railio.IOEngine, Inbound] | None = None
        self._options: dict[str, object] = {}
        self._backends: set[BackendType] = set()
        self._notifies = False
        self._uids = itertools.count()
        self._region_ids = itertools.count()
        # Both by the `descriptor` of their MemoryDesc.
        self._regions: dict[str, railio.Region] = {}
        self._attached: dict[str, railio.RemoteRegion] = {}
        # By engine key: until when it counts as silent, and the error that it gave.
        self._silent: dict[str, tuple[float, tuple[str, ...]]] = {}

    def get_engine_desc(self) -> EngineDesc:
        engine = self._running()[0]
        where = _node_id(), socket.gethostname(), engine.host, engine.port, os.getpid()
        return EngineDesc(self._key, *where, engine.endpoint)

    def create_backend(self, type: BackendType, config: BackendConfig | None = None) -> None:
        """Any type lets railio choose among all its backends. With no NIC, it logs a warning."""
        if BackendType(type) == BackendType.Unknown:
            raise railio.Error("invalid_argument", "there is no backend of the type Unknown")
        rdma = config if isinstance(config, RdmaBackendConfig) else RdmaBackendConfig()
        with self._lock:
            engine = self._running(rdma)[0]
            self._backends.add(BackendType(type))
            if type != BackendType.RDMA:
                return
            self._notifies = notifies(rdma)
        if options_for(self._config, rdma) != self._options:
            log.warning("%s: the engine has started already, and keeps its settings", self._key)
        if not any(rail["backend"] == "rdma" for rail in engine.stats()["rails"]):
            log.warning(
                "%s: no RDMA NIC can serve, so it falls back to shared memory and TCP; "
                "`railio doctor` says why",
                self._key,
            )

    def remove_backend(self, type: BackendType) -> None:
        """With none left, new transfers fail."""
        self._backends.discard(type)

    def register_remote_engine(self, engine_desc: EngineDesc) -> None:
        """Starts to connect, and does not wait. A MemoryDesc alone would do."""
        self._running()[0].connect(engine_desc.endpoint, wait=False)

    def deregister_remote_engine(self, engine_desc: EngineDesc) -> None:
        """Ends the transfers and sessions with it."""
        with self._lock:
            theirs = [
                descriptor
                for descriptor, region in self._attached.items()
                if region.peer.name == engine_desc.key
            ]
            peers = {self._attached.pop(descriptor).peer for descriptor in theirs}
        for peer in peers:
            peer.close()

    def register_memory(
        self, ptr: int, size: int, device_id: int, mem_loc: MemoryLocationType
    ) -> MemoryDesc:
        """The memory must stay allocated until `deregister_memory`. Its kind is detected."""
        return self._describe(self._running()[0].register_address(ptr, size), device_id)

    def register_torch_tensor(self, tensor: Any) -> MemoryDesc:
        """The tensor is kept alive, and need not be contiguous."""
        region = self._running()[0].register(tensor, gaps=True)
        return self._describe(region, tensor.device.index if region.on_gpu else -1)

    def deregister_memory(self, mem_desc: MemoryDesc) -> None:
        """On return, nothing touches the memory again."""
        if region := self._regions.pop(mem_desc.descriptor, None):
            region.close()

    def allocate_transfer_uid(self) -> int:
        with self._lock:
            return next(self._uids)

    def write(
        self,
        local: MemoryDesc,
        local_offset: int,
        remote: MemoryDesc,
        remote_offset: int,
        size: int,
        uid: int,
    ) -> TransferStatus:
        return self._transfer(True, local, [local_offset], remote, [remote_offset], [size], uid)

    def read(
        self,
        local: MemoryDesc,
        local_offset: int,
        remote: MemoryDesc,
        remote_offset: int,
        size: int,
        uid: int,
    ) -> TransferStatus:
        return self._transfer(False, local, [local_offset], remote, [remote_offset], [size], uid)

    def batch_write(
        self,
        local: Sequence[MemoryDesc],
        local_offsets: Sequence[Offsets],
        remote: Sequence[MemoryDesc],
        remote_offsets: Sequence[Offsets],
        sizes: Sequence[Offsets],
        uids: Sequence[int],
    ) -> list[TransferStatus]:
        """One status for each entry. Entries for one peer travel together, and fail together."""
        return self._batch(True, local, local_offsets, remote, remote_offsets, sizes, uids)

    def batch_read(
        self,
        local: Sequence[MemoryDesc],
        local_offsets: Sequence[Offsets],
        remote: Sequence[MemoryDesc],
        remote_offsets: Sequence[Offsets],
        sizes: Sequence[Offsets],
        uids: Sequence[int],
    ) -> list[TransferStatus]:
        """One status for each entry. Entries for one peer travel together, and fail together."""
        return self._batch(False, local, local_offsets, remote, remote_offsets, sizes, uids)

    def create_session(
        self, local_mem: MemoryDesc, remote_mem: MemoryDesc
    ) -> "IOEngineSession | None":
        """With None, the log says why."""
        try:
            session = self._running()[0].session(*self._pair(local_mem, remote_mem))
        except railio.Error as error:
            log.error("%s: no session with %s: %s", self._key, remote_mem.engine_key, error)
            return None
        return IOEngineSession(self, session)

    def pop_inbound_transfer_status(
        self, remote_key: str, transfer_uid: int
    ) -> TransferStatus | None:
        """How a peer's transfer ended, once, if that peer has notifications on."""
        return self._running()[1].pop(remote_key, transfer_uid)

    def pop_peer_failure(self) -> PeerFailureEvent | None:
        """The oldest loss of a peer that has not been taken."""
        return self._running()[1].pop_failure()

    def wait_all(self, statuses: Sequence[TransferStatus], timeout_ms: float = -1) -> StatusCode:
        """The first failure, even if the time has run out while other transfers are under way.

        A negative time waits for ever, and 0 only looks.
        """
        return wait_all(statuses, timeout_ms)

    def _running(self, config: RdmaBackendConfig | None = None) -> tuple[railio.IOEngine, Inbound]:
        with self._lock:
            if self._started is None:
                self._options = options_for(self._config, config or RdmaBackendConfig())
                engine = _start(self._key, self._options)
                self._started = engine, Inbound(engine)
                weakref.finalize(self, engine.close)
            return self._started

    def _describe(self, region: railio.Region, device_id: int) -> MemoryDesc:
        descriptor = region.descriptor.hex()
        with self._lock:
            self._regions[descriptor] = region
            return MemoryDesc(
                engine_key=self._key,
                id=next(self._region_ids),
                device_id=device_id,
                data=region.address,
                size=region.size,
                loc=MemoryLocationType.GPU if region.on_gpu else MemoryLocationType.CPU,
                descriptor=descriptor,
            )

    def _pair(
        self, local: MemoryDesc, remote: MemoryDesc
    ) -> tuple[railio.Region, railio.RemoteRegion]:
        self._check_backend()
        own = self._regions.get(local.descriptor)
        if own is None:
            which = f"memory {local.id} of {local.engine_key}"
            raise railio.Error("not_found", f"the local side, {which}, is not open at {self._key}")
        theirs = self._attached.get(remote.descriptor)
        if theirs is not None and theirs.peer.alive:
            return own, theirs
        try:
            descriptor = bytes.fromhex(remote.descriptor)
        except ValueError:
            raise railio.Error("invalid_argument", "the remote MemoryDesc is damaged") from None
        theirs = self._attach(remote.engine_key, descriptor)
        with self._lock:
            if len(self._attached) >= MOST_ATTACHED:
                del self._attached[next(iter(self._attached))]
            self._attached[remote.descriptor] = theirs
        return own, theirs

    def _attach(self, key: str, descriptor: bytes) -> railio.RemoteRegion:
        """After a silent peer has held up one call, the next ones fail at once, for as long again.

        A request is a call for each of hundreds of regions, and each would wait in turn.
        """
        start = time.monotonic()
        with self._lock:
            self._silent = {name: each for name, each in self._silent.items() if each[0] > start}
            if key in self._silent:
                raise railio.Error(*self._silent[key][1])
        try:
            return self._running()[0].attach(descriptor)
        except railio.Error as error:
            if error.code in ("peer_lost", "deadline"):
                with self._lock:
                    self._silent[key] = 2 * time.monotonic() - start, error.args
            raise

    def _check_backend(self) -> None:
        if not self._backends:
            raise railio.Error("unsupported", f"{self._key} has no backend; call create_backend")

    def _how(self, uids: Sequence[int]) -> railio.How:
        notify = b"".join(map(payload_for, uids)) if self._notifies else None
        # MORI takes any pieces, and has no deadline. A peer that dies still ends the transfer.
        return railio.How(notify=notify, deadline=math.inf, allow_overlap=True)

    def _submit(self, call: Callable[..., railio.Transfer], uid: int) -> TransferStatus:
        how = self._how([uid])
        try:
            self._check_backend()
            return TransferStatus._watching(call(**how))
        except railio.Error as error:
            return TransferStatus._ended(error)

    def _transfer(
        self,
        write: bool,
        local: MemoryDesc,
        local_offsets: Offsets,
        remote: MemoryDesc,
        remote_offsets: Offsets,
        sizes: Offsets,
        uid: int,
    ) -> TransferStatus:
        call = functools.partial(
            self._move, write, [local], [remote], local_offsets, remote_offsets, sizes
        )
        return self._submit(call, uid)

    def _move(
        self,
        write: bool,
        local: Sequence[MemoryDesc],
        remote: Sequence[MemoryDesc],
        *pieces: Offsets,
        **how: Any,
    ) -> railio.Transfer:
        """`pieces` are the offsets at each side, the sizes, and optionally each piece's pair."""
        engine = self._running()[0]
        own, theirs = zip(*map(self._pair, local, remote), strict=True)
        move = engine.batch_write if write else engine.batch_read
        return move(own, pieces[0], theirs, *pieces[1:], **how)

    def _batch(self, write: bool, *lists: Sequence[Any]) -> list[TransferStatus]:
        if len({len(each) for each in lists}) != 1:
            error = railio.Error("invalid_argument", "a batch's six lists differ in length")
            return [TransferStatus._ended(error) for _ in range(max(map(len, lists)))]
        if len(lists[0]) > 1 and (transfer := self._joined(write, *lists)):
            return [TransferStatus._watching(transfer) for _ in lists[0]]
        return [self._transfer(write, *entry) for entry in zip(*lists, strict=True)]

    def _joined(
        self,
        write: bool,
        local: Sequence[MemoryDesc],
        local_offsets: Sequence[Offsets],
        remote: Sequence[MemoryDesc],
        remote_offsets: Sequence[Offsets],
        sizes: Sequence[Offsets],
        uids: Sequence[int],
    ) -> railio.Transfer | None:
        """None if it is refused, as with several peers. Each entry then gets its own answer."""
        if (joined := join_entries(local_offsets, remote_offsets, sizes)) is None:
            return None
        try:
            return self._move(write, local, remote, *joined, **self._how(uids))
        except railio.Error:
            return None


class IOEngineSession:
    """One local and one remote region. Local comes first, for reads too."""

    def __init__(self, engine: IOEngine, session: railio.Session) -> None:
        self._engine = engine
        self._session = session

    def allocate_transfer_uid(self) -> int:
        return self._engine.allocate_transfer_uid()

    def write(self, local_offset: int, remote_offset: int, size: int, uid: int) -> TransferStatus:
        return self.batch_write([local_offset], [remote_offset], [size], uid)

    def read(self, local_offset: int, remote_offset: int, size: int, uid: int) -> TransferStatus:
        return self.batch_read([local_offset], [remote_offset], [size], uid)

    def batch_write(
        self, local_offsets: Offsets, remote_offsets: Offsets, sizes: Offsets, uid: int
    ) -> TransferStatus:
        call = functools.partial(self._session.batch_write, local_offsets, remote_offsets, sizes)
        return self._engine._submit(call, uid)

    def batch_read(
        self, local_offsets: Offsets, remote_offsets: Offsets, sizes: Offsets, uid: int
    ) -> TransferStatus:
        call = functools.partial(self._session.batch_read, local_offsets, remote_offsets, sizes)
        return self._engine._submit(call, uid)

    def alive(self) -> bool:
        return self._session.alive
