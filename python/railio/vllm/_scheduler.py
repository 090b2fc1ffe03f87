"""The connector in the scheduler: it names leases, checks tickets, and commands the workers."""

from __future__ import annotations

import array
import json
import re
import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._errors import Error
from ._layout import mismatch_error
from ._ticket import Ticket, digest
from ._worker import BlockLease, Commands, Load, logger

if TYPE_CHECKING:
    from vllm.v1.request import Request

_REMEMBERED_LEASES = 4096
# As vLLM names the samples of one request.
_LATER_SAMPLE = re.compile(r"[1-9]\d*_")


@dataclass
class _Prefill:
    prompt_blocks: int
    blocks: list[int] = field(default_factory=list)
    lease: BlockLease | None = None


class Scheduler:
    def __init__(
        self, secret: str, model: str, block_size: int, lease_seconds: float, is_producer: bool
    ) -> None:
        self.endpoints: tuple[str, ...] = ()
        self._secret = secret
        self._model = model
        self._block_size = block_size
        self._lease_seconds = lease_seconds
        self._is_producer = is_producer
        self._commands = Commands()
        # By request: the blocks and the lease of each prefill.
        self._prefills: dict[str, _Prefill] = {}
        # By request: the ticket, or its error, of each load that has not started.
        self._sources: dict[str, Ticket | Error] = {}
        self._seen: dict[str, None] = {}

    def take_commands(self) -> Commands:
        commands, self._commands = self._commands, Commands()
        return commands

    def arrived(self, request: Request) -> None:
        name = request.request_id
        # vLLM copies the parameters for each of several samples or prompts, and may give those to
        # several data-parallel ranks. A lease is read once, so the others are computed here.
        if not _has_flag(request, "do_remote_prefill") or _LATER_SAMPLE.match(name):
            return
        try:
            ticket = Ticket.from_params(request.kv_transfer_params, self._secret)
        except Error as error:
            self._sources[name] = error
            return
        if ticket.lease in self._seen:
            logger.info("Request %s repeats a ticket, and is computed here", name)
        elif request.abort_immediately:
            # This is a placeholder for a rejected request, and has no prompt.
            self._commands.released.append(ticket)
        elif ticket.model != self._model:
            self._commands.released.append(ticket)
            self._sources[name] = mismatch_error(
                [f"model: {self._model} here, {ticket.model} there"]
            )
        elif ticket.prompt != self._prompt(request):
            logger.warning(
                "Request %s is computed here, since its ticket is for another prompt or adapter; "
                "check that both servers have the same tokenizer and chat template",
                name,
            )
        else:
            self._sources[name] = ticket
            self._commands.queued.append(ticket)
            self._seen[ticket.lease] = None
            if len(self._seen) > _REMEMBERED_LEASES:
                del self._seen[next(iter(self._seen))]

    def missing_tokens(self, request: Request, cached: int) -> int:
        return max(0, _loadable(request) - cached) if request.request_id in self._sources else 0

    def scheduled(self, request: Request, blocks: list[int], missing: int) -> None:
        """vLLM calls this again after a load, and after a preemption."""
        name = request.request_id
        if self._is_producer and _has_flag(request, "do_remote_decode"):
            prompt_blocks = -(-request.num_prompt_tokens // self._block_size)
            self._prefills.setdefault(name, _Prefill(prompt_blocks))
        if missing == 0:
            self._release_lease(name)
        elif (source := self._sources.pop(name, None)) is not None:
            first = (_loadable(request) - missing) // self._block_size
            end = -(-_loadable(request) // self._block_size)
            self._commands.loads.append(Load(name, source, first, blocks[first:end]))

    def allocated(self, name: str, blocks: list[int], adds: bool) -> None:
        """A request's blocks in this step: further ones if it `adds`, and otherwise all."""
        if (prefill := self._prefills.get(name)) is None:
            return
        prefill.blocks = (prefill.blocks * adds + blocks)[: prefill.prompt_blocks]
        is_leased = prefill.lease is not None and prefill.lease.blocks == prefill.blocks
        # Now, since the response can reach a decoder before the workers take another step.
        if len(prefill.blocks) == prefill.prompt_blocks and not is_leased:
            prefill.lease = self._commands.opened[name] = BlockLease(
                secrets.token_hex(16), prefill.blocks
            )

    def finished(self, request: Request, blocks: list[int], whole: bool) -> dict[str, Any] | None:
        """The parameters for a decoder, if the request's blocks are now leased.

        vLLM itself keeps the blocks of an aborted load until the workers report its end.
        """
        name = request.request_id
        self._release_lease(name)
        if whole:
            self.allocated(name, blocks, adds=False)
        prefill = self._prefills.pop(name, None)
        if prefill is None or prefill.lease is None:
            return None
        lease, blocks = prefill.lease
        if not whole:
            self._commands.revoked.append(name)
            return None
        self._commands.handed_over[name] = self._lease_seconds
        lease_ms = max(1, round(self._lease_seconds * 1000))
        ticket = Ticket(self.endpoints, lease, lease_ms, self._model, self._prompt(request), blocks)
        return ticket.to_params(self._secret)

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
    return int(request.num_prompt_tokens) - 1
