"""Runs `railio bench`, and the programs that it is compared with."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PERFTEST_PORT = 18515
UCX_PORT = 13337


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def bench(build: Path, arguments: str) -> Any:
    command = build / "bench" / "railio"
    report = output_of(command, "bench", "--json", "--quiet", *arguments.split())
    [run] = json.loads(report)["runs"]
    return run


def host_ceiling(build: Path, medium: str, *sizes: int) -> float:
    """In GB/s. host_ceiling.cpp has the arguments."""
    return float(max(json.loads(output_of(build / "bench/host-ceiling", medium, *sizes)).values()))


def gpu(build: Path, *arguments: object) -> dict[str, float]:
    """tests/backends/gpu/baselines.cpp has the arguments."""
    return dict(json.loads(output_of(build / "tests/railio-gpu-baselines", *arguments)))


@contextlib.contextmanager
def serving(
    command: list[str], port: int, settings: dict[str, str] | None = None
) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=settings) as server:
        try:
            deadline = time.monotonic() + 60
            while not output_of("ss", "-Hltn", f"sport = :{port}"):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise TimeoutError(f"{command[0]}'s server did not start")
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def ucx_perftest(test: str, transports: str, messages: int) -> dict[str, float]:
    """At 64 B, by the names of its columns."""
    command = [os.environ.get("RAILIO_UCX_PERFTEST", "ucx_perftest"), "-p", str(UCX_PORT)]
    settings = {**os.environ, "UCX_TLS": transports}
    if transports == "tcp":
        settings["UCX_NET_DEVICES"] = "lo"
    client = [*command, "127.0.0.1", "-t", test, "-s", "64", "-n", str(messages), "-f", "-v"]
    with serving(command, UCX_PORT, settings):
        run = subprocess.run(client, stdout=subprocess.PIPE, text=True, check=True, env=settings)
    names, values = (line.split(",") for line in run.stdout.splitlines()[-2:])
    return dict(zip(names, map(float, values), strict=True))


def perftest(
    op: str,
    messages: int,
    size: int = 65536,
    qps: int = 2,
    nics: tuple[str, str] = ("rxe_a0", "rxe_b0"),
) -> float:
    """In MB/s. Two QPs are what railio's transfers use by default."""
    command = [f"ib_{op}_bw", "-F", "-s", str(size), "-q", str(qps)]
    if nics[0].startswith("rxe"):
        command += ["-x", "1"]
    command += ["-n", str(max(5, messages // qps))]
    # Now and then it reports a rate of 0, which is no measurement.
    for _ in range(3):
        with serving([*command, "-d", nics[1]], PERFTEST_PORT):
            client = [*command, "-d", nics[0], "127.0.0.1"]
            run = subprocess.run(client, capture_output=True, text=True, check=True)
        # Its column of messages a second has the most digits.
        row = re.search(rf"^\s*{size}(?:\s+\S+){{3}}\s+(\S+)", run.stdout, re.MULTILINE)
        if row and float(row.group(1)) > 0:
            return float(row.group(1)) * size
    raise ValueError(f"perftest printed no rate:\n{run.stdout}{run.stderr}")
