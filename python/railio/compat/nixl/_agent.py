"""An agent that moves memory. Every call is safe from any thread."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import railio

from . import _descriptors, bindings
from ._config import choose_host, log
from ._errors import exception_for, translated
from ._handles import as_bytes, nixl_prepped_dlist_handle, nixl_xfer_handle
from ._layout import Blocks, PreparedList, Request, request_for_blocks, request_for_indices
from ._memory import AddressMap, LocalMemory
from ._notifications import Inbox
from ._remote import Metadata, RemoteAgent
from .bindings import nixlInvalidParamError, nixlNotFoundError, nixlRegDList, nixlXferDList

# Each stands for all of railio's backends.
BACKENDS = ("UCX", "LIBFABRIC")
IS_WRITE = {"WRITE": True, "READ": False}

Name = str | bytes
Backends = Sequence[str]
Notifications = dict[str, list[bytes]]


class _Started(NamedTuple):
    engine: railio.IOEngine
    memory: LocalMemory
    inbox: Inbox


def _text(name: Name) -> str:
    return name.decode() if isinstance(name, bytes) else name


class Agent:
    """The arguments that name backends choose nothing: railio takes the best for each peer."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.backends: dict[str, int] = {}
        self.notifs: Notifications = {}
        self._lock = threading.RLock()
        self._started: _Started | None = None
        self._remotes: dict[str, RemoteAgent] = {}

    def get_plugin_list(self) -> list[str]:
        return list(BACKENDS)

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return ["DRAM_SEG", "VRAM_SEG"] if backend in BACKENDS else []

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.get_plugin_mem_types(backend) if backend in self.backends else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return {}

    get_backend_params = get_plugin_params

    def create_backend(self, backend: str, initParams: object = None) -> None:
        """The first starts the engine, whose options come from the `RAILIO_` variables."""
        if backend not in BACKENDS:
            raise nixlNotFoundError(f"there is no backend {backend!r}; use {' or '.join(BACKENDS)}")
        with self._lock:
            if backend in self.backends:
                raise nixlInvalidParamError(f"the backend {backend} has been created already")
            if self._started is None:
                host, source = choose_host()
                try:
                    engine = railio.IOEngine(self.name, host)
                except railio.Error as error:
                    raise bindings.nixlBackendError(f"{error} (host {host}: {source})") from error
                self._started = _Started(engine, LocalMemory(engine), Inbox(engine))
                # A warning, since servers show no less, and a wrong guess is otherwise hard to see.
                log.warning(
                    "agent %r runs on railio, and listens at %s, port %d, from %s",
                    *(self.name, engine.host, engine.port, source),
                )
            self.backends[backend] = len(self.backends) + 1

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return _descriptors.list_of(nixlRegDList, descs, mem_type)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return _descriptors.list_of(nixlXferDList, descs, mem_type)

    def get_serialized_descs(self, descs: nixlXferDList | nixlRegDList) -> bytes:
        return _descriptors.serialize(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> nixlXferDList | nixlRegDList:
        return _descriptors.deserialize(serialized_descs)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Backends = ()
    ) -> nixlRegDList:
        """The memory must stay allocated until it is deregistered."""
        descs = _descriptors.required(nixlRegDList, reg_list, mem_type)
        if descs.getType() > bindings.VRAM_SEG:
            raise nixlNotFoundError(f"no backend of this agent takes {descs.getType().name}")
        with translated():
            self._running().memory.add(descs)
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Backends = ()) -> None:
        """On return, no peer can touch the memory again."""
        self._running().memory.remove(_descriptors.required(nixlRegDList, dereg_list, None))

    def get_agent_metadata(self) -> bytes:
        """Whoever has it can read and write all of this agent's registered memory."""
        return self._metadata().pack()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Backends = ()
    ) -> bytes:
        """All of the metadata."""
        return self.get_agent_metadata()

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """Starts to connect, and does not wait."""
        described = Metadata.unpack(metadata)
        if described.name == self.name:
            raise nixlInvalidParamError(f"the metadata has this agent's own name, {self.name!r}")
        self._add(described)
        return described.name.encode()

    def remove_remote_agent(self, agent: Name) -> None:
        """The connection stays until the peer ends, so adding it again is cheap."""
        if remote := self._remotes.pop(_text(agent), None):
            remote.is_removed = True

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        """False while the peer is lost."""
        try:
            remote = self._remote(agent)
            if descs is not None:
                Blocks.locate(descs.rows, remote.map, remote.name)
        except nixlNotFoundError:
            return False
        return remote.is_reachable

    def make_connection(self, remote_agent: Name, backends: Backends = ()) -> None:
        with translated():
            self._remote(remote_agent).peer()

    def prep_xfer_dlist(
        self, agent_name: Name, xfer_list: Any, mem_type: str | None = None, backends: Backends = ()
    ) -> nixl_prepped_dlist_handle:
        is_local = _text(agent_name) in ("", "NIXL_INIT_AGENT")
        remote = None if is_local else self._remote(agent_name)
        where = (remote.map, remote.name) if remote else (self._own_map(), self.name)
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if mem_type is None or xfer_list.dtype not in (np.uint64, np.int64):
                raise ValueError("runs need a mem_type, and an array of uint64 or int64")
            prepared = PreparedList.of_runs(xfer_list.astype(np.int64), *where)
        else:
            descs = _descriptors.required(nixlXferDList, xfer_list, mem_type)
            prepared = PreparedList.of_blocks(Blocks.locate(descs.rows, *where))
        return nixl_prepped_dlist_handle(prepared, remote)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: bytes = b"",
        backends: Backends = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        write, remote = IS_WRITE[operation], remote_xfer_side.remote
        ours, theirs = local_xfer_side.prepared(), remote_xfer_side.prepared()
        if local_xfer_side.remote is not None or remote is None:
            raise nixlInvalidParamError("the first list must be local, and the second an agent's")
        remote.check_present()
        request = request_for_indices(ours, local_indices, theirs, remote_indices)
        return self._handle(write, request, remote, notif_msg)

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: bytes = b"",
        backends: Backends = (),
    ) -> nixl_xfer_handle:
        write, remote = IS_WRITE[operation], self._remote(remote_agent)
        if not (isinstance(local_descs, nixlXferDList) and isinstance(remote_descs, nixlXferDList)):
            raise TypeError("both lists must come from get_xfer_descs")
        ours = Blocks.locate(local_descs.rows, self._own_map(), self.name)
        theirs = Blocks.locate(remote_descs.rows, remote.map, remote.name)
        return self._handle(write, request_for_blocks(ours, theirs), remote, notif_msg)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes = b"") -> str:
        return handle.post(notif_msg)

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        return handle.state()

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> bindings.nixlXferTelemetry:
        return handle.telemetry()

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        return next(iter(self.backends))

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def send_notif(
        self, remote_agent_name: Name, notif_msg: bytes, backend: str | None = None
    ) -> None:
        with translated():
            self._remote(remote_agent_name).peer().notify(as_bytes(notif_msg))

    def get_new_notifs(self, backends: Backends = ()) -> Notifications:
        return self._running().inbox.take()

    def update_notifs(self, backends: Backends = ()) -> Notifications:
        with self._lock:
            for sender, messages in self.get_new_notifs().items():
                self.notifs.setdefault(sender, []).extend(messages)
            return self.notifs

    def check_remote_xfer_done(
        self,
        remote_agent_name: Name,
        lookup_tag: bytes,
        backends: Backends = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        with self._lock:
            messages = self.update_notifs().get(_text(remote_agent_name), [])
            for at, message in enumerate(messages):
                if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                    del messages[at]
                    return True
            return False

    def _running(self) -> _Started:
        if self._started is None:
            raise nixlNotFoundError(f"agent {self.name!r} has no backend; call create_backend")
        return self._started

    def _own_map(self) -> AddressMap:
        return self._running().memory.snapshot()[1]

    def _metadata(self) -> Metadata:
        engine, memory, _ = self._running()
        version, regions = memory.snapshot()
        return Metadata(self.name, engine.id, engine.endpoint, version, regions.rows)

    def _add(self, metadata: Metadata) -> None:
        with self._lock:
            known = self._remotes.get(metadata.name)
            if known is not None and known.id == metadata.id:
                return known.update(metadata)
            if known is not None and known.is_reachable:
                raise bindings.nixlNotAllowedError(
                    f"another agent {metadata.name!r} is connected; remove it first"
                )
            self.remove_remote_agent(metadata.name)
            self._remotes[metadata.name] = RemoteAgent(self._running().engine, metadata)

    def _remote(self, agent: Name) -> RemoteAgent:
        name = _text(agent)
        if name == self.name:
            self._add(self._metadata())
        if (remote := self._remotes.get(name)) is None:
            raise nixlNotFoundError(f"agent {name!r} is not known; call add_remote_agent")
        return remote

    def _handle(
        self, write: bool, request: Request, remote: RemoteAgent, message: bytes
    ) -> nixl_xfer_handle:
        engine, memory, _ = self._running()
        local = memory.regions(request.local_regions)
        try:
            return nixl_xfer_handle(engine, write, request, local, remote, message)
        except railio.Error as error:
            raise exception_for(error) from error
