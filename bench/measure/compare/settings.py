"""The paths, and each engine's settings on them. Every measurement uses an engine's fastest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

# railio, driven by the same calls as NIXL.
LAYER = "railio_nixl"
# railio, on a pool from `allocate`.
ALLOCATED = "railio_allocated"


@dataclass(frozen=True)
class EngineConfig:
    engine: str
    label: str
    setting: dict[str, Any] = field(default_factory=dict)
    # "{nic}" stands for the side's RDMA device.
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Path:
    name: str
    backend: str
    configs: list[EngineConfig]
    on_gpu: bool = False
    nics: tuple[str, str] = ("", "")
    # Seconds for one call to a side.
    timeout: float = 90
    # With these, the sides run on two hosts that are joined by links of so many Mbit/s.
    links: tuple[int, ...] = ()
    # The prefix of each side's command.
    launchers: tuple[Sequence[str], Sequence[str]] = ((), ())


def nixl(label: str, environment: dict[str, str]) -> EngineConfig:
    # With error handling, UCX leaves out its shared-memory transports.
    return EngineConfig(
        "nixl", label, {"backend": {"ucx_error_handling_mode": "none"}}, environment
    )


def ucx_family(label: str, environment: dict[str, str]) -> list[EngineConfig]:
    return [EngineConfig("ucx", label, {}, environment), nixl(label, environment)]


def mooncake(label: str, protocol: str, **environment: str) -> EngineConfig:
    return EngineConfig("mooncake", label, {"protocol": protocol}, environment)


def railio(backend: str, **options: object) -> EngineConfig:
    label = ", ".join(f"{name}={value}" for name, value in options.items()) or "defaults"
    return EngineConfig("railio", label, {"backends": backend, **options})


def railio_as_nixl(backend: str) -> EngineConfig:
    # The pairs that wait their turn are stopped.
    options = {"BACKENDS": backend, "HOST": "127.0.0.1", "PEER_TIMEOUT": "86400"}
    return EngineConfig(LAYER, "defaults", {}, {f"RAILIO_{k}": v for k, v in options.items()})


def for_latency(configs: list[EngineConfig]) -> list[EngineConfig]:
    """Driven by the waiting callers. Only NIXL may gain from a thread, and is tried both ways."""
    driven = [
        railio(e.setting["backends"], workers=0) if e.engine == "railio" else e
        for e in configs
        if e.engine != ALLOCATED
    ]
    return driven + [
        replace(e, label=e.label + ", no thread", setting=e.setting | {"progress_thread": False})
        for e in configs
        if e.engine == "nixl"
    ]


OVER_TCP = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
SAME_HOST = {"UCX_TLS": "sm,self"}
CUDA_IPC = OVER_TCP | {"UCX_TLS": "tcp,cuda_copy,cuda_ipc"}
OVER_RDMA = {"UCX_TLS": "rc", "UCX_NET_DEVICES": "{nic}:1"}
# NIXL's wheel has its own libibverbs, which cannot load the distribution's drivers.
SYSTEM_VERBS = {"LD_PRELOAD": "libibverbs.so.1"}
MOONCAKE_POOL = {
    "MC_FORCE_TCP": "1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
}
MOONCAKE_TCP = [
    mooncake("pooled", "tcp", **MOONCAKE_POOL),
    mooncake(
        "1 lane, 1 MiB",
        "tcp",
        **MOONCAKE_POOL,
        MC_TCP_LANES_PER_PEER="1",
        MC_TCP_SLICE_SIZE="1048576",
    ),
]
OVER_LINKS = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0,eth1,eth2"}
THREE_RAILS = {f"UCX_MAX_{kind}_RAILS": "3" for kind in ("RMA", "RNDV", "EAGER")}
LINK_CONFIGS = [
    railio("tcp", host="0.0.0.0"),
    *ucx_family("defaults", OVER_LINKS),
    *ucx_family("three rails", OVER_LINKS | THREE_RAILS),
    *ucx_family("three rails, 256 KiB segments", OVER_LINKS | THREE_RAILS | LARGE_SEGMENTS),
]

PATHS = [
    Path(
        "tcp",
        "tcp",
        [
            railio("tcp"),
            railio_as_nixl("tcp"),
            *ucx_family("defaults", OVER_TCP),
            *ucx_family("256 KiB segments", OVER_TCP | LARGE_SEGMENTS),
            EngineConfig(
                "nixl", "2 threads", {"backend": {"num_threads": "2"}}, OVER_TCP | LARGE_SEGMENTS
            ),
            *MOONCAKE_TCP,
        ],
    ),
    Path(
        "same-host",
        "shm",
        [
            railio("shm"),
            replace(railio("shm"), engine=ALLOCATED),
            railio_as_nixl("shm"),
            *ucx_family("defaults", SAME_HOST),
            *ucx_family("64 KiB segments", SAME_HOST | {"UCX_MM_SEG_SIZE": "64k"}),
            EngineConfig("ucx", "its own memory", {"allocates": True}, SAME_HOST),
            # It has no faster local transport for host memory.
            *MOONCAKE_TCP,
        ],
    ),
    Path(
        "gpu",
        "shm",
        [
            railio("shm", gpu_blocks=1056),
            *ucx_family("defaults", CUDA_IPC),
            EngineConfig("nixl", "SGL", {}, CUDA_IPC | {"NIXL_UCX_SGL_ENABLE": "1"}),
            mooncake("nvlink_intra", "nvlink_intra", MC_INTRANODE_NVLINK="1"),
        ],
        on_gpu=True,
        timeout=600,
    ),
    Path("links", "tcp", LINK_CONFIGS, links=(200, 200, 200)),
    Path("unequal-links", "tcp", LINK_CONFIGS, links=(400, 150, 50)),
    Path(
        "rdma",
        "rdma",
        [
            railio("rdma"),
            *ucx_family("defaults", OVER_RDMA),
            nixl("the system's libibverbs", OVER_RDMA | SYSTEM_VERBS),
            mooncake("defaults", "rdma"),
        ],
        timeout=300,
    ),
]
