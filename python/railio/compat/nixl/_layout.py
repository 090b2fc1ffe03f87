"""From NIXL's lists and indices to one railio transfer, with no loop over descriptors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import railio

from ._memory import AddressMap, Ints
from .bindings import nixlInvalidParamError, nixlNotFoundError

MOST_ROWS = 1 << 12
MOST_GROUPS = 64


class Blocks(NamedTuple):
    """For each block: its region's number, its offset there, and its length."""

    region: Ints
    offset: Ints
    length: Ints

    def take(self, indices: Any) -> Blocks:
        return Blocks(self.region[indices], self.offset[indices], self.length[indices])

    @staticmethod
    def locate(rows: Ints, regions: AddressMap, owner: str) -> Blocks:
        """From rows of address and length. An empty block lies in no region."""
        length = rows[:, 1].copy()
        if length.all():
            return Blocks(*regions.locate(rows[:, 0], length, owner), length)
        blocks, real = Blocks(np.full_like(length, -1), np.zeros_like(length), length), length != 0
        blocks.region[real], blocks.offset[real] = regions.locate(
            rows[real, 0], length[real], owner
        )
        return blocks


class PreparedList:
    """Blocks in runs. A run's blocks have one region, one length and one stride."""

    def __init__(self, heads: Blocks, strides: Ints, counts: Ints, flat: Blocks | None) -> None:
        self.heads, self.strides = heads, strides
        self.ends = np.cumsum(counts)
        self.starts = self.ends - counts
        self.size = int(counts.sum())
        self._flat = flat
        self.has_runs = 2 * len(counts) <= self.size
        # The region and the length, if all blocks have the same.
        is_uniform = self.size and np.ptp(heads.region) == np.ptp(heads.length) == 0
        self.uniform = (int(heads.region[0]), int(heads.length[0])) if is_uniform else None

    @staticmethod
    def of_blocks(blocks: Blocks) -> PreparedList:
        """Finds the runs in a plain list."""
        region, offset, length = blocks
        step = np.diff(offset)
        # Whether each block continues the run of the one before it.
        joined = (np.diff(region) == 0) & (np.diff(length) == 0) & (step >= length[1:])
        repeats = step[1:] == step[:-1]
        joined &= np.append(repeats, False) | np.append(False, repeats)
        joined[1:] &= repeats | ~joined[:-1]
        starts = np.flatnonzero(np.append(True, ~joined)[: len(offset)])
        strides = np.append(np.where(joined, step, 0), 0)[starts]
        return PreparedList(
            blocks.take(starts), strides, np.diff(starts, append=len(offset)), blocks
        )

    @staticmethod
    def of_runs(rows: Ints, regions: AddressMap, owner: str) -> PreparedList:
        """From rows of address, length, device, stride and count."""
        address, length, _, stride, count = rows.T
        extent = (count - 1.0) * stride + length
        valid = (count > 0) & (length >= 0) & ((stride >= length) | (count == 1)) & (extent < 2**62)
        if not valid.all():
            at = valid.argmin()
            raise nixlNotFoundError(
                f"run {at} is impossible: {count[at]} blocks of {length[at]} bytes, "
                f"at a stride of {stride[at]}"
            )
        spans = np.stack([address, ((count - 1) * stride + length) * (length > 0)], 1)
        heads = Blocks.locate(spans, regions, owner)._replace(length=length.copy())
        return PreparedList(heads, stride * (count > 1), count.copy(), None)

    def run_of(self, indices: Any) -> Any:
        return np.searchsorted(self.ends, indices, "right")

    def blocks(self, indices: Any) -> Blocks:
        if self._flat is not None:
            return self._flat.take(indices)
        runs = self.run_of(indices)
        region, offset, length = self.heads.take(runs)
        return Blocks(region, offset + (indices - self.starts[runs]) * self.strides[runs], length)

    def offsets(self, indices: Any) -> Ints:
        return self._flat.offset.take(indices) if self._flat else self.blocks(indices).offset

    def pages(self, table: Any) -> tuple[Blocks, railio.Pages] | None:
        """If each row of indices lies in one run, and all are the first row shifted."""
        pages = table[0] - table[0].min()
        origins = table[:, 0] - pages[0]
        runs = self.run_of(origins)
        if origins.min() < 0 or (origins + pages.max() >= self.ends[runs]).any():
            return None
        if len(table) > 1 and not np.array_equal(
            table - origins[:, None], np.broadcast_to(pages, table.shape)
        ):
            return None
        blocks = self.blocks(origins)
        return blocks, railio.Pages(pages, self.strides[runs], blocks.offset)


@dataclass(frozen=True, slots=True)
class Request:
    """A transfer on pairs of regions, which go by their numbers."""

    local_regions: list[int]
    remote_regions: list[int]
    # Either two Pages and a size, or the offsets at each side, the sizes, and the pairs.
    is_paged: bool
    local: Any
    remote: Any
    rest: tuple[Any, ...]
    descriptor_count: int
    total_bytes: int


def _check_lengths(local: Ints, remote: Ints) -> None:
    if len(local) != len(remote):
        raise nixlInvalidParamError(
            f"{len(local)} local descriptors, but {len(remote)} remote ones"
        )
    if not np.array_equal(local, remote):
        at = (local != remote).argmax()
        raise nixlInvalidParamError(
            f"a local block of {local[at]} bytes is paired with a remote one of {remote[at]}"
        )


