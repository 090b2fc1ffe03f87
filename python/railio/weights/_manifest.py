"""The list of a source's tensors, and its form on the wire."""

from __future__ import annotations

import json
import operator
import zlib
from dataclasses import dataclass

from .. import Error, ErrorCode, Region, RemoteRegion
from ._layout import Box, Ints, Layout, TensorInfo

# For each name: its layout, the number of its region, and the offset of its first element there.
Manifest = dict[str, tuple[Layout, int, int]]


@dataclass(eq=False)
class Source:
    """Tensors that can be read: a peer's, or those of files."""

    label: str
    manifest: Manifest
    regions: list[RemoteRegion] | list[Region]


def encode(manifest: Manifest) -> bytes:
    numbers: dict[Layout, int] = {}
    entries = manifest.values()
    layouts = [numbers.setdefault(entry[0], len(numbers)) for entry in entries]
    regions, offsets = ([entry[column] for entry in entries] for column in (1, 2))
    return zlib.compress(
        json.dumps([list(numbers), list(manifest), layouts, regions, offsets]).encode(), 1
    )


def decode(data: bytes, region_count: int) -> Manifest:
    def ints(values: list[int], count: int) -> Ints:
        if len(values) != count:
            raise ValueError("its lists differ in length")
        return tuple(map(operator.index, values))

    try:
        listed, names, numbers, regions, offsets = json.loads(zlib.decompress(data))
        layouts = [
            Layout(
                TensorInfo(str(dtype), ints(shape, len(shape))),
                operator.index(item_bytes),
                Box(*(ints(side, len(shape)) for side in box)),
                ints(strides, len(shape)),
            )
            for (dtype, shape), item_bytes, box, strides in listed
        ]
        regions, offsets = ints(regions, len(names)), ints(offsets, len(names))
        if max(regions, default=-1) >= region_count:
            raise ValueError("it names a region that has closed")
        entries = zip(map(layouts.__getitem__, numbers), regions, offsets, strict=True)
        return dict(zip(names, entries, strict=True))
    except (ValueError, TypeError, LookupError, zlib.error) as error:
        raise Error(ErrorCode.unsupported, f"its manifest cannot be read: {error}") from error
