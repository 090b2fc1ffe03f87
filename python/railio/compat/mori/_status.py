import contextlib
import time
from collections.abc import Sequence

import railio

from ._types import StatusCode

# MORI has no code for a deadline, back-pressure or a lost peer. They and the rest are ERR_RDMA_OP.
_CODES = {
    railio.ErrorCode.invalid_argument: StatusCode.ERR_INVALID_ARGS,
    railio.ErrorCode.denied: StatusCode.ERR_INVALID_ARGS,
    railio.ErrorCode.not_found: StatusCode.ERR_NOT_FOUND,
    railio.ErrorCode.stale: StatusCode.ERR_NOT_FOUND,
    railio.ErrorCode.closed: StatusCode.ERR_BAD_STATE,
    railio.ErrorCode.unsupported: StatusCode.ERR_BAD_STATE,
}


def _outcome(error: railio.Error | None) -> tuple[StatusCode, str]:
    if error is None:
        return StatusCode.SUCCESS, ""
    return _CODES.get(error.code, StatusCode.ERR_RDMA_OP), str(error)


class TransferStatus:
    """How a transfer stands. Once it has succeeded or failed, it touches no memory."""

    def __init__(self) -> None:
        self._transfer: railio.Transfer | None = None
        self._state = StatusCode.INIT, ""

    @classmethod
    def _watching(cls, transfer: railio.Transfer) -> "TransferStatus":
        status = cls()
        status._transfer = transfer
        status._state = StatusCode.IN_PROGRESS, ""
        return status

    @classmethod
    def _ended(cls, error: railio.Error | None) -> "TransferStatus":
        status = cls()
        status._state = _outcome(error)
        return status

    def _current(self) -> tuple[StatusCode, str]:
        transfer = self._transfer
        if transfer is not None and transfer.done:
            if self._state[0] < StatusCode.ERR_INVALID_ARGS:
                self._state = _outcome(transfer.error)
            self._transfer = None
        return self._state

    def Code(self) -> StatusCode:
        return self._current()[0]

    def Message(self) -> str:
        return self._current()[1]

    def Init(self) -> bool:
        return self.Code() == StatusCode.INIT

    def InProgress(self) -> bool:
        return self.Code() == StatusCode.IN_PROGRESS

    def Succeeded(self) -> bool:
        return self.Code() == StatusCode.SUCCESS

    def Failed(self) -> bool:
        return self.Code() >= StatusCode.ERR_INVALID_ARGS

    def Update(self, code: StatusCode, message: str) -> None:
        """Sets both, unless it has failed: the first error stays."""
        if not self.Failed():
            self._state = StatusCode(code), message

    def SetCode(self, code: StatusCode) -> None:
        self._state = StatusCode(code), self.Message()

    def SetMessage(self, message: str) -> None:
        self._state = self.Code(), message

    def Wait(self) -> None:
        self.WaitFor()

    def WaitFor(self, timeout_ms: float = -1) -> StatusCode:
        """A negative time waits for ever, and 0 only looks. If it runs out, gives IN_PROGRESS."""
        return wait_all([self], timeout_ms)

    def __repr__(self) -> str:
        return f"<TransferStatus {self.Code().name} {self.Message()!r}>"


def _wait(status: TransferStatus, deadline: float | None) -> None:
    while status.InProgress():
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            return
        if transfer := status._transfer:
            with contextlib.suppress(railio.Error, TimeoutError):
                transfer.wait(left)
        else:
            # The caller's own, which another of its threads will update.
            time.sleep(0.001)


def wait_all(statuses: Sequence[TransferStatus], timeout_ms: float) -> StatusCode:
    deadline = None if timeout_ms < 0 else time.monotonic() + timeout_ms / 1000
    for status in statuses:
        _wait(status, deadline)
    codes = [status.Code() for status in statuses]
    failure = next((code for code in codes if code >= StatusCode.ERR_INVALID_ARGS), None)
    return max(codes, default=StatusCode.SUCCESS) if failure is None else failure
