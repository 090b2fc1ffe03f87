from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class Overlay:
    """Finds `mori.io` and `mori.cpp` in the shim, whichever package `mori` is."""

    def __init__(self, shim: Sequence[str]) -> None:
        self._shim = list(shim)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._shim) if name in ("mori.io", "mori.cpp") else None
