"""The named workloads, for the scripts. A test holds them to those of `railio bench`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """As `railio bench` has its workloads. Rows lie back to back in the initiator."""

    name: str
    pages: int
    piece: int
    regions: int = 1
    rows: int = 1
    remote_row_stride: int = 0
    # They are in flight together, each with pages of its own.
    transfers: int = 1

    @property
    def bytes(self) -> int:
        return self.transfers * self.regions * self.pages * self.rows * self.piece


WORKLOADS = [
    Shape("llama70b", 512, 4096, regions=160),
    Shape("llama70b-token", 8192, 256, regions=160),
    Shape("llama70b-reshard", 512, 256, regions=160, rows=16, remote_row_stride=512),
    Shape("deepseek-mla", 128, 72 << 10, regions=61),
]
