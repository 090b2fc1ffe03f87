"""Measures file regions beside fio and NIXL's POSIX backend, with the page cache out of play.

Start it through `bench/run --compare files`. It exits with 1 if a target is missed.
"""

import argparse
import importlib
import json
import mmap
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import railio
from baselines import bench, output_of
from figures import Figure, median_ratio

MIB = 1 << 20
ROUND_BYTES = 256 * MIB
FILE_BYTES = 2 * ROUND_BYTES
TURNS = 5
OPS = "read", "write"


def fio(file: Path, pattern: str, page: int) -> float:
    """In GB/s, at railio's depth: 128 requests, or 32 MiB."""
    flags = f"--name=baseline --ioengine=io_uring --direct=1 --rw={pattern} --bs={page}"
    flags += f" --iodepth={min(128, 32 * MIB // page)} --size={FILE_BYTES} --loops=2"
    report = output_of("fio", "--output-format=json", f"--filename={file}", *flags.split())
    [job] = json.loads(report)["jobs"]
    return float(job[pattern.removeprefix("rand")]["bw_bytes"]) / 1e9


class NixlPosix:
    """Shuffled pages between memory and a file, by the faster of its kinds of queue."""

    def __init__(self, file: Path) -> None:
        api = importlib.import_module("nixl._api")
        self._fd = os.open(file, os.O_RDWR | os.O_DIRECT)
        # The same huge pages that railio's pool may have.
        mapping = mmap.mmap(-1, FILE_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        mapping.madvise(mmap.MADV_HUGEPAGE)
        self._pool = np.frombuffer(mapping, np.uint8)
        self._pool[:] = 1
        self._agents = []
        for queue in "use_uring", "use_aio":
            agent = api.nixl_agent(queue, api.nixl_agent_config(backends=[]))
            agent.create_backend("POSIX", {queue: "true"})
            agent.register_memory([(self._pool.ctypes.data, FILE_BYTES, 0, "")], "DRAM")
            agent.register_memory([(0, FILE_BYTES, self._fd, "")], "FILE")
            self._agents.append(agent)

    def rate(self, op: str, page: int) -> float:
        def pages(base: int, device: int) -> list[tuple[int, int, int]]:
            order = np.random.default_rng(device).permutation(FILE_BYTES // page)
            return [(base + int(i) * page, page, device) for i in order[: ROUND_BYTES // page]]

        rates = []
        for agent in self._agents:
            memory = agent.get_xfer_descs(pages(self._pool.ctypes.data, 0), "DRAM")
            file = agent.get_xfer_descs(pages(0, self._fd), "FILE")
            seconds = []
            for _ in range(4):
                handle = agent.initialize_xfer(op.upper(), memory, file, agent.name)
                begin = time.perf_counter()
                state = agent.transfer(handle)
                while state == "PROC":
                    state = agent.check_xfer_state(handle)
                seconds.append(time.perf_counter() - begin)
                agent.release_xfer_handle(handle)
                if state != "DONE":
                    raise RuntimeError("a transfer of NIXL's failed")
            rates.append(ROUND_BYTES / statistics.median(seconds[1:]) / 1e9)
        return max(rates)


def rate(build: Path, flags: str) -> float:
    return float(bench(build, f"{flags} --rounds 3")["gb_per_s"])


def shuffled(page: int, op: str) -> str:
    return f"--page-size {page} --pages {ROUND_BYTES // page} --transfers 1 --op {op}"


def local(build: Path, file: Path) -> Iterator[Figure]:
    nixl = NixlPosix(file)
    for page in 64 << 10, MIB:
        for op in OPS:
            turns = [
                (
                    rate(build, f"--memory file {shuffled(page, op)}"),
                    fio(file, f"rand{op}", page),
                    nixl.rate(op, page),
                )
                for _ in range(TURNS)
            ]
            name = f"{op}, shuffled {page >> 10} KiB pages"
            yield median_ratio(f"{name}, to fio", [(a, b) for a, b, _ in turns], "GB/s", 0.9)
            yield median_ratio(f"{name}, to NIXL", [(a, c) for a, _, c in turns], "GB/s", 1)


def workload(build: Path, file: Path) -> Iterator[Figure]:
    for op in OPS:
        flags = f"--memory file --workload llama70b --in-order --op {op}"
        pairs = [(rate(build, flags), fio(file, op, MIB)) for _ in range(TURNS)]
        yield median_ratio(f"{op}, llama70b, to fio's sequential rate", pairs, "GB/s", 0.8)


def peer(build: Path, file: Path) -> Iterator[Figure]:
    for op in OPS:
        flags = f"--backend tcp {shuffled(MIB, op)}"
        pairs = [
            (
                rate(build, f"--memory peer-file {flags}"),
                min(fio(file, f"rand{op}", MIB), rate(build, flags)),
            )
            for _ in range(TURNS)
        ]
        yield median_ratio(
            f"{op}, a peer's file, to the lesser of fio and TCP", pairs, "GB/s", 0.85
        )


def read_cold(endpoint: str, reading: Event) -> None:
    """Another client, which reads blocks of 4 MiB from the file for as long as it may."""
    with railio.IOEngine("cold") as engine:
        size = 4 * MIB
        session = engine.session(engine.allocate(size), engine.connect(endpoint).region("file"))
        for block in np.random.default_rng(1).integers(FILE_BYTES // size, size=1 << 20):
            reading.wait()
            session.read(0, int(block) * size, size).wait()


def read_warm(endpoint: str, reading: Event, figures: "multiprocessing.Queue[Figure]") -> None:
    with railio.IOEngine("warm") as engine:
        remote = engine.connect(endpoint).region("pool")
        session = engine.session(engine.allocate(remote.size), remote)

        def median_us(size: int) -> float:
            times = []
            for _ in range(101):
                time.sleep(0.001)
                begin = time.perf_counter()
                session.read(0, 0, size).wait()
                times.append(time.perf_counter() - begin)
            return statistics.median(times) * 1e6

        for size in 4096, remote.size:
            pairs = []
            for _ in range(TURNS):
                alone = median_us(size)
                reading.set()
                pairs.append((median_us(size), alone))
                reading.clear()
            name = f"a read of {size >> 10} KiB of memory beside cold reads, to one alone"
            figures.put(median_ratio(name, pairs, "us", most=2))


def beside(_build: Path, file: Path) -> Iterator[Figure]:
    spawn = multiprocessing.get_context("spawn")
    reading = spawn.Event()
    figures: multiprocessing.Queue[Figure] = spawn.Queue()
    with (
        railio.IOEngine("server", log_level="error") as engine,
        engine.register_file(file, "file"),
        engine.register(bytearray(b"x") * (16 * MIB), "pool"),
    ):
        cold = spawn.Process(target=read_cold, args=(engine.endpoint, reading), daemon=True)
        warm = spawn.Process(target=read_warm, args=(engine.endpoint, reading, figures))
        cold.start()
        warm.start()
        yield from (figures.get(timeout=60) for _ in range(2))
        warm.join()
        cold.kill()
        if engine.stats()["file_requests"] == 0:
            raise RuntimeError("nothing read the file")


def scaling(build: Path, _file: Path) -> Iterator[Figure]:
    flags = "--memory peer-file --backend tcp --page-size 16k --transfers 1 --op read --rounds 3"
    usual, tenfold = (bench(build, f"{flags} --pages {pages}") for pages in (4096, 40960))
    small, large = (max(run["engine_memory_bytes"].values()) / MIB for run in (usual, tenfold))
    # The staging buffers are made as they are needed, up to 64 MiB.
    yield Figure("MiB at ten times the file and pages", large, f"{small:.1f} before", most=80)
    rates = f"{usual['gb_per_s']:.3g} and then {tenfold['gb_per_s']:.3g} GB/s"
    yield Figure("time at ten times", 10 * usual["gb_per_s"] / tenfold["gb_per_s"], rates, most=12)


TARGETS = {target.__name__: target for target in (local, workload, peer, beside, scaling)}


def main() -> int:
    parser = argparse.ArgumentParser("bench/run --compare files", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    arguments = parser.parse_args()
    missed = False
    with tempfile.NamedTemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as file:
        file.write(np.random.default_rng(0).bytes(FILE_BYTES))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for name in arguments.only:
            for figure in TARGETS[name](arguments.build, Path(file.name)):
                print(figure, flush=True)
                missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
