"""Lists of descriptors from what callers give, and as bytes."""

import sys
from typing import Any, TypeVar

import numpy as np

from ._config import log
from .bindings import nixl_mem_t, nixlMismatchError, nixlRegDList, nixlXferDList

MEMORY_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}
_TAGS: dict[bytes, type[nixlXferDList | nixlRegDList]] = {
    b"railio-xfer-1": nixlXferDList,
    b"railio-reg-1": nixlRegDList,
}

L = TypeVar("L", nixlXferDList, nixlRegDList)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def list_of(kind: type[L], descs: Any, mem_type: str | None) -> L | None:
    """As in NIXL, input of the wrong form gives None."""
    if isinstance(descs, kind):
        return descs
    if isinstance(descs, nixlXferDList | nixlRegDList):
        reason = f"it is a {type(descs).__name__}"
    elif _is_tensor(descs) or _is_tensor(descs[0]):
        tensors = [descs] if _is_tensor(descs) else descs
        if all(t.is_contiguous() and t.device == tensors[0].device for t in tensors):
            device = tensors[0].get_device()
            rows = [(t.data_ptr(), t.numel() * t.element_size(), max(device, 0)) for t in tensors]
            return kind(MEMORY_TYPES["DRAM" if device < 0 else "VRAM"], rows)
        reason = "tensors must be contiguous, and on one device"
    elif mem_type is None:
        reason = "mem_type is missing"
    else:
        width = 4 if kind is nixlRegDList else 3
        is_array = isinstance(descs, np.ndarray) and descs.shape[1:] == (3,)
        if is_array or (isinstance(descs[0], tuple) and len(descs[0]) == width):
            return kind(MEMORY_TYPES[mem_type], descs)
        reason = f"it takes tuples of {width} items, an N x 3 array, or tensors"
    log.error("cannot make a %s: %s", kind.__name__, reason)
    return None


def required(kind: type[L], descs: Any, mem_type: str | None) -> L:
    if (found := list_of(kind, descs, mem_type)) is None:
        raise TypeError(f"the descriptors make no {kind.__name__}; the log says why")
    return found


def serialize(descs: nixlXferDList | nixlRegDList) -> bytes:
    for tag, kind in _TAGS.items():
        if isinstance(descs, kind):
            return b"%s %d " % (tag, descs.getType()) + descs.rows.astype("<i8").tobytes()
    raise TypeError(f"only a list of descriptors can be serialized, not {type(descs).__name__}")


def deserialize(data: bytes) -> nixlXferDList | nixlRegDList:
    try:
        tag, memory_type, rows = bytes(data).split(b" ", 2)
        return _TAGS[tag](nixl_mem_t(int(memory_type)), np.frombuffer(rows, "<i8").reshape(-1, 3))
    except (KeyError, ValueError):
        raise nixlMismatchError(
            "these bytes are not descriptors of railio's; both sides must run railio"
        ) from None
