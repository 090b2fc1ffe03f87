"""An agent's settings, and the address at which it listens."""

import contextlib
import enum
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from .bindings import DEFAULT_COMM_PORT

log = logging.getLogger("railio.nixl")

HOST_VARIABLES = ("RAILIO_HOST", "VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_HOST_IP", "SGLANG_HOST_IP")


class nixl_thread_sync_t(enum.Enum):
    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


class nixl_agent_config:
    """railio reads only `backends`. It always has a thread, telemetry and locks."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode takes a nixl_thread_sync_t, not {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode


def _table(name: str) -> list[list[str]]:
    with contextlib.suppress(FileNotFoundError):
        return [
            line.split() for line in Path("/proc/thread-self/net", name).read_text().splitlines()
        ]
    return []


def _wildcard() -> str:
    """The engine then advertises the source address of that family's default route."""
    has_ipv4 = any(route[1] == route[7] == "00000000" for route in _table("route"))
    has_ipv6 = any(route[1] == "00" and route[9] != "lo" for route in _table("ipv6_route"))
    return "::" if has_ipv6 and not has_ipv4 else "0.0.0.0"


def _is_own(host: str) -> bool:
    with contextlib.suppress(OSError, UnicodeError):
        family, kind, _, _, address = socket.getaddrinfo(host.strip("[]"), 0)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
            return True
    return False


def choose_host() -> tuple[str, str]:
    """Where an agent listens, and where that came from."""
    for variable in HOST_VARIABLES:
        host = os.environ.get(variable, "").strip()
        # A server's variable may be a wildcard, or name the node of its scheduler.
        is_usable = host not in ("", "0.0.0.0", "::")
        if host and (variable == "RAILIO_HOST" or (is_usable and _is_own(host))):
            return host, variable
    return _wildcard(), "the routing table"
