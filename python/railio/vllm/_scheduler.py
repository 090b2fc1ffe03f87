"""The connector in the scheduler: it names leases, checks tickets, and commands the workers."""

from __future__ import annotations

import array
import json
import logging
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import Error, ErrorCode
from ._layout import mismatch_error
from ._ticket import Blocks, Ticket, digest
from ._worker import BlockLease, Commands, Load, logger

if TYPE_CHECKING:
    from vllm.v1.request import Request

_REMEMBERED_LEASES = 4096
# As vLLM names the samples of one request.
_LATER_SAMPLE = re.compile(r"[1-9]\d*_")
_NULL_BLOCK = 0

# For each cache group, a request's block at each position.
Tables = Sequence[list[int]]


class Group(NamedTuple):
    """Layers that share a block table."""

    block_size: int
    # Of so many tokens, how many at the start the next one does not need.
    skipped: Callable[[int], int]
    # If not, a later token drops what an earlier one needs, as with a window or a recurrent state.
    keeps_all: bool

    def positions(self, tokens: int, cached: int = 0) -> range:
        """Those of the blocks that hold what the next token needs, past the `cached` tokens."""
        return range(
            max(self.skipped(tokens), cached) // self.block_size, -(-tokens // self.block_size)
        )


@dataclass
class _Prefill:
    # Both are of the prompt as it came. `tokens` is 0 if no blocks can be lent.
    prompt: str
    tokens: int
    lease: BlockLease | None = None


