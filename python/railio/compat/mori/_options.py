"""Turns MORI's configs and variables into railio's options."""

import functools
import logging
import os

import railio

from ._types import IOEngineConfig, PollCqMode, RdmaBackendConfig

log = logging.getLogger("railio.compat.mori")

# railio's option, and the variables that give its value as it is. The first that is set wins.
_SAME = {
    "gid_index": ["MORI_IB_GID_INDEX"],
    "mtu": ["MORI_IB_PATH_MTU"],
    "service_level": ["MORI_IO_SL", "MORI_RDMA_SL"],
    "traffic_class": ["MORI_IO_TC", "MORI_RDMA_TC"],
    "relaxed_ordering": ["MORI_IB_ENABLE_RELAXED_ORDERING"],
    "dmabuf": ["MORI_ENABLE_DMABUF_REG"],
    "inline_bytes": ["MORI_IO_QP_MAX_INLINE_DATA"],
    "rail_affinity": ["MORI_IO_RAIL_AFFINITY"],
}
# railio's option, the most that it takes, the config's field, and the variables that win over that.
_COUNTS = [
    ("qps_per_nic", 16, "qp_per_transfer", ["MORI_IO_QP_PER_TRANSFER"]),
    ("post_batch", 4096, "post_batch_size", ["MORI_IO_POST_BATCH_SIZE"]),
    ("workers", 64, "num_worker_threads", ["MORI_IO_NUM_WORKER_THREADS"]),
    ("notification_depth", 4096, "notif_per_qp", []),
    ("nics_per_session", 64, "num_nics_per_transfer", ["MORI_IO_NUM_NICS_PER_TRANSFER"]),
    ("send_queue_depth", 65536, "max_send_wr", ["MORI_IO_QP_MAX_SEND_WR"]),
    ("completion_queue_depth", 1 << 20, "max_cqe_num", ["MORI_IO_QP_MAX_CQE"]),
    ("max_sge", 64, "max_msg_sge", ["MORI_IO_QP_MAX_MSG_SGE", "MORI_IO_QP_MAX_SGE"]),
    ("chunk_bytes", 1 << 30, "chunk_bytes", ["MORI_IO_CHUNK_BYTES"]),
    ("max_chunks", 1 << 20, "max_chunks_per_transfer", ["MORI_IO_MAX_CHUNKS"]),
]
# Those of MORI-IO's that the code below reads by name.
_OTHERS = [
    "MORI_IO_CP_TIMEOUT_MS",
    "MORI_IO_ENABLE_CHUNKING",
    "MORI_IO_ENABLE_NOTIFICATION",
    "MORI_IO_LOG_LEVEL",
    "MORI_IO_POLL_CQ_MODE",
    "MORI_IO_QP_MAX_RD_ATOMIC",
    "MORI_IO_RDMA_NIC_IDX",
    "MORI_IO_TC_DISABLE",
]
_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
    "off": logging.CRITICAL + 1,
}


def _text(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _number(*names: str) -> int | None:
    text = _text(*names)
    try:
        return None if text is None else int(text)
    except ValueError:
        raise railio.Error("invalid_argument", f"{names[0]}: {text!r} is not a number") from None


def _flag(name: str, otherwise: bool) -> bool:
    text = _text(name)
    return otherwise if text is None else text.lower() not in ("0", "false", "off", "no")


def set_log_level(level: str) -> None:
    """Sets the logger "railio". Engines that exist already log no more than they did."""
    if level.lower() not in _LEVELS:
        raise railio.Error("invalid_argument", f"{level!r} is none of {', '.join(_LEVELS)}")
    logging.getLogger("railio").setLevel(_LEVELS[level.lower()])


def apply_log_level() -> None:
    if level := _text("MORI_IO_LOG_LEVEL", "MORI_APP_LOG_LEVEL", "MORI_GLOBAL_LOG_LEVEL"):
        set_log_level(level)


def notifies(config: RdmaBackendConfig) -> bool:
    return _flag("MORI_IO_ENABLE_NOTIFICATION", config.enable_notification)


@functools.cache
def _log_ignored(variable: str) -> None:
    log.warning("%s is ignored: railio has nothing that it would set", variable)


def _log_all_ignored() -> None:
    known = {*_OTHERS}.union(*_SAME.values(), *(names for *_, names in _COUNTS))
    for variable in sorted(os.environ.keys() - known):
        if variable.startswith("MORI_IO_"):
            _log_ignored(variable)


def options_for(engine: IOEngineConfig, config: RdmaBackendConfig) -> dict[str, object]:
    """As in MORI, a variable wins over the config. A RAILIO_ variable wins over both."""
    _log_all_ignored()
    options: dict[str, object] = {option: _text(*names) for option, names in _SAME.items()}
    defaults = RdmaBackendConfig()
    for option, most, field, names in _COUNTS:
        count = _number(*names)
        if count is None and getattr(config, field) != getattr(defaults, field):
            count = getattr(config, field)
        if count is not None and count > 0:
            options[option] = min(count, most)
    if not _flag("MORI_IO_ENABLE_CHUNKING", config.enable_transfer_chunking):
        options["chunk_bytes"] = options["max_chunks"] = None

    mode = _text("MORI_IO_POLL_CQ_MODE") or PollCqMode(config.poll_cq_mode).name
    options["poll_mode"] = {"0": "polling", "1": "event"}.get(mode, mode).lower()
    if _flag("MORI_IO_TC_DISABLE", False):
        options["traffic_class"] = 0
    if options["gid_index"] == "-1":
        options["gid_index"] = None
    if (milliseconds := _number("MORI_IO_CP_TIMEOUT_MS")) is not None:
        options["connect_timeout"] = f"{milliseconds}ms"
    if (position := _number("MORI_IO_RDMA_NIC_IDX")) is not None and position >= 0:
        options["host_nics"] = str(position)
    if (depth := _number("MORI_IO_QP_MAX_RD_ATOMIC") or 0) > 0:
        options["read_depth"] = min(depth, 255)
    if devices := _text("MORI_RDMA_DEVICES"):
        options["exclude_nics" if devices.startswith("^") else "nics"] = devices.lstrip("^")
    options["host"] = engine.host or None
    return {
        option: value
        for option, value in options.items()
        if value is not None and not _text(f"RAILIO_{option.upper()}")
    } | {"port": engine.port}
