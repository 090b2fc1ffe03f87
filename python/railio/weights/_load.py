"""Runs a load: from the relays while one answers, and otherwise from the sources given."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping

from .. import Error, ErrorCode, IOEngine
from ._layout import TensorInfo
from ._origins import Location, Origins
from ._peers import Upstream
from ._plan import Plans, plans_of
from ._publication import Publication, Ticket, checked_version, open_publication
from ._tensor_set import tensor_set
from ._tensors import invalid
from ._watch import OutOfTimeError, Watch
from ._window import RELAY_PATIENCE, Window

log = logging.getLogger("railio.weights")

Progress = Callable[[int, int], object]


class _Load:
    def __init__(self, plans: Plans, origins: Origins, watch: Watch, progress: Progress | None):
        self._plans, self._origins, self._watch, self._progress = plans, origins, watch, progress

    def from_relays(self, own: Ticket) -> bool:
        """Lists this load for later ones, and says whether earlier ones had all of it."""
        return any(map(self._from_relay, self._earlier_relays(own)))

    def _earlier_relays(self, own: Ticket) -> Iterator[Ticket]:
        origins = self._origins
        try:
            yield from origins.upstreams[0].join(self._plans.steps.digest, origins.tickets, own)
        except Error as error:
            log.info("The list of relays cannot be read: %s", str(error))

    def _from_relay(self, ticket: Ticket) -> bool:
        engine = self._plans.steps.engine
        wait = functools.partial(self._watch.wait, patience=RELAY_PATIENCE)
        try:
            peer = wait(engine.connect(ticket.endpoint, wait=False))
            relay = Upstream(engine, ticket, peer, wait)
            plan = self._plans.for_sources([relay.source])
        except Error as error:
            log.info("Passing over a relay: %s", str(error))
            return False
        return not self._pull(Window(self._watch, plan, {relay.source: ticket.token}, relay))

    def from_origins(self) -> None:
        origins = self._origins
        while True:
            window = Window(self._watch, origins.plan(self._plans), origins.tokens)
            if not (failure := self._pull(window)):
                return
            origins.failures.append(failure)
            del origins.tokens[window.source]
            if not origins.tokens:
                raise Error(failure.code, failure.message)

    def _pull(self, window: Window) -> Error | None:
        """Reads the remaining steps, or gives the error of the window's source."""
        steps, watch = self._plans.steps, self._watch
        with contextlib.ExitStack() as stack:
            stack.callback(window.stop)
            while watch.steps_done < len(steps.parts):
                try:
                    has_ended = window.advance()
                except Error as error:
                    log.info("Leaving %s: %s", window.source.label, str(error))
                    self._plans.forget(window.source)
                    return Error(error.code, error.message)
                watch.steps_done += has_ended
                watch.beat()
                if has_ended and self._progress:
                    self._progress(steps.ends[watch.steps_done - 1], steps.total_bytes)
        return None


@contextlib.contextmanager
def _reporting(outcome: str) -> Iterator[None]:
    try:
        yield
    except OutOfTimeError:
        raise Error(ErrorCode.deadline, f"cannot load weights in time; {outcome}") from None
    except Error as error:
        raise Error(error.code, f"cannot load weights: {error.message}; {outcome}") from None


def describe(engine: IOEngine, sources: Location | Iterable[Location]) -> dict[str, TensorInfo]:
    """The type and the whole shape of each tensor that these tickets or files have."""
    origins = Origins(engine, sources, Watch(None))
    if origins.failures:
        raise Error(origins.failures[0].code, origins.failures[0].message)
    # In an order that is the same for all readers.
    found = [upstream.source for upstream in origins.upstreams] or origins.tokens
    return {name: entry[0].info for each in found for name, entry in each.manifest.items()}


def load(
    engine: IOEngine,
    sources: Location | Iterable[Location],
    tensors: Mapping[str, object],
    relay: bool = True,
    *,
    progress: Progress | None = None,
    timeout: float | None = None,
    version: int | None = None,
) -> Publication:
    """Fills `tensors` from tickets or from safetensors files, and publishes the result.

    It succeeds only if every byte is of one version. Names, shapes and types are checked before a
    byte moves; after any later failure, the tensors are undefined. It first closes the publications
    that still serve their memory.

    With `relay`, replicas that load the same parts read from each other, until they close or drop
    the result. So close it before changing the tensors. `progress` is called with the bytes done
    and their total. `version` is the one that tickets must have, or the one to give to files.
    """
    if not isinstance(timeout, int | float | None) or not (progress is None or callable(progress)):
        raise invalid("timeout is seconds or None, and progress is a function or None")
    watch = Watch(timeout)
    with contextlib.ExitStack() as stack:
        with _reporting("no tensor was changed"):
            wanted = None if version is None else checked_version(version)
            registered = tensor_set(engine, tensors)
            plans, origins = plans_of(registered), Origins(engine, sources, watch)
            if origins.checkpoint:
                # A kept plan would keep the files open.
                stack.callback(plans.forget, origins.checkpoint.source)
            elif wanted not in (None, origins.version):
                stale = f"the tickets are of version {origins.version}, not {wanted}"
                raise Error(ErrorCode.stale, stale)
            origins.plan(plans)
            registered.synchronize()
            result = open_publication(registered, origins.version or wanted or 0, is_loading=True)
        stack.push(result._end_load)
        watch.on_beat = result._report
        with _reporting("the tensors are undefined"):
            work = _Load(plans, origins, watch, progress)
            if not (relay and origins.upstreams and work.from_relays(result._ticket)):
                work.from_origins()
            if origins.checkpoint:
                origins.checkpoint.check_unchanged()
    return result
