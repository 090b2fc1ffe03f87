"""Checks each contest against its target, and writes the report."""

from __future__ import annotations

import statistics

from .contests import Contest
from .settings import ALLOCATED, LAYER

PEERS = ("ucx", "nixl", "mooncake")


def ratios(contest: Contest, ours: str, theirs: str) -> list[float]:
    """For each turn: above 1 where railio is faster."""
    pairs = zip(contest.samples[ours], contest.samples[theirs], strict=False)
    return [a / b if contest.unit == "GB/s" else b / a for a, b in pairs]


def leads(contest: Contest) -> dict[str, float]:
    """railio's median speed ratio to each other engine."""

    def railio_variant_for(other: str) -> str:
        # UCX is driven from C++, and the other peers from Python.
        return "railio, C++" if other == "ucx" and "railio, C++" in contest.samples else "railio"

    others = [name for name in contest.samples if not name.startswith("railio")]
    return {
        name: statistics.median(ratios(contest, railio_variant_for(name), name)) for name in others
    }


def misses(contest: Contest) -> list[str]:
    return _own_misses(contest) + _layer_misses(contest) + _allocated_misses(contest)


def _allocated_misses(contest: Contest) -> list[str]:
    if ALLOCATED not in contest.samples or contest.piece_bytes < 65536:
        return []
    return [
        f"{ALLOCATED} under twice {peer}"
        for peer in PEERS
        if peer in contest.samples and statistics.median(ratios(contest, ALLOCATED, peer)) < 2
    ]


def _layer_misses(contest: Contest) -> list[str]:
    if contest.unit != "GB/s" or contest.piece_bytes not in (256, 4096):
        return []
    targets = [("railio", 0.85, "85% of railio"), ("nixl", 5, "5 times nixl")]
    return [
        f"{LAYER} under {text}"
        for other, least, text in targets
        if contest.samples.keys() >= {LAYER, other}
        and statistics.median(ratios(contest, LAYER, other)) < least
    ]


def _own_misses(contest: Contest) -> list[str]:
    lead = leads(contest)
    behind = [f"behind {peer}" for peer in PEERS if lead.get(peer, 1) < 1]
    if not lead:
        return ["nothing ran beside it"]
    if contest.test == "first transfer":
        return behind + ["over 10 ms"] * (statistics.median(contest.samples["railio"]) >= 10)
    if contest.shape.endswith("256 in flight"):
        return behind + ["under 3 times nixl"] * (lead.get("nixl", 3) < 3)
    if "perftest" in lead:
        level = contest.piece_bytes < 65536 or max(ratios(contest, "railio", "perftest")) >= 1
        return behind + ["below perftest in every pair"] * (not level)
    if "ceiling" not in lead:
        return behind
    # The GPU's target only reports the peers.
    peers_ignored = lead["ceiling"] >= 0.95 or contest.path == "gpu"
    least = 0.9 if contest.path == "links" else 0.85
    slow = [f"under {least:.0%} of the ceiling"] * (lead["ceiling"] < least)
    return behind * (not peers_ignored) + slow


def verdict_of(contest: Contest) -> str:
    missed = misses(contest)
    without = [peer for peer in PEERS if peer not in contest.samples]
    text = "**" + ", ".join(missed) + "**" if missed else "met"
    return text + (f" (without {', '.join(without)})" if without else "")


def table(contests: list[Contest]) -> str:
    """In Markdown."""
    engines = list(dict.fromkeys(name for contest in contests for name in contest.samples))
    rows = [["test", "unit", *engines, "to the best peer", "to the ceiling", "target"]]
    for contest in contests:
        lead, found = leads(contest), contest.samples
        best = min((lead[peer] for peer in PEERS if peer in lead), default=None)
        rows.append(
            [
                f"{contest.test}, {contest.shape}",
                contest.unit,
                *(f"{statistics.median(found[e]):.3g}" if e in found else "" for e in engines),
                *(
                    f"{r:.2f}" if r else ""
                    for r in (best, lead.get("ceiling", lead.get("perftest")))
                ),
                verdict_of(contest),
            ]
        )
    rows.insert(1, ["---"] * len(rows[0]))
    return "".join("| " + " | ".join(row) + " |\n" for row in rows)
