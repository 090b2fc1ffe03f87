"""Two processes that run one engine with one setting."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from workloads import Shape

from .settings import EngineConfig, Path


class CannotRun(Exception):
    pass


class SideProcess:
    def __init__(
        self, launcher: Sequence[str], environment: dict[str, str], timeout: float
    ) -> None:
        self._link, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._timeout = timeout
        with theirs:
            self.process = subprocess.Popen(
                [*launcher, sys.executable, "-m", f"{__package__}.side", str(theirs.fileno())],
                env=os.environ | environment,
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )

    def send(self, name: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `answer` tells why.
            self._link.send((name, arguments))

    def answer(self) -> Any:
        try:
            if not self._link.poll(self._timeout):
                raise CannotRun(f"no answer in {self._timeout:g} s{self._last_logged_error()}")
            result, error = self._link.recv()
        except (EOFError, OSError):
            raise CannotRun(
                f"it exited with {self.process.wait()}{self._last_logged_error()}"
            ) from None
        if error:
            raise CannotRun(error + self._last_logged_error())
        return result

    def call(self, name: str, *arguments: object) -> Any:
        self.send(name, *arguments)
        return self.answer()

    @contextlib.contextmanager
    def pinned_to(self, cores: set[int]) -> Iterator[None]:
        """Narrows each thread's own CPU affinity to `cores`, and restores it afterwards."""
        before = self.cores_by_thread()
        for thread, own in before.items():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, own & cores or own)
        yield
        for thread in self.cores_by_thread():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, before.get(thread) or os.sched_getaffinity(0))

    def cores_by_thread(self) -> dict[int, set[int]]:
        found = {}
        for thread in map(int, os.listdir(f"/proc/{self.process.pid}/task")):
            with contextlib.suppress(ProcessLookupError):
                found[thread] = os.sched_getaffinity(thread)
        return found

    def _last_logged_error(self) -> str:
        self._log.seek(0)
        lines = [line.strip() for line in self._log if "error" in line.lower() or line[0] in "EF"]
        return f"; its last error: {lines[-1][-200:]}" if lines else ""

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._link.close()
        self._log.close()


class Pair:
    """Both processes are stopped outside their turns, since some engines spin when they are idle.

    In a turn that is `apart`, each side has half of the cores to itself. Some kernels wake both
    sides on one core, and leave them there for most of a short round.
    """

    def __init__(self, config: EngineConfig, path: Path, pool_bytes: int, regions: int = 1) -> None:
        self.config = config
        self._sides = [
            SideProcess(
                launcher,
                {k: v.format(nic=nic) for k, v in config.environment.items()},
                path.timeout,
            )
            for launcher, nic in zip(path.launchers, path.nics, strict=True)
        ]
        self._near, self._far = self._sides
        with self._turn():
            for side, nic in zip(self._sides, path.nics, strict=True):
                start = config.engine, config.setting, nic, pool_bytes, regions, path.on_gpu
                side.send("start", *start)
            self._metadata = [side.answer() for side in self._sides]
        self._connected = False

    @contextlib.contextmanager
    def _turn(self, apart: bool = False) -> Iterator[None]:
        if self._near.process.returncode is not None:
            raise CannotRun("it has failed before")
        self._signal(signal.SIGCONT)
        try:
            with contextlib.ExitStack() as stack:
                if apart:
                    cores = sorted(os.sched_getaffinity(0))
                    stack.enter_context(self._near.pinned_to(set(cores[: len(cores) // 2])))
                    stack.enter_context(self._far.pinned_to(set(cores[len(cores) // 2 :])))
                yield
        except BaseException:
            self.close()
            raise
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for side in self._sides:
            side.process.send_signal(number)

    def _connect(self) -> None:
        if not self._connected:
            self._near.call("connect", self._metadata[1])
        self._connected = True

    def move(self, shape: Shape, write: bool, apart: bool = False, *, first: bool = False) -> float:
        """Returns the seconds of one checked round. With `first`, they include connecting."""
        source, destination = self._sides if write else reversed(self._sides)
        with self._turn(apart):
            source.call("fill", shape, source is self._far)
            if not first:
                self._connect()
            seconds = self._near.call("move", shape, write, self._metadata[1] if first else None)
            for side in destination, source:
                side.send("check_and_clear", shape, side is self._far)
            destination.answer()
            source.answer()
        return float(seconds)

    def ping_pong(self, trips: int, apart: bool = False) -> float:
        """The mean time one way."""
        with self._turn(apart):
            if not self._connected:
                self._far.call("connect", self._metadata[0])
            self._connect()
            self._far.send("ping_pong", False, trips)
            seconds = self._near.call("ping_pong", True, trips)
            self._far.answer()
        return float(seconds) / trips / 2

    def close(self) -> None:
        for side in self._sides:
            side.close()
