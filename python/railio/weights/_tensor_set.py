"""A mapping of tensors as one engine has registered it. Later versions reuse it."""

from __future__ import annotations

import contextlib
import functools
import gc
import mmap
import secrets
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from .. import Error, IOEngine, Region
from .._tensor_storage import keep_size
from ._layout import extent, may_overlap_itself, share_a_byte
from ._manifest import Manifest, encode
from ._tensors import Snapshot, View, invalid, views_of

PREFIX = "railio.weights/"
# With more allocations than this, neighbours share a region, since an engine has only 65,536.
MAX_SEPARATE_REGIONS = 4096
# The lowest address of a tensor, the end of its highest element, and its position in the mapping.
Span = tuple[int, int, int]


def _group(spans: list[Span], views: list[View], merges: bool) -> list[list[Span]]:
    """Runs of one allocation, or of several with no whole page between, which could be unmapped."""
    groups: list[list[Span]] = []
    end, last = 0, None
    for span in spans:
        view, is_near = views[span[2]], span[0] // mmap.PAGESIZE <= -(-end // mmap.PAGESIZE)
        if last is None or not (
            view.allocation is last.allocation
            or (merges and is_near and view.device == last.device)
        ):
            groups.append([])
            end = 0
        groups[-1].append(span)
        end, last = max(end, span[1]), view
    return groups


class TensorSet:
    def __init__(self, engine: IOEngine, tensors: Mapping[str, object]) -> None:
        self.engine, self.id = engine, secrets.token_hex(8)
        self.names, self.views = list(tensors), views_of(tensors)
        self._snapshot = Snapshot(tensors, self.views)
        self._spans: list[Span] = []
        for position, view in enumerate(self.views):
            low, high = extent(view.layout)
            if high > 0:
                self._spans.append((view.address + low, view.address + high, position))
        self._spans.sort()
        self._gpus = {view.device for view in self.views} - {-1}
        self._overlaps: weakref.WeakKeyDictionary[TensorSet, bool] = weakref.WeakKeyDictionary()

        self.regions: list[Region] = []
        # An empty tensor lies in no region.
        self.manifest: Manifest = {
            name: (view.layout, -1, 0) for name, view in zip(self.names, self.views, strict=True)
        }
        groups = _group(self._spans, self.views, merges=False)
        is_merged = len(groups) > MAX_SEPARATE_REGIONS
        if is_merged:
            groups = _group(self._spans, self.views, merges=True)
        for group in groups:
            self._register(group, is_merged)
        self._manifest_region = engine.register(encode(self.manifest), PREFIX + self.id)

    def _register(self, group: list[Span], is_merged: bool) -> None:
        begin, end = group[0][0], max(span[1] for span in group)
        views = [self.views[span[2]] for span in group]
        try:
            region = self._register_range(begin, end - begin, views, is_merged)
        except Error as error:
            if len(group) == 1 or views[0].device < 0 or not is_merged:
                name = self.names[group[0][2]]
                raise Error(error.code, f"tensor {name!r}: {error.message}") from None
            # Neighbours on a GPU may lie in two of the driver's allocations.
            self._register(group[: len(group) // 2], is_merged)
            self._register(group[len(group) // 2 :], is_merged)
            return
        for span, view in zip(group, views, strict=True):
            self.manifest[self.names[span[2]]] = (
                view.layout,
                len(self.regions),
                view.address - begin,
            )
        self.regions.append(region)

    def _register_range(self, begin: int, size: int, views: list[View], is_merged: bool) -> Region:
        terms: Any = f"{PREFIX}{self.id}/{len(self.regions)}", "read", True
        torch: Any = sys.modules.get("torch")
        allocations = {id(view.allocation): view.allocation for view in views}.values()
        storages = [each for each in allocations if torch and type(each) is torch.UntypedStorage]
        if storages and not is_merged:
            # As a tensor, so that `register` guards its storage.
            window = torch.empty(0, dtype=torch.uint8, device=storages[0].device)
            window.set_(storages[0], begin - storages[0].data_ptr(), (size,))
            return self.engine.register(window, *terms)
        owner = [*allocations, *(keep_size(torch, storage) for storage in storages)]
        return self.engine.register_address(begin, size, *terms, owner=owner)

    def close(self) -> None:
        """Ends every transfer that uses these tensors, even one whose handle has been lost."""
        with _lock:
            _sets.discard(self)
        with contextlib.ExitStack() as stack:
            for region in self.regions:
                stack.enter_context(region).close(wait=False)

    def synchronize(self) -> None:
        """Transfers are outside stream order."""
        for gpu in self._gpus:
            sys.modules["torch"].cuda.synchronize(gpu)

    def overlaps(self, other: TensorSet) -> bool:
        if other is not self and other not in self._overlaps:
            spans = [(*span[:2], side) for side, x in enumerate((self, other)) for span in x._spans]
            ends, found = [0, 0], False
            for begin, end, side in sorted(spans):
                found |= begin < ends[1 - side]
                ends[side] = max(ends[side], end)
            self._overlaps[other] = found
        return bool(self._spans) if other is self else self._overlaps[other]

    def _neighbours(self) -> Iterator[tuple[Span, Span]]:
        earlier: list[Span] = []
        for span in self._spans:
            earlier = [each for each in earlier if each[1] > span[0]]
            yield from ((each, span) for each in earlier)
            earlier.append(span)

    @functools.cached_property
    def destinations(self) -> list[list[str]]:
        """The names of each tensor that a load fills. Tied weights have several."""
        tied: dict[object, list[str]] = {}
        for name, view in zip(self.names, self.views, strict=True):
            if not view.is_writable:
                raise invalid(f"tensor {name!r} is read-only")
            if may_overlap_itself(view.layout):
                raise invalid(f"tensor {name!r} has elements that share memory")
            tied.setdefault(name if 0 in view.layout.box.shape else view[:2], []).append(name)
        for first, second in self._neighbours():
            a, b = self.views[first[2]], self.views[second[2]]
            if a[:2] != b[:2] and share_a_byte(a.layout, b.layout, second[0] - first[0]):
                names = f"{self.names[first[2]]!r} and {self.names[second[2]]!r}"
                raise invalid(f"tensors {names} overlap, and are not the same view")
        return sorted(tied.values())


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """A plan makes many objects and no cycles, and collections would take half of its time."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# Publications hold these, so the caller decides how long its tensors stay registered.
_sets: weakref.WeakSet[TensorSet] = weakref.WeakSet()
_lock = threading.Lock()


def tensor_set(engine: IOEngine, tensors: Mapping[str, object]) -> TensorSet:
    if not isinstance(engine, IOEngine):
        raise invalid(f"engine is a railio.IOEngine, not {type(engine).__name__}")
    if not isinstance(tensors, Mapping):
        raise invalid(
            f"tensors maps names to tensors, as a state_dict() does; not {type(tensors).__name__}"
        )
    with _lock:
        known = [each for each in _sets if each.engine is engine]
    with without_collections():
        found = next((each for each in known if each._snapshot.matches(tensors)), None)
        found = found or TensorSet(engine, tensors)
    with _lock:
        _sets.add(found)
    return found
