"""Measures railio.weights, beside torch.distributed's broadcast on Gloo and reads through NIXL.

Start it through `bench/run --compare weights`. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import importlib
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import railio
from compare.links import switched_hosts
from figures import Figure, median_ratio
from railio import weights

MIB = 1 << 20
# With faster links, two cores cannot forward the packets of eight at once.
REPLICAS, MBIT, TURNS = 8, 100, 3
TENSORS, TENSOR_BYTES = 32, MIB


class Rank:
    """One process. Its parent calls these methods through a pipe."""

    def __init__(self, host: str, backends: str | None) -> None:
        self._engine = railio.IOEngine("rank", host, backends=backends, log_level="error")
        self._tensors: dict[str, Any] = {}
        self._pool = np.zeros(TENSORS * TENSOR_BYTES, np.uint8)
        self._current: weights.Publication | None = None

    def fill(self, value: int) -> None:
        if self._current is not None:
            self._current.close()
        self._pool[:] = value

    def has(self, value: int) -> bool:
        return bool((self._pool == value).all())

    def use_pool(self) -> None:
        self._tensors = dict(
            zip(map(str, range(TENSORS)), np.split(self._pool, TENSORS), strict=True)
        )

    def use_shards(self, axis: int, rank: int, ranks: int) -> None:
        """One rank's part of 16 matrices of 16-bit values."""
        whole, shape, offsets = [4096, 4096], [4096, 4096], [0, 0]
        shape[axis], offsets[axis] = 4096 // ranks, 4096 // ranks * rank
        self._pool = np.zeros(16 * shape[0] * shape[1] * 2, np.uint8)
        parts = self._pool.view(np.uint16).reshape(16, *shape)
        self._tensors = {str(i): weights.Shard(x, whole, offsets) for i, x in enumerate(parts)}

    def use_experts(self, count: int, kind: str) -> None:
        library = importlib.import_module(kind.removesuffix(" shards"))
        names = (f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.weight" for i in range(count))
        self._current = None
        self._tensors = {name: library.ones((8, 16)) for name in names}
        if kind.endswith(" shards"):
            self._tensors = {
                k: weights.Shard(x, (16, 16), (8, 0)) for k, x in self._tensors.items()
            }

    def publish(self, version: int) -> tuple[str, float]:
        if self._current is not None:
            self._current.close()
        begin = time.perf_counter()
        self._current = weights.publish(self._engine, self._tensors, version)
        return self._current.ticket, time.perf_counter() - begin

    def load(self, tickets: list[str]) -> tuple[float, float]:
        """The seconds until the first bytes have arrived, and until all have."""
        times = [time.perf_counter()]
        self._current = weights.load(
            self._engine,
            tickets,
            self._tensors,
            progress=lambda *_: times.append(time.perf_counter()),
        )
        return times[1] - times[0], time.perf_counter() - times[0]

    def sent_bytes(self) -> int:
        with open("/sys/class/net/eth0/statistics/tx_bytes") as file:
            return int(file.read())

    def describe_pool(self) -> bytes:
        self._region = self._engine.register(self._pool)
        return self._region.descriptor

    def read_pool(self, descriptor: bytes) -> float:
        session = self._engine.session(self._region, self._engine.attach(descriptor))
        begin = time.perf_counter()
        session.read(0, 0, self._pool.size).wait()
        return time.perf_counter() - begin

    def start_others(self, rank: int) -> tuple[bytes, int]:
        os.environ |= {"GLOO_SOCKET_IFNAME": "eth0", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}
        self._torch: Any = importlib.import_module("torch")
        self._torch.distributed.init_process_group(
            "gloo", "tcp://198.18.0.1:29500", rank=rank, world_size=REPLICAS + 1
        )
        api = importlib.import_module("nixl._api")
        # Its progress thread spins, so the callers drive it instead.
        self._agent = api.nixl_agent(f"rank-{rank}", api.nixl_agent_config(False))
        self._agent.register_memory([(self._pool.ctypes.data, self._pool.size, 0, "")], "DRAM")
        return self._agent.get_agent_metadata(), self._pool.ctypes.data

    def broadcast(self) -> None:
        # With many under way, the rounds of its tree overlap.
        tensors = map(self._torch.from_numpy, self._tensors.values())
        for work in [self._torch.distributed.broadcast(x, 0, async_op=True) for x in tensors]:
            work.wait()

    def use_nixl(self, trainer: tuple[bytes, int] | None) -> None:
        agent, done = self._agent, 0
        if trainer is None:
            while done < REPLICAS:
                done += sum(map(len, agent.get_new_notifs().values()))
                time.sleep(0.0005)
            return
        ours, theirs = (
            agent.get_xfer_descs(
                [(base + i * TENSOR_BYTES, TENSOR_BYTES, 0) for i in range(TENSORS)], "DRAM"
            )
            for base in (self._pool.ctypes.data, trainer[1])
        )
        peer = agent.add_remote_agent(trainer[0])
        handle = agent.initialize_xfer("READ", ours, theirs, peer, b"done")
        state = agent.transfer(handle)
        while state == "PROC":
            time.sleep(0.0005)
            state = agent.check_xfer_state(handle)
        agent.release_xfer_handle(handle)


def serve(host: str, backends: str) -> None:
    # Libraries print to standard output.
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    rank = Rank(host, backends)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(rank, method)(*arguments), answers)
    # NIXL may crash as its interpreter exits.
    os._exit(0)


