"""Registered memory, by its addresses."""

import itertools
import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import railio

from .bindings import nixlNotFoundError, nixlRegDList

Ints = NDArray[np.int64]

MOST_KEPT_OPEN = 1024


def region_name(number: int) -> str:
    return f"nixl-{number}"


class AddressMap:
    """One agent's regions, as rows of address, size and number. They may overlap. Immutable."""

    def __init__(self, rows: Ints) -> None:
        # Of regions with one start, the smallest comes last, and so is tried first.
        self.rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        self._starts = self.rows[:, 0].copy()
        self._ends = self._starts + self.rows[:, 1]
        # Of the regions up to each, the one that reaches farthest.
        is_farthest = self._ends == np.maximum.accumulate(self._ends)
        self._farthest = np.maximum.accumulate(np.arange(len(rows)) * is_farthest)

    def find(self, addresses: Ints, lengths: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """For each range, the row of a region, and whether that holds it."""
        found = np.searchsorted(self._starts, addresses, "right") - 1
        fits = (found >= 0) & (lengths >= 0)
        if len(self.rows):
            found = np.where(lengths <= self._ends[found] - addresses, found, self._farthest[found])
            fits &= lengths <= self._ends[found] - addresses
        return found, fits

    def locate(self, addresses: Ints, lengths: Ints, owner: str) -> tuple[Ints, Ints]:
        """For each range, the number of a region that holds it, and its offset there."""
        found, fits = self.find(addresses, lengths)
        if not fits.all():
            at = fits.argmin()
            raise nixlNotFoundError(
                f"{lengths[at]} bytes at {addresses[at]:#x} lie in no one range that agent "
                f"{owner!r} is known to have registered"
            )
        return self.rows[found, 2], addresses - self._starts[found]


@dataclass(slots=True)
class _Registration:
    number: int
    count: int = 1


class LocalMemory:
    """What an agent has registered. A range that is registered again is only counted."""

    def __init__(self, engine: railio.IOEngine) -> None:
        self._engine = engine
        # Ray deregisters in finalizers, which the collector may run while the lock is held.
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._by_range: dict[tuple[int, int], _Registration] = {}
        self._regions: dict[int, railio.Region] = {}
        # Ranges that have been deregistered inside another, oldest first. Peers with older metadata
        # still reach that memory through their regions.
        self._kept_open: dict[tuple[int, int], int] = {}
        self._version = 0
        self._snapshot = 0, AddressMap(np.zeros((0, 3), np.int64))

    def add(self, descs: nixlRegDList) -> None:
        """All of them, or none."""
        added = []
        try:
            for address, size, _ in descs.rows.tolist():
                self._add(address, size)
                added.append((address, size))
        except BaseException:
            self._remove(added)
            raise

    def remove(self, descs: nixlRegDList) -> None:
        """On return, nothing touches memory that no other registration covers."""
        self._remove([(address, size) for address, size, _ in descs.rows.tolist()])

    def snapshot(self) -> tuple[int, AddressMap]:
        """The map, with a version that rises at each change."""
        with self._lock:
            if self._snapshot[0] != (version := self._version):
                rows = [
                    (*key, each.number) for key, each in self._by_range.copy().items() if key[1]
                ]
                self._snapshot = version, AddressMap(np.array(rows, np.int64).reshape(-1, 3))
            return self._snapshot

    def regions(self, numbers: list[int]) -> list[railio.Region]:
        try:
            return [self._regions[number] for number in numbers]
        except KeyError:
            raise nixlNotFoundError("some of the local memory has been deregistered") from None

    def _add(self, address: int, size: int) -> None:
        with self._lock:
            if known := self._by_range.get((address, size)):
                known.count += 1
                return
            if (number := self._kept_open.pop((address, size), None)) is None:
                number = next(self._numbers)
                if size:
                    self._regions[number] = self._register(address, size, region_name(number))
            self._by_range[address, size] = _Registration(number)
            self._version += 1

    def _register(self, address: int, size: int, name: str) -> railio.Region:
        try:
            return self._engine.register_address(address, size, name)
        except railio.Error as error:
            if error.code != "invalid_argument":
                raise
            # NIXL's callers do not say whether memory is read-only.
            return self._engine.register_address(address, size, name, "read")

    def _remove(self, ranges: list[tuple[int, int]]) -> None:
        unknown = []
        with self._lock:
            for key in ranges:
                if (known := self._by_range.get(key)) is None:
                    unknown.append(key)
                    continue
                known.count -= 1
                if known.count == 0:
                    del self._by_range[key]
                    self._version += 1
                    if key[1]:
                        self._kept_open[key] = known.number
            closing = [region.close(wait=False) for region in self._take_uncovered()]
        railio.wait_all(closing)
        if unknown:
            raise nixlNotFoundError(
                f"{unknown[0][1]} bytes at {unknown[0][0]:#x} are not registered"
            )

    def _take_uncovered(self) -> list[railio.Region]:
        kept = list(self._kept_open)
        _, covered = self.snapshot()[1].find(*np.array(kept, np.int64).reshape(-1, 2).T)
        covered[np.flatnonzero(covered)[:-MOST_KEPT_OPEN]] = False
        numbers = [self._kept_open.pop(kept[at], None) for at in np.flatnonzero(~covered)]
        return [self._regions.pop(number) for number in numbers if number is not None]
