"""What all of a process's engines share: the thread that delivers their logs, and their exit."""

import atexit
import logging
import os
import select
import threading
import weakref
from typing import Protocol

from . import _native

log = logging.getLogger("railio")
# By the numbers of the native levels.
LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


class Closable(Protocol):
    def close(self) -> None: ...


def drain_queues() -> None:
    """Logs the queued lines, and releases the objects behind closed regions."""
    for level, line in _native.take_log_lines():
        log.log(LEVELS[level], "%s", line)
    _native.release_kept_objects()


def logger_level() -> str:
    """The value of the option `log_level` that matches the logger."""
    level = next((level for level in LEVELS if log.isEnabledFor(level)), None)
    return "off" if level is None else logging.getLevelName(level).lower()


def enable_verbose_logging(level: str) -> None:
    """For `RAILIO_LOG_LEVEL`, which an operator sets for a program that they cannot change."""
    number = {"debug": logging.DEBUG, "info": logging.INFO}.get(level.strip().lower())
    if number is not None and log.level == logging.NOTSET:
        log.setLevel(number)
        if not log.hasHandlers():
            log.addHandler(logging.StreamHandler())


class Process:
    """An engine's own threads never run Python code, so one Python thread does that for them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._engines: weakref.WeakSet[Closable] = weakref.WeakSet()
        self._drain_thread: tuple[threading.Thread, int] | None = None

    def add(self, engine: Closable) -> None:
        with self._lock:
            self._engines.add(engine)
            if self._drain_thread is None:
                stop = os.eventfd(0)
                thread = threading.Thread(
                    target=self._run_drain_thread, args=(stop,), name="railio-log", daemon=True
                )
                thread.start()
                self._drain_thread = thread, stop

    def engines(self) -> list[Closable]:
        with self._lock:
            return list(self._engines)

    def exit(self) -> None:
        """Closes the engines while the memory of their regions is still there."""
        with self._lock:
            engines, running, self._drain_thread = list(self._engines), self._drain_thread, None
        for engine in engines:
            engine.close()
        if running is not None:
            thread, stop = running
            os.eventfd_write(stop, 1)
            thread.join()
            os.close(stop)

    @staticmethod
    def _run_drain_thread(stop: int) -> None:
        poller = select.poll()
        for descriptor in (stop, *_native.queue_descriptors()):
            poller.register(descriptor, select.POLLIN)
        while stop not in dict(poller.poll()):
            try:
                drain_queues()
            except Exception:
                # A broken log filter must not keep closed regions' memory for ever.
                logging.getLogger().exception("railio could not deliver its log")


_process = Process()


def add_engine(engine: Closable) -> None:
    _process.add(engine)


def engines() -> list[Closable]:
    return _process.engines()


def _reset_after_fork() -> None:
    global _process
    _native.reset_queues()
    _process = Process()


os.register_at_fork(after_in_child=_reset_after_fork)
atexit.register(lambda: _process.exit())