def _one_pair(regions: tuple[int, int], local: Ints, remote: Ints, length: int) -> Request:
    sides = railio.Pages(local, 1), railio.Pages(remote, 1)
    return Request(
        [regions[0]], [regions[1]], True, *sides, (length,), len(local), len(local) * length
    )


def request_for_blocks(local: Blocks, remote: Blocks) -> Request:
    _check_lengths(local.length, remote.length)
    totals = len(local.length), int(local.length.sum())
    if not local.length.all():
        real = np.flatnonzero(local.length)
        local, remote = local.take(real), remote.take(real)
    if len(local.length) == 0:
        return Request([], [], False, None, None, (), *totals)
    changes = (local.region[1:] != local.region[:-1]) | (remote.region[1:] != remote.region[:-1])
    starts = np.append(0, np.flatnonzero(changes) + 1)
    if len(starts) == 1 and local.length.max() * len(local.length) == totals[1]:
        regions = int(local.region[0]), int(remote.region[0])
        request = _one_pair(regions, local.offset, remote.offset, int(local.length[0]))
        return replace(request, descriptor_count=totals[0])
    pairs = np.stack([local.region[starts], remote.region[starts]], 1)
    distinct, which = np.unique(pairs, axis=0, return_inverse=True)
    rest = local.length, np.repeat(which.ravel(), np.diff(starts, append=len(local.length)))
    ours, theirs = distinct.T.tolist()
    return Request(ours, theirs, False, local.offset, remote.offset, rest, *totals)


def _indices(given: Any, prepared: PreparedList, side: str) -> Any:
    indices = np.asarray(given)
    if indices.ndim != 1 or indices.size == 0 or indices.dtype.kind not in "iu":
        raise nixlInvalidParamError(f"the {side} indices must be a flat list of 1 or more integers")
    if indices.dtype != np.int32:
        indices = indices.astype(np.int64, copy=False)
    # Unsigned, a negative index is past the end too.
    unsigned = indices.view(np.uint32 if indices.itemsize == 4 else np.uint64)
    at = unsigned.argmax()
    if indices[at] < 0 or indices[at] >= prepared.size:
        raise nixlInvalidParamError(
            f"{side} index {indices[at]} is outside its list of {prepared.size} blocks"
        )
    return indices


def _leading_in_one_run(prepared: PreparedList, indices: Any) -> int:
    run = prepared.run_of(indices[0])
    start, end = int(prepared.starts[run]), int(prepared.ends[run])
    head = indices[: end - start + 1]
    outside = (head < start) | (head >= end)
    return int(outside.argmax()) if outside.any() else len(head)


def _width(local: PreparedList, ours: Any, remote: PreparedList, theirs: Any) -> int:
    return min(_leading_in_one_run(local, ours), _leading_in_one_run(remote, theirs))


def _tables(
    local: PreparedList, ours: Any, remote: PreparedList, theirs: Any
) -> Iterator[tuple[Any, Any]]:
    """Ways to lay out both sides' indices, so that each row might be one layer's blocks."""
    width = _width(local, ours, remote, theirs)
    if len(ours) % width == 0:
        yield ours.reshape(-1, width), theirs.reshape(-1, width)
    # Cache groups that share their layers' memory come one after another, each with its own width.
    runs = local.run_of(ours[::width][: MOST_ROWS + 1])
    rows = int((runs[1:] == runs[0]).argmax()) + 1 if len(runs) > 1 else 1
    near: list[Any] = []
    far: list[Any] = []
    while rows > 1 and len(near) < MOST_GROUPS and (size := rows * width) <= len(ours):
        near.append(ours[:size].reshape(rows, width))
        far.append(theirs[:size].reshape(rows, width))
        ours, theirs = ours[size:], theirs[size:]
        if len(ours) == 0:
            yield np.hstack(near), np.hstack(far)
            return
        width = _width(local, ours, remote, theirs)


def _request_for_table(
    local: PreparedList, ours: Any, remote: PreparedList, theirs: Any
) -> Request | None:
    """Servers pick the same blocks from the run of each layer, which is one paged transfer."""
    rows, width = ours.shape
    # Each row is a pair of regions, which costs as much as several blocks.
    if rows > min(64 * width, MOST_ROWS):
        return None
    near = local.pages(ours)
    far = near and remote.pages(theirs)
    if near is None or far is None or not near[0].length.all():
        return None
    sizes = near[0].length
    _check_lengths(sizes, far[0].length)
    regions = near[0].region.tolist(), far[0].region.tolist()
    return Request(*regions, True, near[1], far[1], (sizes,), ours.size, int(sizes.sum()) * width)


def request_for_indices(
    local: PreparedList, local_indices: Any, remote: PreparedList, remote_indices: Any
) -> Request:
    ours = _indices(local_indices, local, "local")
    theirs = _indices(remote_indices, remote, "remote")
    if len(ours) != len(theirs):
        raise nixlInvalidParamError(f"{len(ours)} local indices, but {len(theirs)} remote ones")
    if local.has_runs and remote.has_runs:
        for near, far in _tables(local, ours, remote, theirs):
            if request := _request_for_table(local, near, remote, far):
                return request
    if local.uniform and remote.uniform and local.uniform[1] == remote.uniform[1] > 0:
        pair = local.uniform[0], remote.uniform[0]
        return _one_pair(pair, local.offsets(ours), remote.offsets(theirs), local.uniform[1])
    return request_for_blocks(local.blocks(ours), remote.blocks(theirs))
