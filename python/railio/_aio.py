"""Waiting under asyncio, with no thread in between."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native

if TYPE_CHECKING:
    from ._completion import Completion
    from ._engine import IOEngine

T = TypeVar("T")


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Waker:
    """Wakes one loop's tasks as their work ends. It exists only while some wait."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._bell = _native.Bell()
        self._tickets = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._bell.fileno(), self._answer)
        _wakers[loop] = self

    async def wait_for(self, work: _native.Work) -> None:
        ticket = next(self._tickets)
        future = self._waiting[ticket] = self._loop.create_future()
        try:
            work.ring(self._bell, ticket)
            await future
        finally:
            del self._waiting[ticket]
            if not self._waiting:
                del _wakers[self._loop]
                self._loop.remove_reader(self._bell.fileno())

    def _answer(self) -> None:
        for ticket in self._bell.take():
            if ticket in self._waiting:
                _wake(self._waiting[ticket])


_wakers: dict[asyncio.AbstractEventLoop, _Waker] = {}


async def _drive(engine: IOEngine) -> None:
    """An engine with no workers moves only while a task waits for it."""
    await asyncio.sleep(0 if engine.step() else 0.001)


async def until_final(engine: IOEngine, work: _native.Work) -> None:
    while not work.done():
        if engine._native.has_workers():
            loop = asyncio.get_running_loop()
            await (_wakers.get(loop) or _Waker(loop)).wait_for(work)
        else:
            await _drive(engine)


# A cancellation takes a turn of the loop to pass through each nested task, as those of `wait_for`.
_TURNS_APART = 16
_cancelled: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, list[Completion[Any]]]
_cancelled = weakref.WeakKeyDictionary()


async def end_together(own: Iterable[Completion[Any]] = ()) -> None:
    """For a cancelled task: waits for the work of all that were cancelled with it, and its own.

    `gather` cancels all its tasks, and then ends with the first that does. So none may end before
    the work of all is final. A further cancellation changes nothing.
    """
    loop = asyncio.get_running_loop()
    is_first = loop not in _cancelled
    together = _cancelled.setdefault(loop, [])
    together.extend(own)
    for _ in range(_TURNS_APART):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
    if is_first:
        del _cancelled[loop]
    await outlast(together)


async def outlast(completions: list[Completion[Any]]) -> None:
    """Empties the list as they end. Tasks may share it, and then look at each about once."""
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
        # It has just closed, which the next attempt finds; or the process has none to spare.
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


# The tasks that wait on one descriptor take turns, so that its news wakes only the first.
_turns: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


async def retry(engine: IOEngine, attempt: Callable[[], T], fileno: Callable[[], int]) -> T:
    """Makes an attempt that never waits, again each time that the descriptor is readable."""
    key = asyncio.get_running_loop(), fileno
    if key not in _turns:
        with contextlib.suppress(TimeoutError):
            return attempt()
    try:
        async with _turns.setdefault(key, asyncio.Lock()):
            while True:
                with contextlib.suppress(TimeoutError):
                    return attempt()
                await (_until_readable(fileno) if engine._native.has_workers() else _drive(engine))
    except asyncio.CancelledError:
        await end_together()
        raise
