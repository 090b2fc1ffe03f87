"""The connector's workers as the ranks of a server, over caches whose reference is one array."""

import contextlib
import itertools

import numpy as np
import railio
from railio.vllm._layout import Layer, Layout
from railio.vllm._ticket import Ticket
from railio.vllm._worker import BlockLease, Commands, Load, Worker
from support import eventually

LAYOUTS = ["LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC"]
LAYERS, TOKENS, CELL = 3, 4, 24
NUMBERS = itertools.count()


def numpy_cache(order, blocks, heads):
    """A view by layer, block, head, token and byte; what to register; and its layers."""
    sizes = dict(zip("LBHNC", (LAYERS, blocks, heads, TOKENS, CELL), strict=True))
    memory = np.zeros([sizes[axis] for axis in order], np.uint8)
    view = memory.transpose([order.index(axis) for axis in "LBHNC"])
    layer, block, head, token, _ = view.strides
    layers = {
        f"layer.{i}": Layer("kv.0", i * layer, 1, heads, TOKENS, CELL, block, block, head, token)
        for i in range(LAYERS)
    }
    return view, {"kv.0": memory}, layers


def heads_of(rank, ranks, total):
    """As vLLM deals them: in equal runs, or each to several neighbours."""
    if ranks > total:
        return [np.repeat(np.arange(total), ranks // total)[rank]]
    return list(np.split(np.arange(total), ranks)[rank])


class Server(contextlib.ExitStack):
    def __init__(self, ranks=1, heads=2, order="LBHNC", blocks=9, cache=numpy_cache, **given):
        super().__init__()
        self.workers, self.views, self.heads = [], [], []
        layout = {"traits": {"model": "m", "block size": TOKENS}} | given.pop("layout", {})
        for rank in range(ranks):
            self.heads.append(heads_of(rank, ranks, heads))
            view, buffers, layers = cache(order, blocks, len(self.heads[-1]))
            engine = railio.IOEngine(
                f"tp{rank}", **{"secret": "a secret of the tests", "fence_timeout": 0.3} | given
            )
            worker = Worker(engine, buffers, Layout(rank, ranks, layers=layers, **layout), True, 20)
            self.callback(worker.close)
            self.workers.append(worker)
            self.views.append(view)
        self.shape = (LAYERS, blocks, heads, *view.shape[3:])

    def fill(self, seed):
        whole = np.random.default_rng(seed).integers(0, 256, self.shape, np.uint8)
        for view, heads in zip(self.views, self.heads, strict=True):
            view[...] = whole[:, :, heads]
        return whole

    def holds(self, whole):
        pairs = zip(self.views, self.heads, strict=True)
        return all(np.array_equal(view, whole[:, :, heads]) for view, heads in pairs)

    def execute(self, **commands):
        for worker in self.workers:
            worker.execute(Commands(**commands))

    def lend(self, blocks, name="r", ttl=30):
        token = f"lease-{next(NUMBERS)}"
        self.execute(opened={name: BlockLease(token, [blocks])})
        self.execute(handed_over={name: ttl})
        endpoints = tuple(worker.engine.endpoint for worker in self.workers)
        return Ticket(endpoints, token, int(ttl * 1000), "m", "", [blocks])

    def load(self, ticket, blocks):
        """Whether every rank succeeded."""
        self.execute(loads=[Load("d", ticket, [blocks])])
        outcomes = self.outcomes()
        assert all(outcome.loaded == {"d"} for outcome in outcomes)
        return not any(outcome.failed for outcome in outcomes)

    def outcomes(self):
        """Waits for each rank to report something."""

        def news(worker):
            outcome = worker.outcome()
            return any(outcome) and outcome

        return [eventually(lambda worker=worker: news(worker)) for worker in self.workers]

    def count(self, name):
        return sum(worker.counts[name] for worker in self.workers)


def check_move(prefill, decode):
    """Moves three scattered blocks, past one that is cached, and compares every byte."""
    source, expected = prefill.fill(1), decode.fill(2)
    assert decode.load(prefill.lend([8, 2, 5, 0]), [6, 1, 3])
    expected[:, [6, 1, 3]] = source[:, [2, 5, 0]]
    assert decode.holds(expected) and prefill.holds(source)
    assert decode.count("loaded_bytes") == sum(view[:, :3].size for view in decode.views)
    assert all(outcome.returned == {"r"} for outcome in prefill.outcomes())
    assert prefill.count("returned_leases") == len(prefill.workers)
