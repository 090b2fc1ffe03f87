"""The measurements. Each finds every engine's fastest setting, and then runs those in turn."""

from __future__ import annotations

import contextlib
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

import baselines
from workloads import Shape

from .pair import CannotRun, Pair
from .settings import ALLOCATED, EngineConfig, Path, for_latency

MIB = 1 << 20
Measure = Callable[[], float]
# The argument says whether the two sides run on separate cores.
Trial = Callable[[bool], float]


@dataclass
class Contest:
    path: str
    # "write", "read", "ping-pong", "first transfer" or "small reads".
    test: str
    shape: str
    piece_bytes: int
    unit: str
    # By engine. Samples of one index were taken in one turn.
    samples: dict[str, list[float]] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class ContestRunner:
    build: pathlib.Path
    path: Path
    sizes: list[int]
    workloads: list[Shape]
    rounds: int
    round_bytes: int
    # The reason for each config that could not run something.
    absent: dict[str, str] = field(default_factory=dict)

    def contests(self) -> Iterator[Contest]:
        yield from self._rates()
        if self.path.name in ("tcp", "same-host"):
            yield self._ping_pong()
            yield self._first_transfer()
        if self.path.name == "same-host":
            yield from self._small_reads()

    @contextlib.contextmanager
    def _recording_failure(self, config: EngineConfig, test: str) -> Iterator[None]:
        try:
            yield
        except CannotRun as why:
            if config.engine.startswith("railio"):
                raise
            name = f"{config.engine} ({config.label}) on {self.path.name}"
            self.absent.setdefault(name, f"{test}: {why}")
            print(f"{name}, {test}: {why}", file=sys.stderr)

    @contextlib.contextmanager
    def _pairs(self, configs: list[EngineConfig], pool_bytes: int) -> Iterator[list[Pair]]:
        with contextlib.ExitStack() as stack:
            pairs = []
            for config in configs:
                with self._recording_failure(config, "start"):
                    pairs.append(pair := Pair(config, self.path, pool_bytes))
                    stack.callback(pair.close)
            yield pairs

    def _fastest(
        self, configs: list[tuple[EngineConfig, Trial]], test: str, is_rate: bool
    ) -> dict[str, tuple[float, EngineConfig, Measure]]:
        """For each engine, with its speed: the best setting, and then the better placement."""

        def speeds(trial: Trial, apart: bool, most: int) -> list[float]:
            found: list[float] = []
            # More than one sample counts only in a short trial.
            end = time.monotonic() + most / 2
            while len(found) < most and time.monotonic() < end:
                found.append(trial(apart) if is_rate else 1 / trial(apart))
            return found

        settings: dict[str, tuple[float, EngineConfig, Trial]] = {}
        for config, trial in configs:
            with self._recording_failure(config, test):
                speed = max(speeds(trial, False, 2) + speeds(trial, True, 1))
                if config.engine not in settings or speed > settings[config.engine][0]:
                    settings[config.engine] = speed, config, trial
        best: dict[str, tuple[float, EngineConfig, Measure]] = {}
        for engine, (_, config, trial) in settings.items():
            with self._recording_failure(config, test):
                speed, apart = max(
                    (statistics.median(speeds(trial, each, 3)), each) for each in (False, True)
                )
                label = config.label + ", cores apart" * apart
                best[engine] = speed, replace(config, label=label), partial(trial, apart)
        return best

    def _run_contest(
        self,
        contest: Contest,
        configs: list[tuple[EngineConfig, Trial]],
        others: dict[str, Measure],
    ) -> Contest:
        test = f"{contest.test} of {contest.shape}"
        best = self._fastest(configs, test, contest.unit == "GB/s")
        leading_peer = max((best[n][0] for n in best if not n.startswith("railio")), default=0)
        far_behind = min(leading_peer, best["railio"][0] if "railio" in best else inf) / 3
        for turn in range(self.rounds):
            for engine, (speed, config, measure) in best.items():
                # An engine far behind railio and another peer is slow, and changes no verdict.
                if turn > 0 and speed < far_behind:
                    continue
                with self._recording_failure(config, test):
                    sample = measure()
                    contest.samples.setdefault(engine, []).append(sample)
                    contest.settings[engine] = config.label
            for name, measure in others.items():
                try:
                    sample = measure()
                    contest.samples.setdefault(name, []).append(sample)
                except (OSError, ValueError, subprocess.CalledProcessError) as error:
                    self.absent.setdefault(f"{name} on {self.path.name}", f"{test}: {error}")
        medians = (f"{name} {statistics.median(s):.3g}" for name, s in contest.samples.items())
        print(f"{contest.path}, {test}, {contest.unit}:", ", ".join(medians), file=sys.stderr)
        return contest

    def _rates(self) -> Iterator[Contest]:
        if not self.path.on_gpu:
            # Peers take seconds for this many small pieces.
            most_pages = self.round_bytes // 2048
            round_bytes = self.round_bytes // 4 if self.path.links else self.round_bytes
            pages = {size: min(round_bytes // size, most_pages) for size in self.sizes}
            shapes = [Shape(size_name(size), count, size) for size, count in pages.items()]
            yield from self._rates_in(4 * round_bytes, shapes)
            return
        for workload in self.workloads:
            # Every config has two pools on the one GPU, so they are no larger than needed.
            shape = replace(workload, transfers=8)
            needed = shape.bytes * max(1, shape.remote_row_stride // shape.piece)
            yield from self._rates_in(needed + shape.regions * MIB, [shape])

    def _rates_in(self, pool_bytes: int, shapes: list[Shape]) -> Iterator[Contest]:
        def rate(pair: Pair, shape: Shape, write: bool, apart: bool) -> float:
            return shape.bytes / pair.move(shape, write, apart) / 1e9

        with self._pairs(self.path.configs, pool_bytes) as pairs:
            for shape in shapes:
                for op in "write", "read":
                    yield self._run_contest(
                        Contest(self.path.name, op, shape.name, shape.piece, "GB/s"),
                        [(p.config, partial(rate, p, shape, op == "write")) for p in pairs],
                        self._ceiling(shape, op, pool_bytes),
                    )

    def _ceiling(self, shape: Shape, op: str, pool_bytes: int) -> dict[str, Measure]:
        if self.path.on_gpu:
            return {"ceiling": lambda: baselines.gpu(self.build, shape.piece)["kernel"]}
        if self.path.links:
            return {"ceiling": lambda: sum(self.path.links) / 8000}
        if self.path.name == "rdma":
            run = partial(baselines.perftest, op, shape.pages, shape.piece, nics=self.path.nics)
            return {"perftest": lambda: run() / 1000}
        medium = "tcp" if self.path.name == "tcp" else "ring"
        sizes = shape.piece, shape.bytes, pool_bytes, 2
        return {"ceiling": partial(baselines.host_ceiling, self.build, medium, *sizes)}

    def _ping_pong(self) -> Contest:
        def one_way(pair: Pair, apart: bool) -> float:
            # About 0.2 s of it. Where threads outnumber the cores, a trip takes milliseconds.
            trips = min(20_000, 20 + int(0.1 / pair.ping_pong(20, apart)))
            return pair.ping_pong(trips, apart) * 1e6

        def natively() -> float:
            run = baselines.bench(self.build, f"--latency --backend {self.path.backend} --rounds 1")
            return float(run["round_seconds"][0] / run["workload"]["transfers"] / 2 * 1e6)

        with self._pairs(for_latency(self.path.configs), MIB) as pairs:
            return self._run_contest(
                Contest(self.path.name, "ping-pong", "64 B", 64, "us"),
                [(pair.config, partial(one_way, pair)) for pair in pairs],
                {"railio, C++": natively},
            )

    def _small_reads(self) -> Iterator[Contest]:
        """Independent reads of 4 KiB, in us for each."""
        count, size = 8192, 4096

        def microseconds(pair: Pair, shape: Shape, apart: bool) -> float:
            return pair.move(shape, False, apart) / count * 1e6

        def natively(depth: int) -> float:
            shape = f"--page-size {size} --pages 1 --transfers {count} --depth {depth}"
            run = baselines.bench(self.build, f"--backend shm --op read {shape} --rounds 1")
            return float(run["round_seconds"][0] / count * 1e6)

        for depth, engines in (1, ("railio", "nixl")), (256, ("railio", "nixl", "ucx")):
            shape = Shape(f"4 KiB, {depth} in flight", 1, size, transfers=count, depth=depth)
            configs = [config for config in self.path.configs if config.engine in engines]
            with self._pairs(configs, 4 * shape.bytes) as pairs:
                yield self._run_contest(
                    Contest(self.path.name, "small reads", shape.name, size, "us"),
                    [(pair.config, partial(microseconds, pair, shape)) for pair in pairs],
                    {"railio, C++": partial(natively, depth)},
                )

    def _first_transfer(self) -> Contest:
        """From the peer's address in hand to the end of one page in each region."""
        shape = Shape("160 regions", 1, 4096, regions=160)

        def milliseconds(config: EngineConfig, apart: bool) -> float:
            with contextlib.closing(Pair(config, self.path, 160 << 16, shape.regions)) as pair:
                return pair.move(shape, True, apart, first=True) * 1000

        # Each sample takes two new processes, so only an engine's first setting is tried.
        firsts = {config.engine: config for config in reversed(self.path.configs)}
        firsts.pop(ALLOCATED, None)
        return self._run_contest(
            Contest(self.path.name, "first transfer", shape.name, shape.piece, "ms"),
            [(config, partial(milliseconds, config)) for config in reversed(firsts.values())],
            {},
        )


def size_name(size: int) -> str:
    unit, name = next(each for each in [(MIB, "MiB"), (1024, "KiB"), (1, "B")] if size >= each[0])
    return f"{size // unit} {name}"
