"""Times priorities and failover over TCP, between two network namespaces with rate-limited links.

Start it through `bench/run --links`. It exits with 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Literal

import railio
from compare.links import linked_hosts

MIB = 1 << 20
SMALL = 64 << 10
POOL_BYTES = 256 * MIB
# A name, a time in ms, and the most that it may be.
Figure = tuple[str, float, float]


def start() -> tuple[railio.IOEngine, railio.Region]:
    engine = railio.IOEngine("links", "0.0.0.0", backends="tcp", log_level="error")
    return engine, engine.register(bytearray(POOL_BYTES), name="pool")


def write_ms(
    session: railio.Session, size: int, priority: Literal["high", "normal"] = "normal"
) -> float:
    begin = time.perf_counter()
    session.write(0, 0, size, priority=priority).wait()
    return (time.perf_counter() - begin) * 1000


def small_write_ms(session: railio.Session, priority: Literal["high", "normal"]) -> float:
    times = []
    for _ in range(41):
        times.append(write_ms(session, SMALL, priority))
        time.sleep(0.013)
    return statistics.median(times)


def priorities(session: railio.Session) -> Iterator[Figure]:
    # The shaper passes a burst at once, so an idle write's own time on the link is taken from many.
    alone = write_ms(session, 64 * SMALL) / 64
    bulk = session.write(MIB, MIB, POOL_BYTES - MIB)
    time.sleep(0.1)
    yield "a 64 KiB write of high priority waits", small_write_ms(session, "high") - alone, 6
    yield "one of normal priority waits", small_write_ms(session, "normal") - alone, 10
    if bulk.done:
        raise RuntimeError("the large write ended before the small ones")


def cut(session: railio.Session, script: str) -> Iterator[Figure]:
    for _ in range(20):
        write_ms(session, MIB)
    usual = statistics.median(write_ms(session, MIB) for _ in range(9))
    path = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    with subprocess.Popen(["sh", "-ec", f"sleep 0.1; {script}"], env=path) as cutter:
        longest = max(write_ms(session, MIB) for _ in range(100))
    if cutter.returncode:
        raise RuntimeError("the link could not be cut")
    yield f"traffic pauses after `{script}`", longest - usual, 1000


# The links' rates in Mbit/s, and what is measured on them. eth0 has the control connection.
LOSE_PACKETS = "ip neigh replace 198.18.0.2 lladdr 02:00:00:00:00:01 dev eth0"
CASES = [
    ((200,), priorities),
    ((200, 200, 200), lambda session: cut(session, "ip link set eth0 down")),
    ((200, 200, 200), lambda session: cut(session, LOSE_PACKETS)),
]


def serve() -> int:
    engine, _pool = start()
    print(engine.endpoint, flush=True)
    sys.stdin.read()
    return 0


def measure(case: int) -> int:
    engine, pool = start()
    session = engine.session(pool, engine.connect(input()).region("pool"))
    missed = False
    for name, ms, most in CASES[case][1](session):
        print(f"{name}: {ms:.1f} ms (at most {most:g}{': MISSED' * (ms > most)})")
        missed |= ms > most
    return int(missed)


def main() -> int:
    if sys.argv[1:]:
        return serve() if sys.argv[1] == "serve" else measure(int(sys.argv[1]))
    status = 0
    script, pipe = [sys.executable, __file__], subprocess.PIPE
    for case, (mbits, _) in enumerate(CASES):
        with (
            linked_hosts(mbits) as (near, far),
            subprocess.Popen([*far, *script, "serve"], stdin=pipe, stdout=pipe) as server,
        ):
            status |= subprocess.call([*near, *script, str(case)], stdin=server.stdout)
    return status


if __name__ == "__main__":
    sys.exit(main())
