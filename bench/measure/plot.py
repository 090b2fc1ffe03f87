"""Draws the JSON of a sweep, of a matrix or of a comparison. The image's suffix sets its format."""

import argparse
import json
import math
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

Lines = dict[str, list[tuple[float, float]]]
STYLES: dict[str, dict[str, Any]] = {
    "railio": {"color": "#d1495b", "linewidth": 2.5, "zorder": 3},
    "railio_allocated": {"color": "#7b2d8e", "label": "railio, allocated memory"},
    "railio_nixl": {"color": "#eaa5ae", "label": "railio, NIXL's interface"},
    "ceiling": {"color": "black", "linestyle": "--", "marker": ""},
    "ucx": {"color": "#00798c", "label": "UCX"},
    "nixl": {"color": "#66a182", "label": "NIXL"},
    "mooncake": {"color": "#edae49", "label": "Mooncake"},
}


def short(value: float) -> str:
    power = min(3, int(math.log(max(1, value), 1024) + 1e-9))
    return f"{value / 1024**power:g}{['', 'K', 'M', 'G'][power]}"


def draw_lines(axes: Any, lines: Lines, across: str, up: str) -> None:
    for name, points in lines.items():
        style = {"label": name, "marker": "o", "markersize": 4} | STYLES.get(name, {})
        axes.plot(*zip(*sorted(points), strict=True), **style)
    ticks = sorted({x for points in lines.values() for x, _ in points})
    axes.set_xscale("symlog" if 0 in ticks else "log", base=2)
    axes.set_xticks(ticks, map(short, ticks))
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)


def comparison(contests: list[Any]) -> Figure:
    panels: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for contest in contests:
        if contest["test"] == "write":
            for engine, samples in contest["samples"].items():
                point = contest["piece_bytes"], statistics.median(samples)
                panels[contest["path"]][engine].append(point)
    figure = Figure((4.6 * len(panels), 3.6), layout="constrained")
    [row] = figure.subplots(1, len(panels), squeeze=False, sharey=True)
    for axes, (path, lines) in zip(row, panels.items(), strict=True):
        draw_lines(axes, lines, "page size, bytes", "GB/s")
        axes.set(title=f"Writing shuffled pages: {path}", yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
    # Not every panel has every line.
    legend = {line.get_label(): line for axes in row for line in axes.lines}
    row[-1].legend(legend.values(), legend.keys(), loc="lower right", fontsize="small")
    return figure


def figure_of(runs: list[Any]) -> tuple[str, str]:
    timed = any(run.get("op") == "latency" for run in runs)
    return ("p50_us", "us one way") if timed else ("gb_per_s", "GB/s")


def matrix(runs: list[Any]) -> Figure:
    """Of a sweep over pairs, the last point."""
    field, unit = figure_of(runs)
    cells = {(run["local_nic"], run["remote_nic"]): run.get(field, math.nan) for run in runs}
    rows, columns = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow([[cells[r, c] for c in columns] for r in rows], vmin=0), label=unit)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="remote NIC", ylabel="local NIC")
    return figure


def sweep(runs: list[Any]) -> Figure:
    """Across the first parameter that varies, with a line for each setting of the others."""
    runs = [run | run["workload"] for run in runs if run.get("member", "all") == "all"]
    names = ["piece_bytes", "pages", "depth", "threads", "workers", "qps", "nic_count"]
    across, *others = [n for n in names if len({run[n] for run in runs}) > 1] or names[:1]

    def are_distinct(keys: list[str]) -> bool:
        return len({tuple(run[key] for key in keys) for run in runs}) == len(runs)

    # A batch that was not given follows from the rest.
    if "pages" in [across, *others]:
        rest = [name for name in [across, *others] if name != "pages"]
        if rest and are_distinct(rest):
            across, *others = rest
    field, unit = figure_of(runs)
    lines: Lines = defaultdict(list)
    for run in runs:
        lines[", ".join(f"{n} {run[n]}" for n in others) or "railio"].append(
            (run[across], run[field])
        )
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    draw_lines(axes, lines, across.replace("piece_bytes", "page size, bytes"), unit)
    axes.set(title=f"{runs[0]['op']}, {runs[0]['backend']}", ylim=0)
    if others:
        axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("bench/run --plot", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", type=Path)
    given = parser.parse_args()
    try:
        report = json.loads(given.json.read_text())
        if report["format"] != 1:
            sys.exit(f"{given.json} has format {report['format']}, and this script reads format 1")
        if "contests" in report:
            figure = comparison(report["contests"])
        else:
            runs = report["runs"]
            figure = matrix(runs) if "local_nic" in runs[0] else sweep(runs)
        # So that an SVG is small, and the same each time.
        rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
        undated = {"Date": None, "Creator": None} if given.image.suffix == ".svg" else None
        figure.savefig(given.image, metadata=undated)
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, LookupError, TypeError) as error:
        sys.exit(f"cannot draw {given.json}; is it the JSON of pages or of peers? ({error!r})")


if __name__ == "__main__":
    main()