class Scheduler:
    def __init__(
        self,
        secret: str,
        model: str,
        lease_seconds: float,
        is_producer: bool,
        shorten: Callable[[Request], bool],
    ) -> None:
        """`shorten` takes the last token off a request's prompt, and says whether it could."""
        self.endpoints: tuple[str, ...] = ()
        self.stages = 1
        self.groups: list[Group] = []
        self._secret = secret
        self._model = model
        self._shorten = shorten
        self._lease_seconds = lease_seconds
        self._is_producer = is_producer
        self._commands = Commands()
        # By request: each prefill for a decoder.
        self._prefills: dict[str, _Prefill] = {}
        # By request: the ticket, or its error, of each load that has not started.
        self._sources: dict[str, Ticket | Error] = {}
        self._seen: dict[str, None] = {}

    def take_commands(self) -> Commands:
        commands, self._commands = self._commands, Commands()
        return commands

    def arrived(self, request: Request) -> None:
        if _has_flag(request, "do_remote_prefill"):
            self._take_ticket(request)
        if self._is_producer and _has_flag(request, "do_remote_decode"):
            prefill = _Prefill(self._prompt(request), _loadable(request))
            # The decoder computes the last token, so the cache must stand as it does before that.
            if prefill.tokens and not all(group.keeps_all for group in self.groups):
                is_loading = request.request_id in self._sources
                if is_loading or not self._shorten(request):
                    prefill.tokens = 0
            self._prefills[request.request_id] = prefill

    def is_prefill(self, name: str) -> bool:
        return name in self._prefills

    def missing_tokens(self, request: Request, cached: int) -> int:
        return max(0, _loadable(request) - cached) if request.request_id in self._sources else 0

    def scheduled(self, request: Request, tables: Tables, missing: int) -> None:
        """vLLM calls this again after a load, and after a preemption."""
        name, tokens = request.request_id, _loadable(request)
        if missing == 0:
            self._release_lease(name)
        elif (source := self._sources.pop(name, None)) is not None:
            if (blocks := self._blocks(tables, tokens, tokens - missing)) is None:
                if isinstance(source, Ticket):
                    self._commands.released.append(source)
                source = Error(ErrorCode.unsupported, "vLLM has given the load too few blocks")
            self._commands.loads.append(Load(name, source, blocks or []))

    def allocated(self, name: str, tables: Tables) -> bool:
        """Leases a prefill's blocks in this step, if it has all of them."""
        prefill = self._prefills[name]
        blocks = self._blocks(tables, prefill.tokens)
        # Now, since the response can reach a decoder before the workers take another step.
        if blocks is not None and (prefill.lease is None or prefill.lease.blocks != blocks):
            prefill.lease = self._commands.opened[name] = BlockLease(secrets.token_hex(16), blocks)
        return blocks is not None

    def finished(self, request: Request, tables: Tables, whole: bool) -> dict[str, Any] | None:
        """The parameters for a decoder, if the request's blocks are now leased.

        vLLM itself keeps the blocks of an aborted load until the workers report its end.
        """
        name = request.request_id
        self._release_lease(name)
        is_leased = whole and self.is_prefill(name) and self.allocated(name, tables)
        prefill = self._prefills.pop(name, None)
        if prefill is None or prefill.lease is None:
            return None
        lease, blocks = prefill.lease
        if not is_leased:
            self._commands.revoked.append(name)
            return None
        self._commands.handed_over[name] = self._lease_seconds
        lease_ms = max(1, round(self._lease_seconds * 1000))
        content = self._model, prefill.prompt, blocks, prefill.tokens
        return Ticket(self.endpoints, lease, lease_ms, *content, self.stages).to_params(
            self._secret
        )

    def _blocks(self, tables: Tables, tokens: int, cached: int = 0) -> Blocks | None:
        """None unless the request has all of them."""
        found = []
        for group, table in zip(self.groups, tables, strict=True):
            positions = group.positions(tokens, cached) if tokens else range(0)
            found.append(table[positions.start : positions.stop])
            if len(found[-1]) < len(positions) or _NULL_BLOCK in found[-1]:
                return None
        return found

    def _take_ticket(self, request: Request) -> None:
        name = request.request_id
        # vLLM copies the parameters for each of several samples or prompts, and may give those to
        # several data-parallel ranks. A lease is read once, so the others are computed here.
        if _LATER_SAMPLE.match(name):
            return self._compute_here(request, logging.DEBUG, "it is not the first sample")
        try:
            ticket = Ticket.from_params(request.kv_transfer_params, self._secret)
        except Error as error:
            self._sources[name] = error
            return
        if ticket.lease in self._seen:
            self._compute_here(request, logging.INFO, "it repeats a ticket")
        elif request.abort_immediately:
            # This is a placeholder for a rejected request, and has no prompt.
            self._commands.released.append(ticket)
        elif ticket.model != self._model:
            self._commands.released.append(ticket)
            self._sources[name] = mismatch_error(
                [f"model: {self._model} here, {ticket.model} there"]
            )
        elif ticket.prompt != self._prompt(request):
            self._compute_here(
                request,
                logging.WARNING,
                "its ticket is for another prompt or adapter; check that both servers have the "
                "same tokenizer and chat template",
            )
        elif ticket.tokens != _loadable(request):
            self._commands.released.append(ticket)
            self._compute_here(request, logging.INFO, "the prefill server could lend no blocks")
        else:
            self._sources[name] = ticket
            self._commands.queued.append(ticket)
            self._seen[ticket.lease] = None
            if len(self._seen) > _REMEMBERED_LEASES:
                del self._seen[next(iter(self._seen))]

    def _compute_here(self, request: Request, level: int, reason: str) -> None:
        if any(getattr(each, "is_metadata_only", False) for each in request.mm_features or ()):
            text = f"{reason}, and it has only the metadata of its images, so it cannot be computed"
            self._sources[request.request_id] = Error(ErrorCode.invalid_argument, text)
        else:
            logger.log(level, "Request %s is computed here, since %s", request.request_id, reason)

    def _release_lease(self, name: str) -> None:
        if isinstance(source := self._sources.pop(name, None), Ticket):
            self._commands.released.append(source)

    def _prompt(self, request: Request) -> str:
        """A digest of the prompt, which keeps another prompt's blocks out of the prefix cache."""
        adapter = request.lora_request and request.lora_request.lora_name
        media = [(m.identifier, m.mm_position.offset) for m in request.mm_features or ()]
        data = json.dumps([request.num_prompt_tokens, adapter, media]).encode()
        data += array.array("q", request.prompt_token_ids or ()).tobytes()
        if request.prompt_embeds is not None:
            data += request.prompt_embeds.float().numpy().tobytes()
        return digest(self._secret, "prompt", data)[:32]


def _has_flag(request: Request, flag: str) -> bool:
    params = request.kv_transfer_params
    return isinstance(params, dict) and bool(params.get(flag))


def _loadable(request: Request) -> int:
    """The decoder computes the last token itself, since it needs the logits."""
    return max(0, int(request.num_prompt_tokens) - 1)
