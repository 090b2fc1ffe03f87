"""Stands in for NIXL, where its folder has been put on PYTHONPATH."""

from ._api import *  # noqa: F403
from ._bindings import *  # noqa: F403
