"""The process at one side of a pair. It takes pickled calls on the descriptor that it is given."""

from __future__ import annotations

import importlib
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

from .drivers import Driver
from .shapes import Placement, Pool, Shape


class Side:
    driver: Driver | None = None

    def start(
        self, engine: str, setting: dict[str, Any], nic: str, size: int, regions: int, on_gpu: bool
    ) -> Any:
        module = importlib.import_module(f"{__package__}.drivers.{engine}")
        self._driver = driver = module.create(setting, nic)
        driver.register(Pool(size, on_gpu, driver.allocate(size)), regions)
        offer = driver.offer()
        self.driver = driver
        return offer

    def meet(self, offer: Any) -> float:
        return float(self._driver.timed(lambda: self._driver.meet(offer)))

    def _placement(self, shape: Shape, remote: bool) -> Placement:
        return Placement(shape, self._driver.pool.size, remote)

    def prepare(self, shape: Shape, write: bool) -> float:
        sides = self._placement(shape, False), self._placement(shape, True)
        return float(self._driver.timed(lambda: self._prepare(write, *sides)))

    def _prepare(self, write: bool, local: Placement, remote: Placement) -> None:
        self._round = self._driver.prepare(write, local, remote)

    def run(self) -> float:
        return float(self._driver.timed(self._round))

    def ping_pong(self, first: bool, trips: int) -> float:
        return float(self._driver.timed(lambda: self._driver.ping_pong(first, trips)))

    def fill(self, shape: Shape, remote: bool) -> None:
        self._driver.pool.fill(self._placement(shape, remote))

    def check_and_clear(self, shape: Shape, remote: bool) -> None:
        self._driver.pool.check_and_clear(self._placement(shape, remote))


def main() -> None:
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
