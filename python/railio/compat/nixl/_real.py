"""The NIXL that is installed, which serves storage."""

import functools
import importlib
import importlib.util
import sys
from types import ModuleType

from .._installed import load_installed


@functools.cache
def real_nixl() -> ModuleType | None:
    """The `_api` of an installed NIXL. `nixl` itself only forwards to one of these packages."""
    cuda = getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None) or "13"
    for package in (f"nixl_cu{cuda.partition('.')[0]}", "nixl_cu13", "nixl_cu12"):
        if importlib.util.find_spec(package):
            return importlib.import_module(f"{package}._api")
    # The shim has taken this package's name, so it is loaded under another.
    real = load_installed("nixl_rocm", sys.path, "_real_nixl_rocm")
    return real and importlib.import_module(f"{real.__name__}._api")
