"""The memory that a round moves between, and where its pages lie."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray
from workloads import Shape

Offsets = NDArray[np.int64]


def region_bytes(pool_bytes: int, regions: int) -> int:
    return pool_bytes // regions // mmap.PAGESIZE * mmap.PAGESIZE


class Placement:
    """Where one side keeps a shape's pages: shuffled, and the same for every engine."""

    def __init__(self, shape: Shape, pool_bytes: int, remote: bool) -> None:
        self.shape = shape
        self.row_stride = shape.remote_row_stride if remote and shape.rows > 1 else shape.piece
        self.stride = shape.rows * self.row_stride
        self.region_bytes = region_bytes(pool_bytes, shape.regions)
        self.pages = np.random.default_rng(int(remote)).choice(
            self.region_bytes // self.stride, (shape.transfers, shape.pages), replace=False
        )

    def offsets(self) -> Offsets:
        """In the pool: for each transfer, that of each of its pieces."""
        regions = np.arange(self.shape.regions)[:, None, None] * self.region_bytes
        rows = np.arange(self.shape.rows) * self.row_stride
        pages = self.pages[:, None, :, None] * self.stride
        return np.asarray(regions + pages + rows, np.int64).reshape(self.shape.transfers, -1)


class Pool:
    """It is all zeros between rounds, but for a source's pieces."""

    def __init__(self, size: int, on_gpu: bool, address: int | None) -> None:
        """`address` is that of host memory which an engine has allocated."""
        self.size, self.on_gpu = size, on_gpu
        self._words: Any
        if on_gpu:
            import torch

            self._words = torch.zeros(size // 8, dtype=torch.int64, device="cuda")
            self.address = int(self._words.data_ptr())
            self._synchronize()
            return
        # Not NumPy's own, which asks for huge pages that the ceilings do not have.
        memory: Any = (
            mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            if address is None
            else (ctypes.c_char * size).from_address(address)
        )
        self._words = np.frombuffer(memory, np.int64)
        self._words[:] = 0
        self.address = int(self._words.ctypes.data)

    def fill(self, placement: Placement) -> None:
        for pieces, index, pattern in self._pieces(placement):
            pieces[index] = pattern
        # Reading all of it leaves the pieces out of the caches, as the ceilings have theirs.
        self._words.max()
        self._synchronize()

    def check_and_clear(self, placement: Placement) -> None:
        for pieces, index, pattern in self._pieces(placement):
            if not (pieces[index] == pattern).all():
                raise ValueError("wrong byte in a page")
            pieces[index] = 0
        if self._words.min() or self._words.max():
            raise ValueError("wrong byte between the pages")
        self._synchronize()

    def _pieces(self, placement: Placement) -> Any:
        """In batches: a view with a row at every word, the rows of the pieces, and their words."""
        length = placement.shape.piece // 8
        starts = placement.offsets().ravel() // 8
        if self.on_gpu:
            import torch

            view = self._words.unfold(0, length, 1)
            starts = torch.as_tensor(starts, device="cuda")
        else:
            view = np.lib.stride_tricks.sliding_window_view(self._words, length, writeable=True)
        batch = max(1, (1 << (24 if self.on_gpu else 15)) // length)
        for first in range(0, len(starts), batch):
            index = starts[first : first + batch]
            words = first * length, (first + len(index)) * length
            counts = torch.arange(*words, device="cuda") if self.on_gpu else np.arange(*words)
            # No byte is zero, and each word depends on its place in the stream.
            pattern = counts * 0x1E3779B97F4A7C15 | 0x0101010101010101
            yield view, index, pattern.reshape(-1, length)

    def _synchronize(self) -> None:
        if self.on_gpu:
            import torch

            torch.cuda.synchronize()
