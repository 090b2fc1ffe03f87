"""Checkpoints in the safetensors format, as a source.

A file is 8 bytes for the length of a JSON header, that header, and the tensors' bytes with no gaps.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import Error, ErrorCode, IOEngine, Region
from ._layout import Box, Layout, TensorInfo, dense_strides
from ._manifest import Manifest, Source
from ._tensors import invalid

# The format's own limit.
MAX_HEADER_BYTES = 100_000_000
DTYPES = {
    "BOOL": ("bool", 1),
    "BF16": ("bfloat16", 2),
    "C64": ("complex64", 8),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return found


def _entries(path: Path) -> Iterator[tuple[str, Layout, int]]:
    with path.open("rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        if length > min(size - 8, MAX_HEADER_BYTES):
            raise ValueError(f"it has {size} bytes, and its header claims {length}")
        header = json.loads(file.read(length), object_pairs_hook=_without_repeats)
    header.pop("__metadata__", None)
    position = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        (begin, end), shape = entry["data_offsets"], tuple(entry["shape"])
        # A type that is not listed is an error only if its tensor is asked for.
        dtype, item_bytes = DTYPES.get(entry["dtype"], (entry["dtype"], 0))
        if not all(type(number) is int and number >= 0 for number in (begin, end, *shape)):
            raise ValueError(f"tensor {name!r} has an offset or a size that is not a count")
        if begin != position or end < begin:
            raise ValueError(f"tensor {name!r} does not start where the one before it ends")
        if item_bytes and end - begin != math.prod(shape) * item_bytes:
            raise ValueError(f"tensor {name!r} has {end - begin} bytes for {dtype} {shape}")
        box, strides = Box((0,) * len(shape), shape), dense_strides(shape, item_bytes)
        yield name, Layout(TensorInfo(dtype, shape), item_bytes, box, strides), 8 + length + begin
        position = end
    if 8 + length + position != size:
        raise ValueError(f"it has {size} bytes, and its header describes {8 + length + position}")


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Checkpoint:
    """Each path is a file, the index of several, or a folder that has either."""

    def __init__(self, engine: IOEngine, paths: Sequence[Path]) -> None:
        self._engine = engine
        self._identities: dict[Path, tuple[int, ...]] = {}
        self._manifest: Manifest = {}
        self._files: list[Path] = []
        self._regions: list[Region] = []
        for path in paths:
            self._add(path)
        self.source = Source(", ".join(map(str, paths)), self._manifest, self._regions)

    def _add(self, path: Path, names: set[str] | None = None) -> None:
        try:
            if path.is_dir() and names is None:
                self._add_folder(path)
                return
            self._identities[path] = _identity(path)
            if not path.is_file():
                raise ValueError("it is not a regular file")
            if path.suffix == ".json" and names is None:
                self._add_index(path)
            else:
                self._add_file(path, names)
        except OSError as error:
            code = ErrorCode.denied if isinstance(error, PermissionError) else ErrorCode.not_found
            raise Error(code, f"cannot read {str(path)!r}: {error.strerror}") from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise invalid(f"{str(path)!r} is damaged, or is not safetensors: {cause}") from None

    def _add_folder(self, folder: Path) -> None:
        found = [*folder.glob("*.safetensors.index.json")] or [*folder.glob("*.safetensors")]
        if not found:
            raise Error(ErrorCode.not_found, f"{str(folder)!r} has no safetensors file")
        for path in sorted(found):
            self._add(path)

    def _add_index(self, index: Path) -> None:
        by_file: dict[str, set[str]] = {}
        for name, file in json.loads(index.read_bytes())["weight_map"].items():
            by_file.setdefault(file, set()).add(name)
        for file, names in by_file.items():
            self._add(index.parent / file, names)

    def _add_file(self, path: Path, names: set[str] | None) -> None:
        entries = [entry for entry in _entries(path) if names is None or entry[0] in names]
        if missing := (names or set()) - {entry[0] for entry in entries}:
            raise ValueError(f"it lacks tensor {min(missing)!r}, which its index puts there")
        for name, layout, offset in entries:
            if name in self._manifest:
                other = self._files[self._manifest[name][1]]
                raise invalid(f"tensor {name!r} is both in {str(other)!r} and in {str(path)!r}")
            self._manifest[name] = layout, len(self._files), offset
        self._files.append(path)
        # Tensors are not aligned to blocks, and a host's ranks share the page cache.
        self._regions.append(self._engine.register_file(path, direct=False, leased=True))

    def check_unchanged(self) -> None:
        for path, identity in self._identities.items():
            if not path.exists() or _identity(path) != identity:
                raise Error(ErrorCode.stale, f"{str(path)!r} changed while it was being read")
