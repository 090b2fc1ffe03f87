"""Two hosts, made of network namespaces and joined by rate-limited links."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence

from .pair import CannotRun

# UCX and railio list the interfaces in sysfs, which shows those of the namespace that mounted it.
HOLD_NAMESPACES = "mount -t sysfs sysfs /sys && echo && exec cat"


def _run(launcher: list[str], script: str) -> None:
    command = [*launcher, "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CannotRun(f"the links cannot be made: {result.stderr.strip()}")


def _start_host(stack: contextlib.ExitStack, unshare: list[str]) -> int:
    """Returns a process that holds the namespaces until its input closes."""
    command = [*unshare, "--net", "--mount", "sh", "-c", HOLD_NAMESPACES]
    pipe = subprocess.PIPE
    holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)
    stack.enter_context(holder)
    if holder.stdout and (error := holder.stdout.readline().strip()):
        raise CannotRun(f"a network namespace cannot be made: {error}")
    return holder.pid


def _enter(pid: int) -> list[str]:
    namespaces = "--user", "--preserve-credentials", "--net", "--mount"
    return ["nsenter", f"--target={pid}", *namespaces, f"--wd={os.getcwd()}"]


@contextlib.contextmanager
def linked_hosts(mbits: Sequence[int]) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the prefix that runs a command on each host. Link `i` is `eth<i>` on both."""
    with contextlib.ExitStack() as stack:
        near = _enter(_start_host(stack, ["unshare", "--map-root-user"]))
        far_pid = _start_host(stack, [*near, "unshare"])
        hosts = near, _enter(far_pid)
        for i, mbit in enumerate(mbits):
            _run(near, f"ip link add eth{i} type veth peer eth{i} netns {far_pid}")
            for number, host in enumerate(hosts, 1):
                _run(
                    host,
                    f"ip addr add 198.18.{i}.{number}/24 dev eth{i}; ip link set eth{i} up;"
                    f"tc qdisc add dev eth{i} root tbf rate {mbit}mbit burst 32k latency 50ms",
                )
        for host in hosts:
            _run(host, "ip link set lo up")
            _run(host, "while ip link | grep ' eth' | grep -qv 'state UP'; do sleep 0.02; done")
        yield hosts
