"""Joins the entries of a batch, so that one transfer carries them."""

from array import array
from collections.abc import Sequence

Offsets = Sequence[int]


def _concatenated(lists: Sequence[Offsets]) -> "array[int]":
    # SGLang gives one list for all layers.
    if all(each is lists[0] for each in lists):
        return array("Q", list(lists[0])) * len(lists)
    return array("Q", [value for each in lists for value in each])


def join_entries(
    local: Sequence[Offsets], remote: Sequence[Offsets], sizes: Sequence[Offsets]
) -> "list[array[int]] | None":
    """The three lists, and each piece's entry. None if an entry is malformed."""
    try:
        entries = array("Q")
        for entry, lists in enumerate(zip(local, remote, sizes, strict=True)):
            [count] = set(map(len, lists))
            entries += array("Q", [entry]) * count
        return [*map(_concatenated, (local, remote, sizes)), entries]
    except (OverflowError, TypeError, ValueError):
        return None
