"""What a packed transfer and back-to-back matrix products cost each other on one GPU.

The pages go over TCP between the GPU and another engine's host memory. That engine is in this
process, since two processes would take turns on the GPU whatever railio did.
"""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import railio
import torch
from figures import Figure, median_ratio
from workloads import Shape

# With no GPU it runs on the CPU, which only shows that it runs.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.current_stream().synchronize()


def rate_of(work: Callable[[], object], until: Callable[[float], bool]) -> float:
    """Returns calls a second. It stops once `until(elapsed seconds)` is true."""
    start, calls = time.perf_counter(), 0
    while calls == 0 or not until(time.perf_counter() - start):
        work()
        calls += 1
    return calls / (time.perf_counter() - start)


def rates_together(one: Callable[[], object], other: Callable[[], object]) -> tuple[float, float]:
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(rate_of, other, lambda _: ended.is_set())
        try:
            rate = rate_of(one, lambda seconds: seconds > 0.6)
        finally:
            ended.set()
        return rate, others.result()


def measure_one(op: str, shape: Shape, multiply: Callable[[], None]) -> Iterator[Figure]:
    pitch = shape.remote_row_stride or shape.piece
    size = (shape.regions, shape.pages, shape.rows)
    # The GPU has the side whose rows lie apart, which is the harder one for its kernel.
    near = torch.randint(1, 256, (*size, pitch), dtype=torch.uint8, device=DEVICE)
    far = torch.full((*size, shape.piece), 7, dtype=torch.uint8)
    order = torch.randperm(shape.pages)
    ours = railio.Pages(order, shape.rows * pitch, row_stride=pitch)
    theirs = railio.Pages(torch.arange(shape.pages), shape.rows * shape.piece)
    synchronize()
    with (
        railio.IOEngine("gpu", backends="tcp") as engine,
        railio.IOEngine("host", backends="tcp") as owner,
    ):
        owned = [owner.register(region) for region in far]
        session = engine.session(
            [engine.register(region) for region in near],
            [engine.attach(region.descriptor) for region in owned],
        )
        submit = session.write_pages if op == "write" else session.read_pages

        def move() -> None:
            submit(ours, theirs, shape.piece, shape.rows).wait()

        move()
        alone = [rate_of(work, lambda seconds: seconds > 0.3) for work in (move, multiply)]
        together = rates_together(move, multiply)
    if not torch.equal(near[:, order, :, : shape.piece].cpu(), far):
        raise RuntimeError(f"{shape.name}: wrong bytes")
    rates = together[0] * shape.bytes / 1e9, alone[0] * shape.bytes / 1e9
    name = f"packed {op}, {shape.name}"
    yield median_ratio(f"{name}, beside GEMMs, to idle", [rates], "GB/s", 0.5)
    times = 1000 / together[1], 1000 / alone[1]
    yield median_ratio(f"time of GEMMs beside a {name}, to alone", [times], "ms", most=1.1)


def measure(cases: Iterable[tuple[str, Shape]], small: bool) -> Iterator[Figure]:
    # One product takes about 0.6 ms on an H100. On zeros it would draw less power, and run faster.
    side = 64 if small else 6144
    factor = torch.randn(side, side, device=DEVICE).bfloat16()
    product = torch.empty_like(factor)

    def multiply() -> None:
        for _ in range(50):
            torch.matmul(factor, factor, out=product)
        synchronize()

    # Until the GPU's clock has settled.
    rate_of(multiply, lambda seconds: seconds > 1)
    for op, shape in cases:
        yield from measure_one(
            op, dataclasses.replace(shape, pages=4) if small else shape, multiply
        )
