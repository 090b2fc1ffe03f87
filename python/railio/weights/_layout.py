"""Where a tensor's elements lie, and the strided copies between two such places. Pure."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

Ints = tuple[int, ...]
# The nested dimensions that `read_pages` takes.
MAX_ROW_DIMENSIONS = 4


class TensorInfo(NamedTuple):
    """A whole tensor's type, named as in NumPy and PyTorch, and its shape."""

    dtype: str
    shape: Ints


class Box(NamedTuple):
    """A rectangular part of a whole tensor."""

    offsets: Ints
    shape: Ints

    def __str__(self) -> str:
        return f"[{', '.join(f'{at}:{at + n}' for at, n in zip(*self, strict=True))}]"

    def intersection(self, other: Box) -> Box | None:
        starts = tuple(map(max, self.offsets, other.offsets))
        ends = (min(a + m, b + n) for a, m, b, n in zip(*self, *other, strict=True))
        shape = tuple(end - start for start, end in zip(starts, ends, strict=True))
        return Box(starts, shape) if all(n > 0 for n in shape) else None

    def along(self, axis: int, start: int, length: int) -> Box:
        offsets, shape = list(self.offsets), list(self.shape)
        offsets[axis], shape[axis] = start, length
        return Box(tuple(offsets), tuple(shape))

    def without(self, inner: Box) -> Iterator[Box]:
        rest = self
        for axis, (at, n, start, length) in enumerate(zip(*self, *inner, strict=True)):
            if at < start:
                yield rest.along(axis, at, start - at)
            if start + length < at + n:
                yield rest.along(axis, start + length, at + n - start - length)
            rest = rest.along(axis, start, length)

    def split(self, most: int, axis: int = 0) -> Iterator[Box]:
        """Parts of at most `most` elements, in order."""
        if math.prod(self.shape) <= most:
            yield self
            return
        length = max(1, most // math.prod(self.shape[axis + 1 :]))
        end = self.offsets[axis] + self.shape[axis]
        for start in range(self.offsets[axis], end, length):
            yield from self.along(axis, start, min(length, end - start)).split(most, axis + 1)


class Layout(NamedTuple):
    """The part of a whole tensor that one array holds. Strides are in bytes."""

    info: TensorInfo
    item_bytes: int
    box: Box
    strides: Ints

    def offset_of(self, part: Box) -> int:
        axes = zip(part.offsets, self.box.offsets, self.strides, strict=True)
        return sum((at - first) * stride for at, first, stride in axes)


def dense_strides(shape: Ints, item_bytes: int) -> Ints:
    return tuple(item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(4096)
def extent(layout: Layout) -> tuple[int, int]:
    """The range of its bytes, from its first element."""
    if 0 in layout.box.shape:
        return 0, 0
    steps = [(n - 1) * stride for n, stride in zip(layout.box.shape, layout.strides, strict=True)]
    return sum(min(0, step) for step in steps), sum(max(0, s) for s in steps) + layout.item_bytes


def _axes(layout: Layout) -> list[tuple[int, int]]:
    """The stride and the last index of each axis that has several elements, innermost first."""
    axes = zip(layout.strides, layout.box.shape, strict=True)
    return sorted((abs(stride), n - 1) for stride, n in axes if n > 1)


@functools.lru_cache(4096)
def may_overlap_itself(layout: Layout) -> bool:
    filled = layout.item_bytes
    for stride, last in _axes(layout):
        if stride < filled:
            return 0 not in layout.box.shape
        filled += stride * last
    return False


@functools.lru_cache(4096)
def share_a_byte(first: Layout, second: Layout, distance: int) -> bool:
    """`distance` is from the lowest byte of the first to that of the second."""
    # Seeks a sum of strides that is `distance`. Axes with one stride, a byte's too, are one term.
    terms = {1: [1 - second.item_bytes, first.item_bytes - 1]}
    for stride, last in _axes(first):
        terms.setdefault(stride, [0, 0])[1] += last
    for stride, last in _axes(second):
        terms.setdefault(stride, [0, 0])[0] -= last

    def reaches(rest: int, strides: list[int]) -> bool:
        if not strides:
            return rest == 0
        stride, *inner = strides
        low, high = (sum(s * terms[s][end] for s in inner) for end in (0, 1))
        least = max(terms[stride][0], -((high - rest) // stride))
        most = min(terms[stride][1], (rest - low) // stride)
        return any(reaches(rest - i * stride, inner) for i in range(least, most + 1))

    return reaches(distance, sorted(terms, reverse=True))


class Rows(NamedTuple):
    """The shape of a page in `read_pages`."""

    size: int
    counts: Ints
    local_strides: Ints
    remote_strides: Ints


class Copy(NamedTuple):
    """Pages, by their offsets from each side's first element."""

    rows: Rows
    local: list[int]
    remote: list[int]


def copy_of(part: Box, local: Layout, remote: Layout) -> Copy:
    """In the order of the source's memory, with axes joined wherever both sides allow it."""
    listed = zip(part.shape, local.strides, remote.strides, strict=True)
    # An element is an axis of bytes, so the first axis ends up as the longest contiguous run.
    axes = [(local.item_bytes, 1, 1)]
    for n, near, far in sorted(listed, key=lambda axis: abs(axis[2])):
        count, inner_near, inner_far = axes[-1]
        if (near, far) == (count * inner_near, count * inner_far):
            axes[-1] = count * n, inner_near, inner_far
        elif n > 1:
            axes.append((n, near, far))
    rows: list[tuple[int, int, int]] = []
    locals_, remotes = [local.offset_of(part)], [remote.offset_of(part)]
    for n, near, far in axes[1:]:
        if near > 0 and far > 0 and len(rows) < MAX_ROW_DIMENSIONS:
            rows.insert(0, (n, near, far))
        else:
            locals_ = [at + i * near for i in range(n) for at in locals_]
            remotes = [at + i * far for i in range(n) for at in remotes]
    counts, nears, fars = (tuple(row[column] for row in rows) for column in range(3))
    return Copy(Rows(axes[0][0], counts, nears, fars), locals_, remotes)
