"""Loads a package that is installed, although a shim comes before it on the path."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType


def load_installed(
    name: str, folders: Iterable[str], alias: str | None = None
) -> ModuleType | None:
    """Puts it in `sys.modules`, under its own name or the `alias`. None if only a shim has it."""
    ours = Path(__file__).resolve().parent
    others = [each for each in folders if not Path(each).resolve().is_relative_to(ours)]
    found = importlib.machinery.PathFinder.find_spec(name, others)
    # A folder that merely has the name, such as a checkout, is found with no origin.
    spec = found and importlib.util.spec_from_file_location(alias or name, found.origin)
    if not found or not found.origin or not spec or not spec.loader:
        return None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