class Child:
    def __init__(self, stack: contextlib.ExitStack, prefix: list[str], *arguments: str) -> None:
        command, pipe = [*prefix, sys.executable, __file__, "serve", *arguments], subprocess.PIPE
        self._process: Any = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))

    def start(self, method: str, *arguments: object) -> "Child":
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        return self

    def result(self) -> Any:
        return pickle.load(self._process.stdout)

    def call(self, method: str, *arguments: object) -> Any:
        return self.start(method, *arguments).result()


def on_all(children: list[Child], method: str, *arguments: object) -> list[Any]:
    return [child.result() for child in [each.start(method, *arguments) for each in children]]


def replicas() -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(switched_hosts(REPLICAS + 1, MBIT))
        ranks = [Child(stack, host, f"198.18.0.{i + 1}", "tcp") for i, host in enumerate(hosts)]
        trainer, *others = ranks
        on_all(ranks, "use_pool")
        started = [rank.start("start_others", number) for number, rank in enumerate(ranks)]
        metadata, *_ = [rank.result() for rank in started]
        versions = iter(range(1, 256))

        def update(way: str, readers: list[Child]) -> tuple[float, float]:
            """Its seconds, and the copies that the trainer sent."""
            on_all(others, "fill", 0)
            trainer.call("fill", version := next(versions))
            sent, begin = trainer.call("sent_bytes"), time.perf_counter()
            if way == "railio":
                on_all(readers, "load", [trainer.call("publish", version)[0]])
            elif way == "gloo":
                on_all(ranks, "broadcast")
            else:
                trainer.start("use_nixl", None)
                on_all(readers, "use_nixl", metadata)
                trainer.result()
            seconds = time.perf_counter() - begin
            if not all(on_all(readers, "has", version)):
                raise RuntimeError(f"a replica has wrong bytes from {way}")
            return seconds, (trainer.call("sent_bytes") - sent) / (TENSORS * TENSOR_BYTES)

        turns = [
            (update("railio", others), update("railio", others[:1]), update("gloo", others))
            for _ in range(TURNS)
        ]
        pairs = [(eight[0], one[0]) for eight, one, _ in turns]
        yield median_ratio("eight replicas' time, to one's", pairs, "s", most=1.5)
        copies = max(eight[1] for eight, _, _ in turns)
        yield Figure("copies that the trainer sends", copies, "with all headers", most=1.25)
        pairs = [(eight[0], gloo[0]) for eight, _, gloo in turns]
        yield median_ratio("eight replicas' time, to Gloo's", pairs, "s", most=1)
        pairs = [(statistics.median(ours for ours, _ in pairs), update("nixl", others)[0])]
        yield median_ratio("eight replicas' time, to NIXL's", pairs, "s", most=1)


def resharded() -> Iterator[Figure]:
    """Two ranks hold the rows, and a third wants half of the columns."""
    with contextlib.ExitStack() as stack:
        *sources, reader = ranks = [Child(stack, [], "127.0.0.1", "shm") for _ in range(3)]
        for number, rank in enumerate(ranks):
            rank.call("use_shards", number // 2, number % 2, 2)
        descriptor, *_ = on_all(ranks, "describe_pool")
        pairs = []
        for version in range(1, 11):
            on_all(sources, "fill", version)
            tickets = [ticket for ticket, _ in on_all(sources, "publish", version)]
            ours = reader.call("load", tickets)[1]
            if not reader.call("has", version):
                raise RuntimeError("the reader has wrong bytes")
            on_all(ranks, "fill", 0)
            rates = [256 * MIB / 1e9 / t for t in (ours, reader.call("read_pool", descriptor))]
            pairs.append((rates[0], rates[1]))
        # The first turn makes the plan and touches the pages.
        yield median_ratio("a resharded load, to one contiguous read", pairs[1:], "GB/s", 0.8)


def experts() -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        trainer, reader = ranks = [Child(stack, [], "127.0.0.1", "shm") for _ in range(2)]
        for kind in "numpy", "torch", "torch shards":
            plans = []
            for count in 10_000, 100_000:
                on_all(ranks, "use_experts", count, kind)
                times = []
                for version in range(6):
                    ticket, publishing = trainer.call("publish", version)
                    times.append((publishing, reader.call("load", [ticket])[0]))
                plans.append(times[0][1])
            detail = f"publishing took {times[0][0]:.2f}"
            yield Figure(f"{kind}: seconds to plan 100,000 tensors", plans[1], detail, most=2)
            yield Figure(f"{kind}: that, to 10,000", plans[1] / plans[0], "10 is linear", most=12)
            publishing, loading = (
                1000 * statistics.median(x) for x in zip(*times[1:], strict=True)
            )
            detail = f"publishing took {publishing:.0f}"
            yield Figure(f"{kind}: ms to a later version's first bytes", loading, detail, most=50)


TARGETS = {target.__name__: target for target in (replicas, resharded, experts)}


def main() -> int:
    if sys.argv[1:2] == ["serve"]:
        serve(*sys.argv[2:])
    parser = argparse.ArgumentParser("bench/run --compare weights", description=__doc__)
    parser.add_argument("--build", help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    missed = False
    for name in parser.parse_args().only:
        for figure in TARGETS[name]():
            print(figure, flush=True)
            missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
