"""The process at one side of a pair. It takes pickled calls on the descriptor that it is given."""

from __future__ import annotations

import ctypes
import importlib
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

from workloads import Shape

from .drivers import Driver
from .pools import Placement, Pool


class Side:
    driver: Driver | None = None

    def start(
        self, engine: str, setting: dict[str, Any], nic: str, size: int, regions: int, on_gpu: bool
    ) -> Any:
        module = importlib.import_module(f"{__package__}.drivers.{engine}")
        self._driver = driver = module.create(setting, nic)
        driver.register(Pool(size, on_gpu, driver.allocate(size)), regions)
        metadata = driver.metadata()
        self.driver = driver
        return metadata

    def connect(self, metadata: Any) -> None:
        self._driver.connect(metadata)

    def _placement(self, shape: Shape, remote: bool) -> Placement:
        return Placement(shape, self._driver.pool.size, remote)

    def move(self, shape: Shape, write: bool, metadata: Any) -> float:
        """With `metadata`, connecting to that peer and preparing the lists are timed too."""
        sides = self._placement(shape, False), self._placement(shape, True)
        start = time.perf_counter()
        if metadata is not None:
            self._driver.connect(metadata)
        driver = self._driver
        run = driver.prepare_reads(*sides) if shape.depth else driver.prepare(write, *sides)
        if metadata is None:
            start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def ping_pong(self, first: bool, trips: int) -> float:
        start = time.perf_counter()
        self._driver.ping_pong(first, trips)
        return time.perf_counter() - start

    def fill(self, shape: Shape, remote: bool) -> None:
        self._driver.pool.fill(self._placement(shape, remote))

    def check_and_clear(self, shape: Shape, remote: bool) -> None:
        self._driver.pool.check_and_clear(self._placement(shape, remote))


def main() -> None:
    # A side that is stopped would not notice that its parent has been killed.
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    side, link = Side(), Connection(int(sys.argv[1]))
    try:
        while True:
            if side.driver:
                side.driver.idle(link.fileno())
            name, arguments = link.recv()
            try:
                link.send((getattr(side, name)(*arguments), None))
            except Exception as error:
                link.send((None, f"{type(error).__name__}: {error}"))
    except (EOFError, OSError):
        # Some engines hang as they close.
        os._exit(0)


if __name__ == "__main__":
    main()
