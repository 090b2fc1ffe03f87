"""Moves host and GPU memory between processes and nodes, over RDMA, shared memory or TCP.

Start with `IOEngine`. Every call is safe from any thread.
"""

import importlib

from . import _native
from ._c_library import get_include, get_library_dir
from ._channel import Channel, Listener, Message, Reservation
from ._completion import Completion, Pending, Transfer, TransferTimes, wait_all, wait_all_async
from ._engine import IOEngine, metrics
from ._errors import Error, ErrorCode
from ._events import Event, Finished, Notification, PeerLost
from ._how import After, How, Pages
from ._lease import Lease, Scope
from ._node import doctor, topology
from ._peer import Peer, RemoteRegion
from ._region import Region
from ._session import Session

__version__: str = _native.version

__all__ = [
    "After",
    "Channel",
    "Completion",
    "Error",
    "ErrorCode",
    "Event",
    "Finished",
    "How",
    "IOEngine",
    "Lease",
    "Listener",
    "Message",
    "Notification",
    "Pages",
    "Peer",
    "PeerLost",
    "Pending",
    "Region",
    "RemoteRegion",
    "Reservation",
    "Scope",
    "Session",
    "Transfer",
    "TransferTimes",
    "doctor",
    "get_include",
    "get_library_dir",
    "metrics",
    "topology",
    "wait_all",
    "wait_all_async",
]

# For tracebacks and pickles, which should name no private module.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    # On demand, since most programs move no weights.
    if name != "weights":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
