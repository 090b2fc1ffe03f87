"""Measures railio's speed and memory targets, each as a ratio within one run.

Start it through `bench/run --targets [NAME...]`. It exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from baselines import bench, host_ceiling, output_of, perftest, ucx_perftest
from figures import Figure, median_ratio
from gpu_targets import Targets
from workloads import BY_NAME, WORKLOADS

SCRIPT = Path(__file__).resolve()
MIB = 1 << 20
PIECE_BYTES = {workload.name: workload.piece for workload in WORKLOADS}


def shm(build: Path) -> Iterator[Figure]:
    """The named workloads, against a bare ring with pages of the nearest power of two."""
    for workload, piece in PIECE_BYTES.items():
        pairs: dict[str, list[tuple[float, float]]] = {"write": [], "read": []}
        for _ in range(5):
            ceiling = host_ceiling(build, "ring", 1 << (piece.bit_length() - 1))
            for op, found in pairs.items():
                shape = f"--backend shm --workload {workload} --spread 3 --op {op}"
                found.append((bench(build, shape)["gb_per_s"], ceiling))
        for op, found in pairs.items():
            yield median_ratio(f"shm {op}, {workload}, to the ceiling", found, "GB/s", 0.8)


def allocated(build: Path) -> Iterator[Figure]:
    """Allocated pools, against two bare threads and against ordinary memory through the ring."""
    for page in (256 << shift for shift in range(0, 13, 2)):
        for op in "write", "read":
            shape = f"--backend shm --page-size {page} --pages {128 * MIB // page} --transfers 1"
            shape += f" --spread 4 --op {op} --rounds 3"
            turns = [
                (
                    bench(build, f"{shape} --memory allocated"),
                    bench(build, shape),
                    host_ceiling(build, "one_copy", page, 128 * MIB, 512 * MIB, 3),
                )
                for _ in range(5)
            ]
            name = f"allocated {op}, {page} B"
            if page < 4096:
                rates = [(ours["gb_per_s"], ring["gb_per_s"]) for ours, ring, _ in turns]
                yield median_ratio(f"{name}, to the ring", rates, "GB/s", 1)
                continue
            rates = [(ours["gb_per_s"], ceiling) for ours, _, ceiling in turns]
            yield median_ratio(f"{name}, to the ceiling", rates, "GB/s", 0.85)
            costs = [(cpu_seconds(ours), cpu_seconds(ring)) for ours, ring, _ in turns]
            yield median_ratio(f"{name}, CPU time to the ring's", costs, "s/GB", most=0.6)


def cpu_seconds(run: Any) -> float:
    return float(sum(run["cpu_seconds_per_gb"].values()))


def gpu(build: Path) -> Iterator[Figure]:
    """All but the one beside GEMMs, which needs PyTorch and so runs only from the bundle."""
    targets = Targets(build)
    for target in (targets.register, targets.mapped, targets.pinned, targets.tcp):
        yield from target()


def c(build: Path) -> Iterator[Figure]:
    ratios = json.loads(output_of(build / "bench/c-overhead"))
    detail = f"four rounds in five from {ratios['low']:.2f} to {ratios['high']:.2f}"
    yield Figure(
        "a 64 B write's time from C, to that from C++", ratios["median"], detail, most=1.05
    )


def memory(build: Path) -> Iterator[Figure]:
    """Peak resident memory beyond the pool, in the process that has more."""
    shape = "--backend tcp --workload llama70b-token --rounds 3"
    pages = BY_NAME["llama70b-token"].pages
    usual, tenfold = bench(build, shape), bench(build, f"{shape} --pages {10 * pages}")
    small, large = (max(run["engine_memory_bytes"].values()) / MIB for run in (usual, tenfold))
    yield Figure("MiB for llama70b-token", small, "over TCP", most=64)
    yield Figure("MiB more at ten times its pages", large - small, f"{large:.1f} in all", most=4)
    # From a pool of the same size, since a larger one misses the TLB more whatever the engine does.
    tenth = bench(build, f"{shape} --spread 20")
    rates = f"{tenth['gb_per_s']:.3g} and then {tenfold['gb_per_s']:.3g} GB/s"
    # Linear is 10, and the rest allows for noise.
    growth = 10 * tenth["gb_per_s"] / tenfold["gb_per_s"]
    yield Figure("time at ten times its pages", growth, rates, most=12)


def stream(build: Path) -> Iterator[Figure]:
    """64 B messages, one in each call, against ucx_perftest."""

    def ours(arguments: str) -> Any:
        # A VM's cores are rescheduled after a pause. UCX pauses as it starts, so railio does too.
        time.sleep(0.2)
        return bench(build, f"--op stream {arguments}")

    for backend, transports, count, least in (
        ("shm", "sm", 5_000_000, 2),
        ("tcp", "tcp", 100_000, 10),
    ):
        pairs = [
            (
                ours(f"--backend {backend}")["messages_per_s"] / 1e6,
                ucx_perftest("ucp_am_bw", transports, count)["overall_mr"] / 1e6,
            )
            for _ in range(15)
        ]
        yield median_ratio(f"{backend} messages a second, to UCX", pairs, "M/s", least)
    pairs = [
        (
            ours("--backend shm --ping-pong --poll --messages 100000")["p50_us"],
            ucx_perftest("ucp_am_lat", "sm", 500_000)["50.0_percentile_lat"],
        )
        for _ in range(15)
    ]
    yield median_ratio("shm latency when polling, to UCX", pairs, "us", most=1)


def rdma(rails: int, warmup: int = 0) -> str:
    near, far = (",".join(f"rxe_{end}{i}" for i in range(rails)) for end in "ab")
    return f"--backend rdma --nics {near} --target-nics {far} --rounds 1 --warmup {warmup}"


def chains(build: Path) -> Iterator[Figure]:
    """How many work requests share a doorbell and a completion, on one Soft-RoCE rail."""
    rail = bench(build, f"{rdma(1)} --workload llama70b --pages 64")["rails"][0]
    for count in ("doorbells", "completions"):
        each = rail["work_requests"] / rail[count]
        yield Figure(f"work requests to {count}", each, "4 KiB pages, Soft-RoCE", least=16)


def packing(build: Path) -> Iterator[Figure]:
    """256 B pages on one Soft-RoCE rail, against 64 KiB pages and against the direct path."""
    shapes = {
        "256 B pages": "--page-size 256 --pages 131072",
        "llama70b-token": "--workload llama70b-token --pages 820",
        "llama70b-reshard": "--workload llama70b-reshard --pages 52",
    }
    for op in ("write", "read"):

        def rate(shape: str, op: str = op) -> float:
            shape = f"{rdma(1, warmup=1)} --op {op} --transfers 1 {shape}"
            return float(bench(build, shape)["gb_per_s"]) * 1000

        rounds = [
            (
                {name: rate(shape) for name, shape in shapes.items()},
                rate("--page-size 64k --pages 512"),
                rate("--page-size 256 --pages 8192 -o packing=false"),
            )
            for _ in range(9)
        ]
        for name in shapes:
            to_large = [(small[name], large) for small, large, _ in rounds]
            to_direct = [(small[name], direct) for small, _, direct in rounds]
            yield median_ratio(f"Soft-RoCE {op}, {name}, to 64 KiB", to_large, "MB/s", 0.7)
            yield median_ratio(f"Soft-RoCE {op}, {name}, to direct", to_direct, "MB/s", 5)


def ring(build: Path) -> Iterator[Figure]:
    """A channel against perftest, on one Soft-RoCE QP, in nine alternating pairs."""
    # A run of each lasts about a second.
    cases = (("write", 65536, 1024, 1024, 0.9), ("send", 64, 200_000, 10_000, 1))
    for op, size, our_messages, messages, least in cases:
        shape = f"{rdma(1, warmup=1)} --op stream --message-size {size} --messages {our_messages}"
        # As much as perftest keeps in flight at 64 KiB, and touched once before the timing.
        shape += " --ring-size 8M"
        runs = [(bench(build, shape), perftest(op, messages, size, qps=1)) for _ in range(9)]
        pairs = [(ours["gb_per_s"] * 1000, theirs) for ours, theirs in runs]
        yield median_ratio(f"Soft-RoCE stream, {size} B, to ib_{op}_bw", pairs, "MB/s", least)
    last = runs[-1][0]
    each = last["stream"]["messages"] / last["rails"][0]["work_requests"]
    yield Figure("64 B messages to work requests", each, "Soft-RoCE", least=2)


def rails(build: Path) -> Iterator[Figure]:
    """Four Soft-RoCE rails of 40 Mbit/s against one."""

    def rate(count: int) -> float:
        shape = f"{rdma(count)} --page-size 64k --pages {256 * count}"
        return float(bench(build, shape)["gb_per_s"]) * 1000

    pairs = [(rate(4), rate(1)) for _ in range(3)]
    yield median_ratio("four rate-limited Soft-RoCE rails to one", pairs, "MB/s", 3.6)


def unequal(build: Path) -> Iterator[Figure]:
    """Soft-RoCE rails of 20 and 80 Mbit/s together, against the sum of each alone."""
    for link, speed in (("a0", 20), ("b0", 20), ("a1", 80), ("b1", 80)):
        output_of(*f"tc qdisc add dev {link} root netem rate {speed}mbit".split())

    def rate(nics: str, mebibytes: int) -> float:
        shape = f"--backend rdma --nics rxe_a{nics} --target-nics rxe_b{nics} --rounds 1"
        shape += f" --warmup 0 --page-size 64k --pages {16 * mebibytes} --transfers 1"
        return float(bench(build, shape)["gb_per_s"]) * 1000

    pairs = [(rate("[01]", 64), rate("0", 16) + rate("1", 48)) for _ in range(3)]
    yield median_ratio("rails of 20 and 80 Mbit/s to their sum", pairs, "MB/s", 0.85)


def cut(build: Path) -> Iterator[Figure]:
    """The longest of many 256 KiB transfers, one at a time, while one of two rails is cut."""
    shape = f"{rdma(2)} --page-size 64k --pages 4 --transfers 256 --depth 1 --json".split()
    shape[shape.index("--rounds") + 1] = "4"
    faults = {
        "port down": ("ip link set a0 down", "ip link set a0 up"),
        "silent loss": ("tc qdisc add dev b0 root netem loss 100%", "tc qdisc del dev b0 root"),
    }
    for name, (damage, repair) in faults.items():
        longest = []
        for _ in range(3):
            command = [str(build / "bench" / "railio"), "bench", *shape]
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as run:
                assert run.stderr is not None
                next(line for line in run.stderr if line.startswith("round 1/"))
                time.sleep(0.3)
                output_of(*damage.split())
                report, log = run.communicate()
            output_of(*repair.split())
            if run.returncode != 0 or "rxe_a0" not in log:
                raise ValueError(f"the run failed, or did not notice the cut:\n{log}")
            longest.append(json.loads(report)["runs"][0]["max_us"] / 1000)
            # Lets the port get its addresses back.
            time.sleep(2)
        detail = f"no transfer failed; three runs from {min(longest):.0f} ms"
        yield Figure(f"ms of the longest transfer, {name}", max(longest), detail, most=1000)


TARGETS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    target.__name__: target
    for target in (
        shm,
        allocated,
        gpu,
        c,
        memory,
        stream,
        chains,
        packing,
        ring,
        rails,
        unequal,
        cut,
    )
}
# These print their own figures.
SIMULATED = ("idle", "workers")
VM_ARGUMENTS = {
    "chains": ["-r", "1"],
    "packing": ["-r", "1"],
    "ring": ["-r", "1"],
    "rails": ["-r", "4", "-l", "40mbit"],
    "unequal": ["-r", "2"],
    "cut": ["-r", "2"],
}


def measure(name: str, build: Path, in_vm: bool) -> bool:
    if name == "gpu" and not any(Path("/dev", node).exists() for node in ("nvidiactl", "kfd")):
        print("SKIPPED gpu: there is no GPU", flush=True)
        return True
    if name in SIMULATED:
        command = [str(build / "tests" / "railio-simulate"), name]
        return subprocess.run(command, check=False).returncode == 0
    if name in VM_ARGUMENTS and not in_vm:
        vm = [str(SCRIPT.parents[2] / "tests" / "vm" / "run"), *VM_ARGUMENTS[name]]
        again = [sys.executable, str(SCRIPT), "--in-vm", "--build", str(build), name]
        return subprocess.run(vm + again, check=False).returncode == 0
    met = True
    for figure in TARGETS[name](build):
        print(figure, flush=True)
        met &= figure.met
    return met


def main() -> int:
    names = [*TARGETS, *SIMULATED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--in-vm", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"there is no target {unknown[0]}; choose from {', '.join(names)}")
    build = arguments.build.resolve()
    results = [measure(name, build, arguments.in_vm) for name in arguments.names or names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
