"""The sources that a caller has named: publications, or files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from .. import Error, ErrorCode, IOEngine
from ._manifest import Source
from ._peers import Upstream
from ._plan import Plan, Plans
from ._publication import Ticket, is_ticket
from ._safetensors import Checkpoint
from ._tensors import invalid
from ._watch import Watch

Location = str | os.PathLike[str]


class Origins:
    def __init__(
        self, engine: IOEngine, given: Location | Iterable[Location], watch: Watch
    ) -> None:
        listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
        if not listed or not all(isinstance(each, str | os.PathLike) for each in listed):
            raise invalid("sources is a ticket or a path, or a list of one or more")
        texts = [str(each) for each in listed if is_ticket(each)]
        # An error about such a path would show the ticket's key.
        if any("railio1://" in str(each) and not is_ticket(each) for each in listed):
            raise invalid("a source is not a ticket as it was given; is it quoted, cut or joined?")
        if 0 < len(texts) < len(listed):
            raise invalid("the sources are both tickets and paths, which may not be of one version")
        # By endpoint, so that the order is the same for all replicas and all versions.
        self.tickets = sorted(set(map(Ticket.parse, texts)), key=lambda ticket: ticket[::-1])
        if len(versions := sorted({ticket.version for ticket in self.tickets})) > 1:
            raise invalid(f"the tickets are of different versions: {versions}")
        self.version = versions[0] if versions else None
        self.checkpoint = None if texts else Checkpoint(engine, [Path(each) for each in listed])
        # Those that may still serve, with their leases, and the errors of the others.
        self.tokens: dict[Source, str | None] = {}
        self.failures: list[Error] = []
        self.upstreams: list[Upstream] = []
        if self.checkpoint:
            self.tokens[self.checkpoint.source] = None
        else:
            self._connect(engine, watch)

    def _connect(self, engine: IOEngine, watch: Watch) -> None:
        connections = [engine.connect(ticket.endpoint, wait=False) for ticket in self.tickets]
        for ticket, connection in zip(self.tickets, connections, strict=True):
            try:
                self.upstreams.append(Upstream(engine, ticket, watch.wait(connection), watch.wait))
            except Error as error:
                self.failures.append(Error(error.code, error.message))
        if not self.upstreams:
            raise Error(self.failures[0].code, self.failures[0].message)
        # Readers spread over the sources that have the same parts.
        first = engine.id % len(self.upstreams)
        for upstream in self.upstreams[first:] + self.upstreams[:first]:
            self.tokens[upstream.source] = upstream.ticket.token

    def plan(self, plans: Plans) -> Plan:
        try:
            return plans.for_sources(list(self.tokens))
        except Error as error:
            if error.code != ErrorCode.not_found or not self.failures:
                raise
            cause = self.failures[-1]
            raise Error(cause.code, f"{cause.message}; without it, {error.message}") from None
