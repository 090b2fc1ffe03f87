"""What programs use of NIXL's `_bindings`: its exceptions, constants and lists of descriptors."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._real import real_nixl

DEFAULT_COMM_PORT = 8888
NIXL_INIT_AGENT = ""


class nixlBackendError(Exception):
    """A transfer or a registration has failed."""


class nixlCancelledError(Exception):
    """The transfer's handle was released while it was under way."""


class nixlInvalidParamError(Exception):
    """The arguments do not fit each other."""


class nixlMismatchError(Exception):
    """The bytes were not made by this interface."""


class nixlNoTelemetryError(Exception):
    """Never raised, since telemetry is always on."""


class nixlNotAllowedError(Exception):
    """Another agent has that name."""


class nixlNotFoundError(Exception):
    """There is no such agent, backend or registered memory."""


class nixlNotPostedError(Exception):
    """The handle has not been given to `transfer`."""


class nixlNotSupportedError(Exception):
    """NIXL has this, and railio does not."""


class nixlRemoteDisconnectError(Exception):
    """The peer is lost, or has restarted."""


class nixlRepostActiveError(Exception):
    """The handle's last transfer is still under way."""


class nixlUnknownError(Exception):
    """Never raised."""


class nixl_mem_t(enum.IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG = nixl_mem_t


@dataclass(frozen=True, slots=True)
class nixlXferTelemetry:
    """Times are in microseconds."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int


class _DescriptorList:
    """Rows of address, length and device. As in NIXL, it has no `len`, and so is always true."""

    def __init__(self, type: nixl_mem_t, descs: Any = ()) -> None:
        self._type = nixl_mem_t(type)
        if not isinstance(descs, np.ndarray):
            descs = np.array(descs, np.uint64) if len(descs) else np.zeros((0, 3), np.uint64)
        if descs.dtype not in (np.uint64, np.int64) or descs.shape[1:] != (3,):
            raise ValueError(
                f"descs must be N x 3, of uint64 or int64; it is {descs.shape}, of {descs.dtype}"
            )
        self.rows: NDArray[np.int64] = descs.astype(np.int64)

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return len(self.rows)

    def isEmpty(self) -> bool:
        return len(self.rows) == 0

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(self.rows[index].tolist())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self._type == other._type and np.array_equal(self.rows, other.rows)


class nixlXferDList(_DescriptorList):
    """One side of a transfer."""


class nixlRegDList(_DescriptorList):
    """Memory to register. Only storage backends read a descriptor's text, so it is not kept."""

    def __init__(self, type: nixl_mem_t, descs: Any = ()) -> None:
        super().__init__(type, descs if isinstance(descs, np.ndarray) else [d[:3] for d in descs])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return *super().__getitem__(index), b""

    def trim(self) -> nixlXferDList:
        return nixlXferDList(self._type, self.rows)


def __getattr__(name: str) -> Any:
    """Programs that use storage reach further into the real NIXL."""
    if name.lower().startswith("nixl") and (real := real_nixl()):
        return getattr(real.nixlBind, name)
    raise AttributeError(f"railio's NIXL interface has no {name}, and no real NIXL gives it")


__all__ = [name for name in dir() if name.lower().startswith("nixl") or name.isupper()]
