"""Finds the memory and the layout of arrays, tensors, DTensors and shards."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import Error, ErrorCode
from ._layout import Box, Ints, Layout, TensorInfo, extent


@dataclass(frozen=True)
class Shard:
    """A part of a tensor of `global_shape`, whose first element is the one at `offsets`."""

    tensor: Any
    global_shape: Sequence[int]
    offsets: Sequence[int]


class View(NamedTuple):
    address: int
    layout: Layout
    # The GPU's number, or -1.
    device: int
    is_writable: bool
    # A storage or an array. It keeps the memory allocated, and views of one may share a region.
    allocation: Any


def invalid(message: str) -> Error:
    return Error(ErrorCode.invalid_argument, message)


def _class(module: str, name: str) -> Any:
    """A framework that nobody has imported has no tensors."""
    return getattr(sys.modules.get(module), name, ())


@functools.lru_cache(4096)
def _layout(dtype: Any, shape: Ints, strides: Ints, unit: int) -> Layout:
    info = TensorInfo(str(dtype).removeprefix("torch."), tuple(shape))
    box = Box((0,) * len(shape), info.shape)
    return Layout(info, dtype.itemsize, box, tuple(stride * unit for stride in strides))


def _view_of_array(array: Any) -> View:
    if array.dtype.hasobject:
        raise invalid("it holds Python objects")
    address, is_read_only = array.__array_interface__["data"]
    layout = _layout(array.dtype, array.shape, array.strides, 1)
    return View(address, layout, -1, not is_read_only, array if array.base is None else array.base)


def _view_of_tensor(tensor: Any) -> View:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise invalid(f"it is on '{tensor.device}', not the host or a GPU")
    if tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        raise invalid("its values are not those in its memory; resolve or dequantize it first")
    try:
        address, storage, strides = tensor.data_ptr(), tensor.untyped_storage(), tensor.stride()
        end = storage.data_ptr() + storage.nbytes()
    except RuntimeError as error:
        raise invalid(f"it has no plain memory of its own: {error}") from error
    dtype = tensor.dtype
    layout = _layout(dtype, tensor.shape, strides, dtype.itemsize)
    _, size = extent(layout)
    if size > 0 and (address == 0 or address + size > end):
        raise invalid("it has no memory of its own, or its storage has been shrunk")
    return View(address, layout, tensor.get_device(), True, storage)


@functools.lru_cache(4096)
def _layout_of_shard(layout: Layout, whole: Ints, offsets: Ints) -> Layout:
    if layout.box.shape != layout.info.shape:
        raise invalid("a Shard takes a whole array or tensor")
    box = Box(offsets, layout.box.shape)
    if not len(whole) == len(offsets) == len(box.shape) or any(
        not 0 <= at <= size - n for at, n, size in zip(*box, whole, strict=True)
    ):
        raise invalid(f"a shard of shape {box.shape} at {offsets} does not fit in {whole}")
    return layout._replace(info=TensorInfo(layout.info.dtype, whole), box=box)


def _view_of_shard(shard: Shard) -> View:
    address, layout, *rest = view_of(shard.tensor)
    try:
        whole = tuple(map(operator.index, shard.global_shape))
        offsets = tuple(map(operator.index, shard.offsets))
    except TypeError as error:
        raise invalid(f"a Shard's global_shape and offsets are integers: {error}") from None
    return View._make((address, _layout_of_shard(layout, whole, offsets), *rest))


def _mesh_axes_in_order(placements: Sequence[Any], sizes: Ints) -> dict[int, list[int]]:
    """For each sharded dimension, the mesh's axes in the order in which they cut it."""
    orders: dict[int, list[int]] = {}
    for axis, placement in reversed(list(enumerate(placements))):
        if placement.is_replicate():
            continue
        if type(placement).__name__ not in ("Shard", "_StridedShard"):
            raise invalid(f"its placement is {placement!r}; redistribute it to Shard or Replicate")
        order = orders.setdefault(placement.dim, [])
        # FSDP over tensor parallelism cuts what `split_factor` ranks have already cut.
        position, parts = 0, 1
        while parts < getattr(placement, "split_factor", 1) and position < len(order):
            position, parts = position + 1, parts * sizes[order[position]]
        if parts != getattr(placement, "split_factor", 1):
            raise invalid(f"its placement {placement!r} is not one block; pass Shards instead")
        order.insert(position, axis)
    return orders


