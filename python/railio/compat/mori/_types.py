import enum
from dataclasses import dataclass, field


class BackendType(enum.IntEnum):
    Unknown = 0
    XGMI = 1
    RDMA = 2
    TCP = 3
    FABRIC = 4


class MemoryLocationType(enum.IntEnum):
    Unknown = 0
    CPU = 1
    GPU = 2


class StatusCode(enum.IntEnum):
    SUCCESS = 0
    INIT = 1
    IN_PROGRESS = 2
    ERR_INVALID_ARGS = 11
    ERR_NOT_FOUND = 12
    ERR_RDMA_OP = 13
    ERR_BAD_STATE = 14
    ERR_GPU_OP = 15


class PeerFailureReason(enum.IntEnum):
    """railio reports only PEER_UNREACHABLE, since it moves work off a local NIC that fails."""

    UNKNOWN = 0
    PEER_UNREACHABLE = 1
    LOCAL_QP_ERROR = 2
    LOCAL_PORT_DOWN = 3
    LOCAL_DEVICE_FATAL = 4
    LOCAL_CQ_ERROR = 5


@dataclass(frozen=True)
class PeerFailureEvent:
    remote_engine_key: str = ""
    reason: PeerFailureReason = PeerFailureReason.UNKNOWN
    qp_num: int = 0
    port_num: int = 0
    device_name: str = ""
    detail: str = ""


class PollCqMode(enum.IntEnum):
    POLLING = 0
    EVENT = 1


@dataclass
class IOEngineConfig:
    """With no host, railio's own default holds. Port 0 takes a free one."""

    host: str = ""
    port: int = 0


class BackendConfig:
    """What `IOEngine.create_backend` takes."""


@dataclass
class RdmaBackendConfig(BackendConfig):
    """A field that is left at its default leaves railio's option at railio's default."""

    qp_per_transfer: int = 1
    post_batch_size: int = -1
    num_worker_threads: int = -1
    poll_cq_mode: PollCqMode = PollCqMode.POLLING
    enable_notification: bool = True
    notif_per_qp: int = 1024
    enable_transfer_chunking: bool = False
    chunk_bytes: int = 65536
    max_chunks_per_transfer: int = 64
    num_nics_per_transfer: int = 1
    max_send_wr: int = field(default=0, init=False)
    max_cqe_num: int = field(default=0, init=False)
    max_msg_sge: int = field(default=0, init=False)


@dataclass
class XgmiBackendConfig(BackendConfig):
    """railio needs neither field."""

    num_streams: int = 64
    num_events: int = 64


@dataclass
class FabricBackendConfig(BackendConfig):
    """railio needs neither field."""

    num_streams: int = 64
    num_events: int = 64
