"""The named workloads, read from the file that `railio bench` is built with."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Shape:
    """What one round moves. Rows lie back to back in the initiator."""

    name: str
    pages: int
    piece: int
    regions: int = 1
    rows: int = 1
    remote_row_stride: int = 0
    # The transfers are in flight together, each with pages of its own.
    transfers: int = 1
    # If it is set, each transfer is a read of one page, and only so many are in flight.
    depth: int = 0

    @property
    def bytes(self) -> int:
        return self.transfers * self.regions * self.pages * self.rows * self.piece


def _load() -> list[Shape]:
    entries = json.loads((Path(__file__).resolve().parents[1] / "workloads.json").read_text())
    return [Shape(piece=entry.pop("row_bytes"), **entry) for entry in entries]


WORKLOADS = _load()
BY_NAME = {workload.name: workload for workload in WORKLOADS}
