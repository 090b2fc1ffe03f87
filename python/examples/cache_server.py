"""A block cache: blocks by key in a pool of memory, which spills to a file.

Clients move the bytes themselves. The server only says where blocks lie, and gives a lease on
exactly those pages. It takes a page back by revoking the leases on it, so a client that freezes or
dies never touches the page's next block, and keeps the pages of a put for a lease's time at most.

    python cache_server.py [FILE]
"""

import asyncio
import contextlib
import json
import pathlib
import random
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import railio

BLOCK = 64 << 10


def pages(slots: Iterable[int]) -> railio.Pages:
    return railio.Pages(list(slots), BLOCK)


class Tier:
    """A region's slots: those that are free, and those of blocks, least recently used first."""

    def __init__(self, region: railio.Region) -> None:
        self.region = region
        self.free = list(range(region.size // BLOCK))
        self.blocks: OrderedDict[str, int] = OrderedDict()
        self.readers: dict[railio.Lease, set[int]] = {}

    def oldest(self, count: int) -> list[str]:
        return [key for key, _ in zip(self.blocks, range(count), strict=False)]

    async def drop(self, keys: list[str]) -> None:
        """Frees these blocks' slots, once nobody reads them any more."""
        slots = {self.blocks.pop(key) for key in keys}
        leases = [lease for lease, read in self.readers.items() if read & slots]
        await railio.wait_all_async([lease.revoke(wait=False) for lease in leases])
        self.free += slots


class Server:
    def __init__(self, engine: railio.IOEngine, path: pathlib.Path, slots: int, ttl: float) -> None:
        """The file has eight times the pool's `slots`. A client has `ttl` seconds for a batch."""
        self._engine, self._ttl, self._most = engine, ttl, slots // 2
        self._memory = Tier(engine.allocate(slots * BLOCK, "memory", leased=True))
        self._disk = Tier(engine.register_file(path, "disk", "write", 8 * slots * BLOCK, True))
        self._spill = engine.session(self._memory.region, self._disk.region)
        self._listener = engine.listen("cache")
        self._evicting = asyncio.Lock()
        self._put_ended = asyncio.Event()

    async def run(self) -> None:
        clients: set[asyncio.Task[None]] = set()
        while True:
            clients.add(
                task := asyncio.create_task(self._serve(await self._listener.accept_async()))
            )
            task.add_done_callback(clients.discard)

    async def _serve(self, channel: railio.Channel) -> None:
        # A client that has gone leaves nothing behind but its leases, which end by themselves.
        with contextlib.suppress(railio.Error), channel:
            async for message in channel:
                verb, keys = json.loads(bytes(message))
                if len(keys) > self._most:
                    await send(channel, {"error": f"a batch has at most {self._most} keys"})
                else:
                    await (self._get if verb == "get" else self._put)(channel, keys)

    async def _get(self, channel: railio.Channel, keys: list[str]) -> None:
        tiers = self._memory, self._disk
        found = [{key: tier.blocks[key] for key in keys if key in tier.blocks} for tier in tiers]
        scope = []
        for tier, slots in zip(tiers, found, strict=True):
            scope.append(railio.Scope(tier.region, pages(slots.values())))
            for key in slots:
                tier.blocks.move_to_end(key)
        lease = self._engine.lease(ttl=self._ttl, scope=scope, access="read")
        for tier, slots in zip(tiers, found, strict=True):
            tier.readers[lease] = set(slots.values())
        await self._lend(channel, lease, found)
        for tier in tiers:
            del tier.readers[lease]

    async def _put(self, channel: railio.Channel, keys: list[str]) -> None:
        slots = await self._reserve(len(keys))
        scope = railio.Scope(self._memory.region, pages(slots))
        is_whole = await self._lend(channel, self._engine.lease(ttl=self._ttl, scope=scope), slots)
        for key, slot in zip(keys, slots, strict=True):
            if is_whole and key not in self._memory.blocks and key not in self._disk.blocks:
                self._memory.blocks[key] = slot
            else:
                self._memory.free.append(slot)
        self._put_ended.set()

    async def _lend(self, channel: railio.Channel, lease: railio.Lease, slots: object) -> bool:
        """Returns once nothing under the lease touches its pages, and says if it ended well."""
        with contextlib.suppress(railio.Error):
            async with lease:
                await send(channel, {"lease": lease.token, "slots": slots})
                await lease
        return lease.error is None

    async def _reserve(self, count: int) -> list[int]:
        memory, disk = self._memory, self._disk
        async with self._evicting:
            while len(memory.free) < count:
                if not (victims := memory.oldest(count - len(memory.free))):
                    self._put_ended.clear()
                    await self._put_ended.wait()
                    continue
                await disk.drop(disk.oldest(len(victims) - len(disk.free)))
                places = [disk.free.pop() for _ in victims]
                sources = pages(memory.blocks[key] for key in victims)
                try:
                    # Readers go on meanwhile.
                    await self._spill.write_pages(sources, pages(places), BLOCK, priority="low")
                    disk.blocks.update(zip(victims, places, strict=True))
                except railio.Error as error:
                    print(f"dropping {len(victims)} blocks: {error}", file=sys.stderr)
                    disk.free += places
                await memory.drop(victims)
            return [memory.free.pop() for _ in range(count)]


async def send(channel: railio.Channel, message: object) -> None:
    await channel.send_async(json.dumps(message).encode())


class Client:
    """Block `i` of a batch lies in slot `i` of `buffer`. A key's block never changes."""

    def __init__(self, engine: railio.IOEngine, endpoint: str, batch: int) -> None:
        self._peer = engine.connect(endpoint)
        own, tiers = engine.allocate(batch * BLOCK, access="local"), self._peer.regions()
        self.buffer = own.buffer
        # With a session for each, no block in memory waits behind one on the disk.
        self._sessions = [engine.session(own, tiers[name]) for name in ("memory", "disk")]
        self._channel = self._peer.channel("cache")

    def ask(self, verb: str, keys: Sequence[str]) -> tuple[str, Any]:
        self._channel.send(json.dumps([verb, keys]).encode())
        answer = json.loads(bytes(next(iter(self._channel))))
        if "error" in answer:
            raise ValueError(answer["error"])
        return answer["lease"], answer["slots"]

    def put(self, keys: Sequence[str]) -> None:
        token, slots = self.ask("put", keys)
        own = pages(range(len(keys)))
        self._sessions[0].write_pages(own, pages(slots), BLOCK, lease=token, notify=b"").wait()

    def get(self, keys: Sequence[str]) -> list[bool]:
        """Says which keys were found. The slots of the others are undefined."""
        while True:
            token, tiers = self.ask("get", keys)
            reads: list[railio.Transfer] = []
            try:
                try:
                    for session, slots in zip(self._sessions, tiers, strict=True):
                        found = {i: slots[key] for i, key in enumerate(keys) if key in slots}
                        own, theirs = pages(found), pages(found.values())
                        reads.append(session.read_pages(own, theirs, BLOCK, lease=token))
                    reads.append(self._peer.notify(lease=token))
                finally:
                    railio.wait_all(reads)
                return [any(key in slots for slots in tiers) for key in keys]
            except railio.Error as error:
                # A block was evicted under the read, and may be on the disk by now.
                if error.code != railio.ErrorCode.revoked:
                    raise


def content(key: str) -> bytes:
    return random.Random(key).randbytes(BLOCK)


def use_cache(endpoint: str) -> None:
    with railio.IOEngine("client") as engine:
        client = Client(engine, endpoint, batch=8)
        batches = [[f"{batch}/{block}" for block in range(8)] for batch in range(16)]
        for keys in batches:
            client.buffer[:] = b"".join(map(content, keys))
            client.put(keys)
        for keys in batches:
            if not all(client.get(keys)) or client.buffer != b"".join(map(content, keys)):
                raise SystemExit(f"{keys} did not come back")
        print(f"{8 * len(batches)} blocks came back through a pool of 32")


async def main(path: pathlib.Path) -> None:
    with railio.IOEngine("cache") as engine:
        serving = asyncio.create_task(Server(engine, path, slots=32, ttl=5).run())
        await asyncio.to_thread(use_cache, engine.endpoint)
        serving.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(pathlib.Path(sys.argv[1] if sys.argv[1:] else f"{folder}/spill")))
