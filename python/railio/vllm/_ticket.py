"""What a prefill server tells a decoder through `kv_transfer_params`. It holds no key."""

from __future__ import annotations

import hmac
import json
from dataclasses import dataclass
from typing import Any

from .._errors import Error, ErrorCode

VERSION = 2

Blocks = list[list[int]]


@dataclass(frozen=True)
class Ticket:
    # By pipeline stage, and then by tensor-parallel rank. Each has a lease of this name.
    endpoints: tuple[str, ...]
    lease: str
    # An integer, since routers that decode JSON do not all write a float back as it was.
    lease_ms: int
    # What the blocks were computed with, and a digest of what from.
    model: str
    prompt: str
    # For each cache group, the blocks that it keeps of the first `tokens` of the prompt.
    blocks: Blocks
    tokens: int = 0
    stages: int = 1

    def to_params(self, secret: str) -> dict[str, Any]:
        fields = {"version": VERSION, **vars(self)}
        blocks = fields.pop("blocks")
        fields["signature"] = _signature(secret, fields, blocks)
        return {"remote_block_ids": blocks, "railio": fields}

    @classmethod
    def from_params(cls, params: dict[str, Any], secret: str) -> Ticket:
        """A client can send any parameters. Only signed ones make a decoder connect, or read."""
        if not isinstance(params.get("railio"), dict):
            raise Error(
                ErrorCode.invalid_argument,
                "kv_transfer_params has no 'railio'; the prefill server must use RailioConnector, "
                "and the router must pass its parameters on whole",
            )
        fields, blocks = dict(params["railio"]), params.get("remote_block_ids", [])
        signature = str(fields.pop("signature", "")).encode(errors="replace")
        try:
            signed = hmac.compare_digest(signature, _signature(secret, fields, blocks).encode())
        except (TypeError, ValueError, RecursionError):
            signed = False
        if not signed:
            raise Error(
                ErrorCode.denied,
                "kv_transfer_params has a wrong signature; the servers' secrets differ, or it was "
                "changed on the way",
            )
        if (version := fields["version"]) != VERSION:
            raise Error(
                ErrorCode.unsupported,
                f"kv_transfer_params has version {version}, and this railio reads {VERSION}",
            )
        fields |= {"endpoints": tuple(fields["endpoints"]), "blocks": blocks}
        # A later release may add fields within a version.
        return cls(*(fields[name] for name in cls.__dataclass_fields__))


def digest(secret: str, purpose: str, data: bytes) -> str:
    return hmac.new(
        secret.encode(), f"railio.vllm {purpose}\0".encode() + data, "sha256"
    ).hexdigest()


def _signature(secret: str, fields: dict[str, Any], blocks: object) -> str:
    """The same in every version, since a ticket's version is believed only once it is checked."""
    return digest(secret, "ticket", json.dumps([fields, blocks], sort_keys=True).encode())
