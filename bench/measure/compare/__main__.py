"""Runs railio beside NIXL, Mooncake, UCX, perftest and the ceilings, on the same shuffled pages.

Start it through `bench/run --compare`. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import importlib.metadata
import json
import os
import pathlib
import sys

import railio
from workloads import WORKLOADS

from .contests import MIB, Contest, ContestRunner
from .links import linked_hosts
from .pair import CannotRun
from .settings import ALLOCATED, LAYER, PATHS
from .verdicts import PEERS, misses, table

SIZES = [256 << shift for shift in range(0, 13, 2)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run --compare", description=__doc__)
    names = [path.name for path in PATHS]
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help=", ".join(names) + " (the first four)"
    )
    parser.add_argument("--build", type=pathlib.Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--json", type=pathlib.Path, help="also write every sample to this file")
    parser.add_argument("--nics", nargs=2, metavar=("NEAR", "FAR"), help="two devices, for rdma")
    parser.add_argument("--engines", nargs="+", choices=PEERS, help="(all)")
    parser.add_argument(
        "--sizes", nargs="+", type=int, choices=SIZES, default=SIZES, metavar="BYTES"
    )
    workloads = [each.name for each in WORKLOADS]
    parser.add_argument(
        "--workloads", nargs="+", choices=workloads, default=workloads, help="for gpu"
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=9, metavar="N")
    parser.add_argument("--round-mib", type=int, choices=[4, 16, 32, 128, 512], default=128)
    parser.add_argument(
        "--open-ports",
        action="store_true",
        help="let Mooncake run: it listens on every interface, and asks for no key",
    )
    given = parser.parse_args()
    given.paths = given.paths or (["rdma"] if given.nics else names[:4])
    if unknown := set(given.paths) - set(names):
        parser.error(f"there is no path {min(unknown)}; choose from {', '.join(names)}")
    if "rdma" in given.paths and not given.nics:
        parser.error("the path rdma needs --nics")
    return given


def versions() -> dict[str, str]:
    found = {each.name: each.version for each in importlib.metadata.distributions()}
    peers = {name: found[name] for name in found if name.startswith(("nixl", "mooncake"))}
    if driver := os.environ.get("RAILIO_COMPARE_UCX"):
        version = ctypes.CDLL(driver).ucp_get_version_string
        version.restype = ctypes.c_char_p
        peers["ucx"] = version().decode()
    return {"railio": railio.__version__, **peers}


def is_soft_roce(nic: str) -> bool:
    return pathlib.Path("/sys/class/infiniband", nic, "parent").exists()


def save(given: argparse.Namespace, contests: list[Contest], absent: dict[str, str]) -> None:
    report = {
        "format": 1,
        "cpus": len(os.sched_getaffinity(0)),
        "nics": given.nics or [],
        "soft_roce": any(map(is_soft_roce, given.nics or [])),
        "versions": versions(),
        "contests": [dataclasses.asdict(c) | {"missed": misses(c)} for c in contests],
        "absent": absent,
    }
    given.json.write_text(json.dumps(report, indent=1) + "\n")


def main() -> int:
    given = parse_arguments()
    engines = {"railio", LAYER, ALLOCATED, *(given.engines or PEERS)}
    workloads = [each for each in WORKLOADS if each.name in given.workloads]
    contests: list[Contest] = []
    absent = {}
    if "mooncake" in engines and not given.open_ports:
        engines.remove("mooncake")
        absent["mooncake"] = "it would listen on every interface; --open-ports allows that"
    for path in (path for path in PATHS if path.name in given.paths):
        if path.on_gpu and not pathlib.Path("/dev/nvidiactl").exists():
            absent["all, on gpu"] = "it needs an NVIDIA GPU"
            continue
        with contextlib.ExitStack() as stack:
            try:
                if path.links:
                    hosts = stack.enter_context(linked_hosts(path.links))
                    path = dataclasses.replace(path, launchers=hosts)
            except CannotRun as why:
                absent[f"all, on {path.name}"] = str(why)
                continue
            path = dataclasses.replace(
                path,
                configs=[config for config in path.configs if config.engine in engines],
                nics=tuple(given.nics) if path.name == "rdma" else path.nics,
            )
            sizes = given.sizes, workloads, given.rounds, given.round_mib * MIB
            for contest in ContestRunner(given.build, path, *sizes, absent).contests():
                contests.append(contest)
                # So that a run which is cut short leaves what it has.
                if given.json:
                    save(given, contests, absent)
        label = ", on Soft-RoCE: no claim about hardware" * is_soft_roce(path.nics[0] or "none")
        held = [contest for contest in contests if contest.path == path.name]
        print(f"\n## {path.name}{label}\n\n{table(held)}", flush=True)
    for name, reason in absent.items():
        print(f"- Not run: {name}: {reason}")
    if given.json:
        save(given, contests, absent)
    return 1 if any(map(misses, contests)) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CannotRun as why:
        sys.exit(f"railio cannot run: {why}")
