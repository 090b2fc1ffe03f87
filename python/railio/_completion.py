"""Handles for asynchronous work."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar, cast

from . import _native
from ._errors import Error, ErrorCode
from ._owner import Owner

T = TypeVar("T", covariant=True)


async def _await_final(
    completions: list[Completion[Any]], cancellation: BaseException | None
) -> None:
    """Waits until all are final. A cancellation stops them, and is raised once they are final."""
    # Imported late, since asyncio takes longer to import than all of railio.
    import asyncio

    from ._aio import until_final, wait_for_cancelled_group, wait_uncancellably

    try:
        for completion in completions if cancellation is None else ():
            await until_final(completion._engine, completion._work)
    except asyncio.CancelledError as error:
        # The traceback would keep an abandoned session or channel set-up alive.
        cancellation = error.with_traceback(None)
    if cancellation is None:
        return
    for completion in completions:
        completion._stop()
    await wait_for_cancelled_group(
        each for each in completions if not isinstance(each, GracefulClose)
    )
    await wait_uncancellably(list(completions))
    try:
        raise cancellation
    finally:
        cancellation = None


@Coroutine.register
class _RunsAsTask:
    """Lets asyncio run a handle as a task's own coroutine.

    Around any other awaitable it puts a wrapper, which swallows a cancellation that comes before
    the task's first step, as in `wait_for(lease, 0)`. The work would go on unseen.
    """

    __slots__ = ()

    def _awaited(self, cancellation: BaseException | None = None) -> Coroutine[Any, Any, Any]:
        raise NotImplementedError

    def send(self, value: None) -> Any:
        """For asyncio alone."""
        from ._aio import step_task

        return step_task(self._awaited, None)

    def throw(self, error: BaseException) -> Any:
        """For asyncio alone."""
        from ._aio import step_task

        return step_task(self._awaited, error)


class Completion(_RunsAsTask, Generic[T]):
    """Work that ends with a result or an error. Wait for it, await it, or look at `done`."""

    __slots__ = ("__weakref__", "_engine", "_work")

    def __init__(self, engine: Owner, work: _native.Work) -> None:
        self._engine = engine
        self._work = work

    @property
    def done(self) -> bool:
        """True once the work is final, with or without an error."""
        return self._work.done()

    @property
    def error(self) -> Error | None:
        """Why it failed. None while it goes on, and after a success."""
        return self._work.error()

    def wait(self, timeout: float | None = None) -> T:
        """Gives the result, or raises the error.

        After a `TimeoutError` or a `KeyboardInterrupt`, the work goes on.
        """
        result: T = self._work.wait(timeout)
        return result

    def __await__(self) -> Generator[Any, None, T]:
        """As `wait`. Cancelling the task stops the work, and reaches the task once it is final."""
        return self._awaited().__await__()

    async def _awaited(self, cancellation: BaseException | None = None) -> T:
        await _await_final([self], cancellation)
        return self.wait()

    def _wait_uninterruptibly(self) -> None:
        """Delays Ctrl-C until the work is final, since memory is freed after a `with` block."""
        try:
            self.wait()
        except BaseException:
            while not self.done:
                with contextlib.suppress(BaseException):
                    self.wait()
            raise

    def _stop(self) -> None:
        """A plain completion stands for a close, which cannot be stopped."""

    def __repr__(self) -> str:
        state = "under way" if not self.done else self.error or "done"
        return f"<railio.{type(self).__name__} {state}>"


class GracefulClose(Completion[None]):
    """The close of a peer or a channel. It may be slow, so other cancelled tasks skip it."""

    __slots__ = ()


class TransferTimes(NamedTuple):
    """In seconds: from the call until the first of a transfer left, and from then until its end."""

    queued: float
    moving: float


class Transfer(Completion[Any]):
    """A read, a write, a notification or an atomic. It goes on when it is dropped.

    Once it is final, nothing of it touches memory again. An atomic's result is the old value, and
    that of the others is None.
    """

    __slots__ = ()

    @property
    def times(self) -> TransferTimes | None:
        """None until it is final."""
        times = self._work.times()
        return times and TransferTimes(*times)

    def cancel(self) -> None:
        """Only asks. It ends as `cancelled`, or as it would have if it was too far along."""
        self._work.cancel()

    def _stop(self) -> None:
        self.cancel()


class _Cancelled:
    """Replaces the native work of a cancelled call."""

    def done(self) -> bool:
        return True

    def await_final(self, timeout: float | None) -> bool:
        return True

    def error(self) -> Error:
        return Error(ErrorCode.cancelled, "the call was cancelled")

    def wait(self, timeout: float | None) -> NoReturn:
        raise self.error()


class Pending(Completion[T]):
    """The result of a call that was given `wait=False`."""

    __slots__ = ("_convert", "_value")

    def __init__(self, engine: Owner, work: _native.Work, convert: Callable[[Any], T]) -> None:
        super().__init__(engine, work)
        self._convert = convert
        self._value: list[T] = []

    def _stop(self) -> None:
        # This drops a session or a channel that was being set up. A connection is shared by all who
        # ask for that peer, so a connection attempt continues.
        if not self.done:
            self._work = cast(_native.Work, _Cancelled())

    def wait(self, timeout: float | None = None) -> T:
        """Gives the result, which is the same object each time, or raises the error."""
        if not self._value:
            self._value.append(self._convert(self._work.wait(timeout)))
        return self._value[0]

    def _wait_if(self, wait: bool) -> T | Pending[T]:
        return self.wait() if wait else self


def wait_if(completion: Completion[None], wait: bool) -> Completion[None]:
    if wait:
        completion.wait()
    return completion


def wait_all(transfers: Iterable[Completion[Any]], timeout: float | None = None) -> None:
    """Waits until all are final, and only then raises the first error among them."""
    listed = list(transfers)
    start, left = time.monotonic(), timeout
    for transfer in listed:
        if not transfer._work.await_final(left):
            count = sum(not each.done for each in listed)
            raise TimeoutError(
                f"{count} of {len(listed)} transfers are not final after {timeout} s; they go on"
            )
        if timeout is not None:
            left = max(0.0, timeout - (time.monotonic() - start))
    _raise_first_error(listed)


def wait_all_async(transfers: Iterable[Completion[Any]]) -> Awaitable[None]:
    """`wait_all`, for asyncio. Cancelling the task stops all, and reaches it once all are final."""
    return _All(list(transfers))


class _All(_RunsAsTask):
    def __init__(self, transfers: list[Completion[Any]]) -> None:
        self._transfers = transfers

    def __await__(self) -> Generator[Any, None, None]:
        return self._awaited().__await__()

    async def _awaited(self, cancellation: BaseException | None = None) -> None:
        await _await_final(self._transfers, cancellation)
        _raise_first_error(self._transfers)


def _raise_first_error(transfers: list[Completion[Any]]) -> None:
    for transfer in transfers:
        if error := transfer.error:
            raise error
