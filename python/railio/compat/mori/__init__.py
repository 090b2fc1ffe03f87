"""MORI-IO's Python interface, on railio. docs/mori.md says how to opt in, and what differs."""

from ._descriptors import EngineDesc, MemoryDesc
from ._engine import IOEngine, IOEngineSession
from ._options import set_log_level
from ._status import TransferStatus
from ._types import (
    BackendConfig,
    BackendType,
    FabricBackendConfig,
    IOEngineConfig,
    MemoryLocationType,
    PeerFailureEvent,
    PeerFailureReason,
    PollCqMode,
    RdmaBackendConfig,
    StatusCode,
    XgmiBackendConfig,
)

__all__ = [
    "BackendConfig",
    "BackendType",
    "EngineDesc",
    "FabricBackendConfig",
    "IOEngine",
    "IOEngineConfig",
    "IOEngineSession",
    "MemoryDesc",
    "MemoryLocationType",
    "PeerFailureEvent",
    "PeerFailureReason",
    "PollCqMode",
    "RdmaBackendConfig",
    "StatusCode",
    "TransferStatus",
    "XgmiBackendConfig",
    "set_log_level",
]
