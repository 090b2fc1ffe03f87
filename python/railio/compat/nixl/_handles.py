"""The handles of prepared lists and of transfers."""

from __future__ import annotations

import contextlib
import math
import threading
import time

import railio

from . import bindings
from ._errors import exception_for
from ._layout import PreparedList, Request
from ._remote import RemoteAgent

# How long a release waits for a silent peer's fence, after the transfer itself has given up on it.
FENCE_WAIT = 0.1
# A caller that asks again this soon is spinning, and would take a core from the engine's worker.
SPIN_INTERVAL_NS = 50_000
SPIN_WAIT = 0.001


def as_bytes(message: bytes | str) -> bytes:
    return message.encode() if isinstance(message, str) else message


class nixl_prepped_dlist_handle:
    """A list whose addresses have been looked up. `remote` is None for the local side."""

    __slots__ = ("__weakref__", "_list", "remote")

    def __init__(self, prepared: PreparedList, remote: RemoteAgent | None) -> None:
        self._list: PreparedList | None = prepared
        self.remote = remote

    def prepared(self) -> PreparedList:
        if (prepared := self._list) is None:
            raise bindings.nixlInvalidParamError("the prepared list has been released")
        return prepared

    def release(self) -> None:
        self._list = self.remote = None


class nixl_xfer_handle:
    """A transfer that can be posted again and again. If it is dropped, the transfer goes on."""

    def __init__(
        self,
        engine: railio.IOEngine,
        write: bool,
        request: Request,
        local: list[railio.Region],
        remote: RemoteAgent,
        message: bytes | str,
    ) -> None:
        self._engine, self._write, self._request, self._remote = engine, write, request, remote
        self._regions = local, remote.regions(request.remote_regions)
        self._message = as_bytes(message)
        self._lock = threading.Lock()
        self._transfer: railio.Transfer | None = None
        self._fence: railio.Transfer | None = None
        self._is_released = False
        self._posted_ns = self._post_ns = self._asked_ns = 0

    def post(self, message: bytes | str) -> str:
        with self._lock:
            if self._is_released:
                raise bindings.nixlInvalidParamError("the transfer's handle has been released")
            self._remote.check_present()
            if self._transfer is not None and not self._transfer.done:
                raise bindings.nixlRepostActiveError("the handle's last transfer is under way")
            self._message = as_bytes(message) or self._message
            self._posted_ns = time.monotonic_ns()
            # A post that is refused must not leave the last one's success to be found.
            self._transfer = None
            try:
                self._transfer = self._submit()
            except railio.Error as error:
                raise exception_for(error) from error
            self._post_ns = time.monotonic_ns() - self._posted_ns
        return "PROC"

    def state(self) -> str:
        transfer = self._posted()
        if self._remote.is_removed:
            transfer.cancel()
        if time.monotonic_ns() - self._asked_ns < SPIN_INTERVAL_NS:
            with contextlib.suppress(railio.Error, TimeoutError):
                transfer.wait(SPIN_WAIT)
        if not transfer.done:
            self._asked_ns = time.monotonic_ns()
            return "PROC"
        if error := transfer.error:
            raise exception_for(error)
        return "DONE"

    def telemetry(self) -> bindings.nixlXferTelemetry:
        if self.state() != "DONE":
            raise bindings.nixlRepostActiveError("the transfer is under way")
        post, request = self._post_ns // 1000, self._request
        whole = max(post, round(sum(self._posted().times or ()) * 1e6))
        return bindings.nixlXferTelemetry(
            self._posted_ns // 1000, post, whole, request.total_bytes, request.descriptor_count
        )

    def release(self) -> None:
        """Stops the transfer, and returns only when none of its bytes can move."""
        with self._lock:
            if self._transfer is not None and not self._is_released:
                self._transfer.cancel()
                with contextlib.suppress(railio.Error):
                    self._transfer.wait()
                if self._write and (error := self._transfer.error) and error.code == "peer_lost":
                    self._await_fence()
            self._is_released = True

    def _posted(self) -> railio.Transfer:
        if (transfer := self._transfer) is None:
            raise bindings.nixlNotPostedError("the handle has not been posted")
        return transfer

    def _submit(self) -> railio.Transfer:
        engine, request, (local, remote) = self._engine, self._request, self._regions
        if not local:
            return (
                self._remote.peer().notify(self._message) if self._message else self._remote.ping()
            )
        if request.is_paged:
            move = engine.write_pages if self._write else engine.read_pages
        else:
            move = engine.batch_write if self._write else engine.batch_read  # type: ignore[assignment]
        # NIXL takes any pieces, and has no deadline. A peer that dies still ends the transfer.
        how = railio.How(notify=self._message or None, deadline=math.inf, allow_overlap=True)
        return move(local, request.local, remote, request.remote, *request.rest, **how)

    def _await_fence(self) -> None:
        """A later request to the peer ends only once that write is fenced, or the peer is lost."""
        with contextlib.suppress(railio.Error, TimeoutError):
            if self._fence is None or self._fence.error:
                self._fence = self._remote.ping()
            self._fence.wait(FENCE_WAIT)
            return
        if self._remote.is_reachable:
            raise bindings.nixlBackendError(
                f"agent {self._remote.name!r} has not confirmed that the write has stopped; "
                "release the handle again later"
            )
