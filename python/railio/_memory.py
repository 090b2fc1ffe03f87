"""Finds the bytes behind an object that is to be registered."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import invalid
from ._tensor_storage import StorageUse, guard_storage


class Memory(NamedTuple):
    address: int
    size: int
    writable: bool
    # What keeps it allocated and in place.
    owner: object
    storage_use: StorageUse | None = None


def span(shape: Sequence[int], byte_strides: Sequence[int], item_bytes: int, gaps: bool) -> int:
    """The bytes from the first element of a view to the end of its last."""
    if 0 in shape:
        raise invalid("the buffer is empty")
    steps = [(length - 1) * stride for length, stride in zip(shape, byte_strides, strict=True)]
    if any(step < 0 for step in steps):
        raise invalid(
            "the buffer has a negative stride, so its first element is not its first byte; "
            "register the array that it views"
        )
    filled = item_bytes
    for stride, step in sorted(zip(byte_strides, steps, strict=True)):
        if step > 0 and stride > filled and not gaps:
            raise invalid(
                f"the view has gaps (shape {tuple(shape)}, strides of {tuple(byte_strides)} bytes),"
                " and its region would take in the bytes between its elements; register a "
                "contiguous array, or pass gaps=True and address the elements by their strides"
            )
        filled += step
    return filled


def of_tensor(torch: Any, tensor: Any, gaps: bool) -> Memory:
    # Not by DLPack, which refuses fp8 in older releases, and any tensor that requires a gradient.
    if tensor.device.type not in ("cpu", "cuda"):
        raise invalid(f"the tensor is on '{tensor.device}', not the host or a HIP or CUDA GPU")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise invalid(f"the tensor is sparse or nested ({tensor.layout}); register its values")
    if tensor.is_conj() or tensor.is_neg():
        raise invalid("the tensor is a lazily conjugated or negated view; resolve it first")
    item_bytes = tensor.element_size()
    size = span(tensor.shape, [stride * item_bytes for stride in tensor.stride()], item_bytes, gaps)
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError as error:
        raise invalid(f"the tensor has no memory of its own: {error}") from error
    if address == 0 or address + size > storage.data_ptr() + storage.nbytes():
        raise invalid("the tensor has no memory of its own, or its storage has been shrunk")
    # The storage too, since assigning to `tensor.data` would let go of it.
    return Memory(address, size, True, (tensor, storage), guard_storage(torch, storage))


def memory_of(buffer: object, gaps: bool) -> Memory:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(buffer, torch.Tensor):
        return of_tensor(torch, buffer, gaps)
    array = _native.array_of(buffer)
    if array is None:
        raise invalid(
            f"{type(buffer).__name__} has neither the buffer protocol nor DLPack; "
            "register an array, a tensor or a bytearray, or use register_address"
        )
    size = span(array.shape, array.byte_strides, array.item_bytes, gaps)
    # An array from `tensor.numpy()` shares the tensor's storage, which needs the guard too.
    base = buffer
    while isinstance(base, memoryview) or hasattr(base, "__array_interface__"):
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    use = None
    if torch and isinstance(base, torch.Tensor):
        use = guard_storage(torch, base.untyped_storage())
    return Memory(array.address, size, array.writable, (buffer, array), use)
