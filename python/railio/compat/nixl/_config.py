"""An agent's settings, and the address at which it listens."""

import contextlib
import enum
import fcntl
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from .bindings import DEFAULT_COMM_PORT

log = logging.getLogger("railio.nixl")

HOST_VARIABLES = ("RAILIO_HOST", "VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_HOST_IP", "SGLANG_HOST_IP")
SIOCGIFADDR = 0x8915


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


def _default_route_address() -> tuple[str, str] | None:
    """The address and the name of the default route's interface. No packet is sent."""
    routes = [(int(r[6]), r[0]) for r in _table("route")[1:] if r[1] == r[7] == "00000000"]
    for _, interface in sorted(routes):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as handle:
            answer = fcntl.ioctl(handle, SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
            return socket.inet_ntoa(answer[20:24]), interface
    for _, interface in sorted((r[5], r[9]) for r in _table("ipv6_route") if r[1] == "00"):
        for address, _, _, scope, _, owner in _table("if_inet6"):
            if owner == interface and scope == "00":
                return socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address)), interface
    return None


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
    if found := _default_route_address():
        return found[0], f"the default route, on {found[1]}"
    return "0.0.0.0", "the first interface, since there is no default route"
