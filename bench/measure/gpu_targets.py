"""The speed targets that need a GPU or RDMA NICs, each as a ratio within one run.

As a program, it prints each figure of one of them as a line of JSON.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import baselines
from figures import Figure, median_ratio
from workloads import WORKLOADS, Shape


class Targets:
    """With `small`, each moves a little of one workload, which only shows that it runs."""

    def __init__(self, build: Path, small: bool = False) -> None:
        self._build, self._small = build, small
        self._shapes = WORKLOADS[:1] if small else WORKLOADS
        self._depth = 1 if small else 8
        self._ceilings = functools.cache(lambda piece: baselines.gpu(build, piece, self._depth))

    def _cases(self) -> Iterator[tuple[str, Shape]]:
        """All the writes come first, so a run that is cut short has covered each workload."""
        return itertools.product(("write", "read"), self._shapes)

    def _rate(self, op: str, shape: Shape, path: str | None, arguments: str) -> float:
        arguments += f" --workload {shape.name} --op {op} --spread 1"
        arguments += " --pages 4 --rounds 1" if self._small else " --rounds 3"
        run = baselines.bench(self._build, arguments)
        if path not in (None, run["path"]):
            raise RuntimeError(f"it did not take the {path} path: {run['explanation']}")
        return float(run["gb_per_s"])

    def register(self) -> Iterator[Figure]:
        """In a process that uses its GPU already, as a server does."""
        milliseconds = baselines.gpu(self._build, "register")["milliseconds"]
        yield Figure("ms for the first register of GPU memory", milliseconds, "1 GiB", most=200)

    def mapped(self) -> Iterator[Figure]:
        """Between two processes, against a bare kernel. Eight requests are in flight."""
        shared = f"--backend shm --memory gpu --transfers {self._depth} --depth {self._depth}"
        for op, shape in self._cases():
            ceilings = self._ceilings(shape.piece)
            for limit, option, ceiling, least in (
                ("block limit lifted", "-o gpu_blocks=1056", "kernel", 0.85),
                ("default block limit", "", "kernel_at_limit", 0.8),
            ):
                pair = self._rate(op, shape, "mapped", f"{shared} {option}"), ceilings[ceiling]
                name = f"GPU to GPU {op}, {shape.name}, {limit}, to a bare kernel"
                yield median_ratio(name, [pair], "GB/s", least)

    def pinned(self) -> Iterator[Figure]:
        for op, shape in self._cases():
            rate = self._rate(op, shape, "mapped", "--backend shm --memory offload")
            pair = rate, self._ceilings(shape.piece)[f"pinned_{op}"]
            name = f"pinned host memory {op}, {shape.name}, to one contiguous copy"
            yield median_ratio(name, [pair], "GB/s", 0.85)

    def tcp(self) -> Iterator[Figure]:
        for op, shape in self._cases():
            on_gpu, on_host = (
                self._rate(op, shape, "packed", f"--backend tcp --memory {memory}")
                for memory in ("gpu", "host")
            )
            name = f"GPU memory over TCP {op}, {shape.name}, to host memory"
            yield median_ratio(name, [(on_gpu, on_host)], "GB/s", 0.8)

    def gemm(self) -> Iterator[Figure]:
        """It needs PyTorch, and railio's Python package."""
        from beside_gemms import measure

        yield from measure(self._cases(), self._small)

    def _over_nics(self, memory: str) -> Iterator[Figure]:
        for op, shape in self._cases():
            rate = self._rate(op, shape, None, f"--backend rdma --memory {memory}")
            name = f"GB/s over RDMA, {memory} memory {op}, {shape.name}"
            yield Figure(name, rate, "between two processes of this node")

    def rdma_host(self) -> Iterator[Figure]:
        return self._over_nics("host")

    def rdma_gpu(self) -> Iterator[Figure]:
        return self._over_nics("gpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("name", choices=[name for name in vars(Targets) if name[0] != "_"])
    arguments = parser.parse_args()
    targets = Targets(arguments.build, arguments.small)
    target: Callable[[], Iterator[Figure]] = getattr(targets, arguments.name)
    for figure in target():
        print(figure.to_json(), flush=True)


if __name__ == "__main__":
    main()
