"""Hosts that are made of network namespaces, and joined by rate-limited links."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence

from .pair import CannotRun

# UCX and railio list the interfaces in sysfs, which shows those of the namespace that mounted it.
HOLD_NAMESPACES = "mount -t sysfs sysfs /sys && echo && exec cat"
AWAIT_LINKS = (
    "ip link set lo up; while ip link | grep ': eth' | grep -qv 'state UP'; do sleep 0.02; done"
)


def _run(launcher: list[str], script: str) -> None:
    command = [*launcher, "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CannotRun(f"the links cannot be made: {result.stderr.strip()}")


def _limit(host: list[str], link: str, mbit: int) -> None:
    _run(host, f"ip link set {link} up")
    _run(host, f"tc qdisc add dev {link} root tbf rate {mbit}mbit burst 32k latency 50ms")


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
                _run(host, f"ip addr add 198.18.{i}.{number}/24 dev eth{i}")
                _limit(host, f"eth{i}", mbit)
        for host in hosts:
            _run(host, AWAIT_LINKS)
        yield hosts


@contextlib.contextmanager
def switched_hosts(count: int, mbit: int) -> Iterator[list[list[str]]]:
    """The same for hosts on one switch. Host `i` is 198.18.0.`i + 1`, on `eth0`."""
    with contextlib.ExitStack() as stack:
        switch = _enter(_start_host(stack, ["unshare", "--map-root-user"]))
        _run(switch, "ip link add switch up type bridge")
        hosts = []
        for i in range(count):
            pid = _start_host(stack, [*switch, "unshare"])
            hosts.append(_enter(pid))
            _run(switch, f"ip link add eth{i + 1} master switch type veth peer eth0 netns {pid}")
            _run(hosts[i], f"ip addr add 198.18.0.{i + 1}/24 dev eth0")
            _limit(switch, f"eth{i + 1}", mbit)
            _limit(hosts[i], "eth0", mbit)
        for host in switch, *hosts:
            _run(host, AWAIT_LINKS)
        yield hosts
