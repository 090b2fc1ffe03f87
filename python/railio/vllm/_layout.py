"""Where a rank keeps its cache, and which rows it reads from the ranks of another server."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._errors import Error, ErrorCode

VERSION = 2


class Layer(NamedTuple):
    """A block has `parts` kernel blocks of `heads` x `tokens` cells. All else is in bytes."""

    region: str
    offset: int
    parts: int
    heads: int
    tokens: int
    cell: int
    block_stride: int
    part_stride: int
    head_stride: int
    token_stride: int
    # The cache group, whose blocks it uses.
    group: int = 0
    # What else decides the meaning of its bytes, such as the attention backend.
    encoding: str = ""


@dataclass(frozen=True)
class Layout:
    rank: int
    ranks: int
    # All that must be equal for one server's bytes to mean the same to another.
    traits: dict[str, Any]
    layers: dict[str, Layer]
    # False if the backend packs heads in a way of its own, or a layer has a recurrent state.
    sliceable: bool = True

    def encode(self) -> bytes:
        return json.dumps({"version": VERSION, **vars(self)}, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, info: bytes) -> Layout:
        fields = json.loads(info)
        _require_equal({"layout version": VERSION}, {"layout version": fields.pop("version")})
        # A later release may add fields within a version, but no trait.
        known = len(Layer._fields)
        fields["layers"] = {name: Layer(*each[:known]) for name, each in fields["layers"].items()}
        return cls(*(fields[name] for name in cls.__dataclass_fields__))


def flattened(settings: dict[str, Any], ignored: frozenset[str]) -> dict[str, str]:
    """As traits, under dotted names. A long value goes by its digest, to fit in a region's info."""
    traits: dict[str, str] = {}
    for name, value in settings.items():
        if name in ignored or value is None:
            continue
        if isinstance(value, dict) and len(value) <= 256:
            traits |= {f"{name}.{key}": text for key, text in flattened(value, ignored).items()}
            continue
        text = json.dumps(value, sort_keys=True, default=str)
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        traits[str(name)] = text if len(text) <= 60 else f"{text[:40]}... ({digest})"
    return traits


class Side(NamedTuple):
    region: str
    offset: int
    stride: int


@dataclass
class Read:
    """One rank's layers of one shape and group: a paged transfer, less its pages."""

    size: int
    rows: tuple[int, ...]
    local_row_stride: tuple[int, ...]
    remote_row_stride: tuple[int, ...]
    local_group: int
    remote_group: int
    pairs: list[tuple[Side, Side]] = field(default_factory=list)


def partners(rank: int, ranks: int, others: int) -> range:
    """The ranks of the other server whose share of the heads overlaps this one's."""
    return range(rank * others // ranks, -(-(rank + 1) * others // ranks))


def plan(ours: Layout, theirs: Sequence[Layout]) -> list[list[Read]]:
    """What to read from each partner. A head that several hold comes from the first."""
    for other in theirs:
        _check(ours, other)
    if only := ours.layers.keys() ^ {name for other in theirs for name in other.layers}:
        raise mismatch_error([f"their layers: only one has {min(only)}"])
    reads: list[dict[object, Read]] = [{} for _ in theirs]
    for name, mine in ours.layers.items():
        # In a pipeline, only the ranks of one stage have the layer.
        holders = [partner for partner, other in enumerate(theirs) if name in other.layers]
        for holder, count, my_head, their_head in _sources(
            name, ours, [theirs[h] for h in holders]
        ):
            source = theirs[holders[holder]].layers[name]
            rows = (mine.parts, count, mine.tokens), _rows(mine), _rows(source)
            shape = mine.cell, *rows, mine.group, source.group
            read = reads[holders[holder]].setdefault(shape, Read(*shape))
            read.pairs.append((_side(mine, my_head), _side(source, their_head)))
    return [list(each.values()) for each in reads]


def _rows(layer: Layer) -> tuple[int, ...]:
    return layer.part_stride, layer.head_stride, layer.token_stride


def _side(layer: Layer, head: int) -> Side:
    return Side(layer.region, layer.offset + head * layer.head_stride, layer.block_stride)


def _sources(name: str, ours: Layout, theirs: Sequence[Layout]) -> Iterator[tuple[int, ...]]:
    """Each partner's index, its count of heads to give, and where they start on either side."""
    here, there = ours.layers[name].heads, theirs[0].layers[name].heads
    # A single head may be a replica, and tells nothing of the total. If both sides have one, every
    # partner holds the very head that is wanted, as with MLA.
    total = here * ours.ranks if here > 1 else there * theirs[0].ranks if there > 1 else 1
    if there != max(1, total // theirs[0].ranks) or here != max(1, total // ours.ranks):
        counts = f"{here} x {ours.ranks} here, {there} x {theirs[0].ranks} there"
        raise mismatch_error([f"the KV heads of {name}: {counts}"])
    wanted = first = ours.rank * total // ours.ranks
    for partner, other in enumerate(theirs):
        held = other.rank * total // other.ranks
        if (count := min(first + here, held + there) - wanted) > 0:
            yield partner, count, wanted - first, wanted - held
            wanted += count


def _check(ours: Layout, other: Layout) -> None:
    _require_equal(ours.traits, other.traits)
    if ours.ranks != other.ranks and not (ours.sliceable and other.sliceable):
        what = "tensor-parallel size, which this attention backend or recurrent state cannot bridge"
        _require_equal({what: ours.ranks}, {what: other.ranks})
    for name in sorted(ours.layers.keys() & other.layers.keys()):
        here, there = (
            {
                f"the attention backend or state of {name}": each.encoding,
                f"the kernel blocks, tokens and cell bytes of {name}": (
                    each.parts,
                    each.tokens,
                    each.cell,
                ),
            }
            for each in (ours.layers[name], other.layers[name])
        )
        _require_equal(here, there)


def _require_equal(here: dict[str, Any], there: dict[str, Any]) -> None:
    if differences := [
        f"{trait}: {here.get(trait)} here, {there.get(trait)} there"
        for trait in here | there
        if here.get(trait) != there.get(trait)
    ]:
        raise mismatch_error(differences)


def mismatch_error(differences: list[str]) -> Error:
    return Error(
        ErrorCode.unsupported,
        "this server and the prefill server differ in " + "; and in ".join(differences),
    )
