"""NIXL's Python interface, on railio. docs/switching.md says how to opt in, and what differs."""

from . import bindings as nixlBind
from ._config import nixl_agent_config, nixl_thread_sync_t
from ._dispatch import nixl_agent
from ._handles import nixl_prepped_dlist_handle, nixl_xfer_handle
from .bindings import DEFAULT_COMM_PORT

nixl_backend_handle = int

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]
