import railio

from .railio import Railio


class RailioAllocated(Railio):
    """Its pool is one region from `allocate`."""

    def allocate(self, size: int) -> int:
        self._pool_region = self._engine.allocate(size, "0")
        return self._pool_region.address

    def _regions(self) -> list[railio.Region]:
        return [self._pool_region]


create = RailioAllocated
