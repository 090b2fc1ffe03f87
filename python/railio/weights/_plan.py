"""Cuts a load into steps, and each step into the engine's reads."""

from __future__ import annotations

import array
import functools
import hashlib
import math
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import Completion, Error, ErrorCode, Pages, Session, Transfer
from ._layout import Box, Copy, Layout, Rows, copy_of
from ._manifest import Source
from ._tensor_set import TensorSet, without_collections
from ._tensors import invalid

# A relay passes on whole steps, so each hop adds one step to the time of a load.
STEPS, LEAST_STEP_BYTES, MOST_STEP_BYTES = 128, 256 << 10, 64 << 20
MOST_STEP_PARTS = 2048
# The plans for a trainer, and for a few relays: the order of replicas differs between versions.
KEPT_PLANS = 4

Wait = Callable[[Completion[Any]], Any]
# A read, which is given the lease's token.
Read = Callable[[str | None], Transfer]


class Steps:
    """They depend only on names and boxes, so replicas that share a `digest` share the steps."""

    def __init__(self, tensors: TensorSet) -> None:
        self.names = tensors.destinations
        self.entries = [tensors.manifest[names[0]] for names in self.names]
        self.engine, self.regions = tensors.engine, tensors.regions
        numbers: dict[object, int] = {}
        kinds = [numbers.setdefault(entry[0][:3], len(numbers)) for entry in self.entries]
        self.digest = hashlib.sha256(repr((self.names, kinds, list(numbers))).encode()).digest()

        sizes = [math.prod(layout.box.shape) * layout.item_bytes for layout, _, _ in self.entries]
        self.total_bytes = sum(sizes)
        most = min(max(self.total_bytes // STEPS, LEAST_STEP_BYTES), MOST_STEP_BYTES)
        # For each step: its parts, by the tensor's number, and the bytes up to its end.
        self.parts: list[list[tuple[int, Box]]] = []
        self.ends: list[int] = []
        begin = end = 0
        for number, ((layout, _, _), size) in enumerate(zip(self.entries, sizes, strict=True)):
            is_split = size > most
            for box in layout.box.split(max(1, most // layout.item_bytes)) if size else ():
                part_bytes = math.prod(box.shape) * layout.item_bytes if is_split else size
                if (
                    not self.parts
                    or end + part_bytes > begin + most
                    or len(self.parts[-1]) == MOST_STEP_PARTS
                ):
                    self.parts.append([])
                    self.ends.append(begin := end)
                self.parts[-1].append((number, box))
                self.ends[-1] = end = end + part_bytes


def _cover(box: Box, layouts: Sequence[Layout]) -> tuple[list[tuple[int, Box]], list[Box]]:
    """Takes each part of the box from the first layout that has it. Gives those, and the rest."""
    found, left = [], [box] if 0 not in box.shape else []
    for number, layout in enumerate(layouts):
        wanted, left = left, []
        for each in wanted:
            if (part := each.intersection(layout.box)) is None:
                left.append(each)
            else:
                found.append((number, part))
                left += each.without(part)
    return found, left


class _Reads:
    """One step's reads from one source: a batch, and a paged read for each shape of rows."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[int, int], int] = {}
        self._batch = [array.array("q") for _ in range(4)]
        self._pages: dict[tuple[int, Rows], tuple[list[int], list[int]]] = {}

    def add(self, regions: tuple[int, int], local: int, remote: int, copy: Copy) -> None:
        pair = self._pairs.setdefault(regions, len(self._pairs))
        if copy.rows.counts or len(copy.local) > 1:
            near, far = self._pages.setdefault((pair, copy.rows), ([], []))
            near += [local + at for at in copy.local]
            far += [remote + at for at in copy.remote]
            return
        locals_, remotes, sizes, pairs = self._batch
        locals_.append(local + copy.local[0])
        remotes.append(remote + copy.remote[0])
        sizes.append(copy.rows.size)
        pairs.append(pair)

    def bind(self, steps: Steps, source: Source, wait: Wait) -> Iterator[Read]:
        local = [steps.regions[number] for number, _ in self._pairs]
        remote: Any = [source.regions[number] for _, number in self._pairs]
        session: Session = wait(steps.engine.session(local, remote, wait=False))

        def read(call: Callable[..., Transfer], *arguments: object) -> Read:
            # The destinations have been checked for overlap once, all together.
            return lambda token: call(
                *arguments, lease=token, deadline=math.inf, allow_overlap=True
            )

        if self._batch[0]:
            yield read(session.batch_read, *self._batch)
        for (pair, rows), (near, far) in self._pages.items():
            yield read(
                session.read_pages,
                Pages(array.array("q", near), 1, 0, rows.local_strides or None),
                Pages(array.array("q", far), 1, 0, rows.remote_strides or None),
                rows.size,
                rows.counts or 1,
                [pair],
            )


class Plan:
    """Making it checks all the tensors. A step's reads are worked out when it first runs."""

    def __init__(self, steps: Steps, sources: Sequence[Source]) -> None:
        self.steps = steps
        self._reads: dict[int, list[tuple[Source, Read]]] = {}
        # Most tensors of a model have the same few layouts.
        self._copies = functools.lru_cache(4096)(_copies)
        self._holders: list[tuple[str, Sequence[Source]]] = []
        holders: dict[str, list[Source]] = {name: [] for names in steps.names for name in names}
        for source in sources:
            for name in holders.keys() & source.manifest.keys():
                holders[name].append(source)
        gaps = functools.lru_cache(4096)(lambda box, layouts: _cover(box, layouts)[1])
        for names, (layout, _, _) in zip(steps.names, steps.entries, strict=True):
            chosen, left = None, [layout.box]
            for name in names:
                layouts = _checked_layouts(name, layout, holders[name])
                if layouts and not chosen and not (left := gaps(layout.box, layouts)):
                    chosen = name, holders[name]
            if chosen is None:
                part = f"{left[0]} of " if any(holders[name] for name in names) else ""
                raise Error(ErrorCode.not_found, f"no source has {part}tensor {names[0]!r}")
            self._holders.append(chosen)
            if len(names) > 1:
                _check_tied(names, sources)

    def reads(self, step: int, wait: Callable[[Source], Wait]) -> list[tuple[Source, Read]]:
        if step not in self._reads:
            self._reads[step] = [
                (source, read)
                for source, reads in self._cut(step).items()
                for read in reads.bind(self.steps, source, wait(source))
            ]
        return self._reads[step]

    def _cut(self, step: int) -> dict[Source, _Reads]:
        reads: dict[Source, _Reads] = {}
        for number, box in self.steps.parts[step]:
            layout, region, offset = self.steps.entries[number]
            name, sources = self._holders[number]
            entries = [source.manifest[name] for source in sources]
            for holder, copy in self._copies(box, layout, tuple([entry[0] for entry in entries])):
                source, (_, their_region, their_offset) = sources[holder], entries[holder]
                if source not in reads:
                    reads[source] = _Reads()
                reads[source].add((region, their_region), offset, their_offset, copy)
        return reads


def _copies(box: Box, local: Layout, layouts: tuple[Layout, ...]) -> list[tuple[int, Copy]]:
    return [(n, copy_of(part, local, layouts[n])) for n, part in _cover(box, layouts)[0]]


def _checked_layouts(name: str, ours: Layout, sources: list[Source]) -> tuple[Layout, ...]:
    layouts = tuple([source.manifest[name][0] for source in sources])
    for number, theirs in enumerate(layouts):
        if theirs.info != ours.info or theirs.item_bytes != ours.item_bytes:
            here, there = (f"{dtype} {list(shape)}" for dtype, shape in (ours.info, theirs.info))
            raise invalid(f"tensor {name!r} is {here} here, and {there} in {sources[number].label}")
    return layouts


def _check_tied(names: list[str], sources: Sequence[Source]) -> None:
    # A file cannot say that two tensors are one, so it may have a copy under each name.
    for source in (each for each in sources if not any(x.is_file for x in each.regions[:1])):
        if len({source.manifest[name] for name in names if name in source.manifest}) > 1:
            raise invalid(f"tensors {names} are tied here, and not in {source.label}")


class Plans:
    """A tensor set's steps, and its latest plans."""

    def __init__(self, tensors: TensorSet) -> None:
        self.steps = Steps(tensors)
        self._kept: OrderedDict[tuple[Source, ...], Plan] = OrderedDict()

    def for_sources(self, sources: Sequence[Source]) -> Plan:
        key = tuple(sources)
        with without_collections():
            plan = self._kept[key] = self._kept.get(key) or Plan(self.steps, key)
        self._kept.move_to_end(key)
        if len(self._kept) > KEPT_PLANS:
            self._kept.popitem(last=False)
        return plan

    def forget(self, source: Source) -> None:
        """Its sessions would keep a lost peer being dialled."""
        for key in [key for key in self._kept if source in key]:
            del self._kept[key]


_plans: weakref.WeakKeyDictionary[TensorSet, Plans] = weakref.WeakKeyDictionary()


def plans_of(tensors: TensorSet) -> Plans:
    with without_collections():
        return _plans.get(tensors) or _plans.setdefault(tensors, Plans(tensors))
