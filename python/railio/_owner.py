"""What a handle needs of its engine. `IOEngine` imports the handles, so they cannot import it."""

from typing import Protocol

from ._native import Engine as NativeEngine


class Owner(Protocol):
    """The `IOEngine` that made a handle. Holding it keeps the engine open."""

    _native: NativeEngine

    def step(self) -> bool: ...
