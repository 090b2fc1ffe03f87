"""A measured figure, and its target."""

import json
import statistics
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (
            self.most is None or self.value <= self.most
        )

    def __str__(self) -> str:
        if self.least is None and self.most is None:
            return f"{'':6} {self.name}: {self.value:.4g}; {self.detail}"
        bound = f"<= {self.most:g}" if self.least is None else f">= {self.least:g}"
        verdict = "met" if self.met else "MISSED"
        return f"{verdict:6} {self.name}: {self.value:.3g} (target {bound}); {self.detail}"

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def median_ratio(
    name: str,
    pairs: list[tuple[float, float]],
    unit: str,
    least: float | None = None,
    most: float | None = None,
) -> Figure:
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    detail = f"{ours:.3g} against {theirs:.3g} {unit}"
    if len(pairs) > 1:
        detail += f", {len(pairs)} pairs from {min(ratios):.2f} to {max(ratios):.2f}"
    return Figure(name, statistics.median(ratios), detail, least, most)