def _shard_of_dtensor(tensor: Any) -> Shard:
    with sys.modules["torch"].no_grad():
        local = tensor.to_local()
    mesh, shape = tensor.device_mesh, list(tensor.shape)
    offsets = [0] * len(shape)
    if (coordinate := mesh.get_coordinate()) is None:
        raise invalid("this rank is not in its mesh; leave it out here")
    for dim, axes in _mesh_axes_in_order(tensor.placements, mesh.shape).items():
        for axis in axes:
            # As torch.chunk, which leaves the last parts short or empty.
            chunk = -(-shape[dim] // mesh.shape[axis])
            start = min(shape[dim], chunk * coordinate[axis])
            offsets[dim], shape[dim] = offsets[dim] + start, min(chunk, shape[dim] - start)
    if local.numel() == 0 and 0 in shape:
        local = local.new_empty(shape)
    if list(local.shape) != shape:
        raise invalid(f"its placements give this rank {shape}, and it has {list(local.shape)}")
    return Shard(local, tensor.shape, offsets)


@functools.lru_cache(64)
def _viewer(kind: type) -> Callable[[Any], View]:
    if issubclass(kind, Shard):
        return _view_of_shard
    if issubclass(kind, _class("numpy", "ndarray")):
        return _view_of_array
    if issubclass(kind, _class("torch.distributed.tensor", "DTensor")):
        return lambda tensor: _view_of_shard(_shard_of_dtensor(tensor))
    if issubclass(kind, _class("torch", "Tensor")):
        return _view_of_tensor
    raise invalid(f"it is a {kind.__name__}, not an array, a tensor, a DTensor or a Shard")


def view_of(value: object) -> View:
    kind: type = type(value)
    return _viewer(kind)(value)


def views_of(tensors: Mapping[str, object]) -> list[View]:
    views = []
    for name, value in tensors.items():
        try:
            if not isinstance(name, str):
                raise invalid("its name is not a str")
            views.append(view_of(value))
        except Error as error:
            raise invalid(f"tensor {name!r}: {error.message}") from None
    return views


def _columns(values: list[Any], has_flags: bool) -> Iterator[Iterable[object]]:
    """All that the views of these values depend on, with no Python code for each."""
    kinds: list[Any] = list(map(type, values))
    yield kinds
    for kind in (distinct := dict.fromkeys(kinds)):
        own = values if len(distinct) == 1 else [each for each in values if type(each) is kind]

        def field(name: str, own: list[Any] = own) -> Iterator[Any]:
            return map(operator.attrgetter(name), own)

        viewer = _viewer(kind)
        if viewer is _view_of_array:
            yield from (map(id, own), *map(field, ("shape", "strides", "dtype", "flags.num")))
        elif viewer is _view_of_tensor:
            yield from map(field, ("shape", "dtype"))
            yield from (map(kind.data_ptr, own), map(kind.stride, own))
            yield from (map(kind.is_conj, own), map(kind.is_neg, own)) if has_flags else ()
        elif viewer is _view_of_shard:
            yield from (map(tuple, field("global_shape")), map(tuple, field("offsets")))
            yield from _columns(list(field("tensor")), has_flags)
        else:
            yield from (map(id, field("device_mesh")), field("placements"), field("shape"))
            yield from _columns(list(field("_local_tensor")), has_flags)


class Snapshot:
    """Tells whether a mapping still has the same views, far sooner than `views_of` could."""

    def __init__(self, tensors: Mapping[str, object], views: list[View]) -> None:
        self._names, self._views = list(tensors), views
        # They are held so that no id is reused.
        self._values = list(tensors.values())
        # Only a complex tensor, or its imaginary part, can be a conjugated or negated view.
        self._has_flags = any(
            "complex" in layout.info.dtype or layout.item_bytes not in layout.strides
            for layout in {view.layout for view in views}
        )
        self._columns = list(map(list, _columns(self._values, self._has_flags)))

    def matches(self, tensors: Mapping[str, object]) -> bool:
        if len(tensors) != len(self._names) or list(tensors) != self._names:
            return False
        # `views_of` names the tensor that is at fault.
        with contextlib.suppress(TypeError, RuntimeError):
            columns = zip(
                _columns(list(tensors.values()), self._has_flags), self._columns, strict=True
            )
            if all(all(map(operator.eq, new, old)) for new, old in columns):
                return True
        return all(a[:4] == b[:4] for a, b in zip(views_of(tensors), self._views, strict=True))
