"""Waiting under asyncio, with no thread in between."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Protocol, TypeVar

from . import _native
from ._owner import Owner

T = TypeVar("T")


class Handle(Protocol):
    """The parts of a `Completion` that waiting needs."""

    _engine: Owner
    _work: _native.Work

    @property
    def done(self) -> bool: ...


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Waker:
    """Wakes one loop's tasks as their work ends. It exists only while a task is waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queue = _native.CompletionQueue()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._queue.fileno(), self._wake_completed)
        _wakers[loop] = self

    async def wait_for(self, work: _native.Work) -> None:
        wait_id = next(self._ids)
        future = self._waiting[wait_id] = self._loop.create_future()
        try:
            work.post_when_done(self._queue, wait_id)
            await future
        finally:
            del self._waiting[wait_id]
            if not self._waiting:
                del _wakers[self._loop]
                self._loop.remove_reader(self._queue.fileno())

    def _wake_completed(self) -> None:
        for wait_id in self._queue.take():
            if wait_id in self._waiting:
                _wake(self._waiting[wait_id])


_wakers: dict[asyncio.AbstractEventLoop, _Waker] = {}


async def _drive(engine: Owner) -> None:
    """An engine with no workers makes progress only when a waiting task steps it."""
    await asyncio.sleep(0 if engine.step() else 0.001)


async def until_final(engine: Owner, work: _native.Work) -> None:
    while not work.done():
        if engine._native.has_workers():
            loop = asyncio.get_running_loop()
            await (_wakers.get(loop) or _Waker(loop)).wait_for(work)
        else:
            await _drive(engine)


# A cancellation takes one loop iteration for each nested task, such as those of `wait_for`.
_CANCELLATION_ITERATIONS = 16
_cancelled: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, list[Handle]]
_cancelled = weakref.WeakKeyDictionary()


async def wait_for_cancelled_group(own: Iterable[Handle] = ()) -> None:
    """Makes a cancelled task wait for its own work, and that of the tasks cancelled with it.

    `gather` cancels all its tasks, and returns as soon as the first one ends. So no task may end
    before the work of all is final. A further cancellation changes nothing.
    """
    loop = asyncio.get_running_loop()
    is_first = loop not in _cancelled
    group = _cancelled.setdefault(loop, [])
    group.extend(own)
    for _ in range(_CANCELLATION_ITERATIONS):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
    if is_first:
        del _cancelled[loop]
    await wait_uncancellably(group)


async def wait_uncancellably(completions: list[Handle]) -> None:
    """Removes handles as they become final, so tasks that share the list do not rescan it."""
    while completions:
        last = completions[-1]
        if last.done:
            completions.pop()
            continue
        with contextlib.suppress(asyncio.CancelledError):
            await until_final(last._engine, last._work)


Steps = Coroutine[Any, Any, Any]
_running: dict[asyncio.Task[Any] | None, Steps] = {}


def step_task(start: Callable[[BaseException | None], Steps], thrown: BaseException | None) -> Any:
    """One step of the current task, whose coroutine is a handle that other tasks may share."""
    task = asyncio.current_task()
    steps = _running.pop(task, None)
    if steps is None:
        steps, thrown = start(thrown), None
    waits_for = steps.send(None) if thrown is None else steps.throw(thrown)
    _running[task] = steps
    return waits_for


async def _until_readable(fileno: Callable[[], int]) -> None:
    # Closing a handle makes its descriptor readable and closes it, which epoll does not report.
    # A duplicate stays readable.
    original = fileno()
    try:
        duplicate = os.dup(original)
    except OSError:
        # The handle has just closed, which the next attempt reports, or descriptors ran out.
        return await asyncio.sleep(0.001)
    loop = asyncio.get_running_loop()
    try:
        if fileno() == original:
            future = loop.create_future()
            loop.add_reader(duplicate, _wake, future)
            await future
    finally:
        loop.remove_reader(duplicate)
        os.close(duplicate)


# Tasks that wait on one descriptor queue on a lock, so that readiness wakes only the first.
_descriptor_locks: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


async def retry(engine: Owner, attempt: Callable[[], T], fileno: Callable[[], int]) -> T:
    """Makes an attempt that never waits, again each time that the descriptor is readable."""
    key = asyncio.get_running_loop(), fileno
    if key not in _descriptor_locks:
        with contextlib.suppress(TimeoutError):
            return attempt()
    try:
        async with _descriptor_locks.setdefault(key, asyncio.Lock()):
            while True:
                with contextlib.suppress(TimeoutError):
                    return attempt()
                await (_until_readable(fileno) if engine._native.has_workers() else _drive(engine))
    except asyncio.CancelledError:
        await wait_for_cancelled_group()
        raise
