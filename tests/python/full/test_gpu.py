"""PyTorch's allocators, streams and graphs. One case runs on the CPU, to check the test itself."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import railio
import torch
from railio._tensor_storage import keep_size

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

# 48 MiB inside a larger block, so that with expandable segments it lies across several parts.
CACHE = """
import sys, railio, torch
device = sys.argv[1]
settle = torch.cuda.synchronize if device == "cuda" else lambda: None
engine = railio.IOEngine("either", backends="shm", fallback=False)
cache = torch.zeros(13000, 1024, dtype=torch.int32, device=device)[77 : 77 + 12288]
pattern = torch.arange(cache.numel(), dtype=torch.int32, device=device).view_as(cache)
order = torch.randperm(12288, generator=torch.Generator().manual_seed(1))
"""
OWNER = """
region = engine.register(cache, "cache")
# A kernel reads the pages, and leaves the old bytes in the GPU's caches.
assert cache.count_nonzero().item() == 0
print(engine.endpoint, flush=True)
assert engine.poll(100)[0].payload == b"written"
assert torch.equal(cache[order], pattern)
print("seen", flush=True)
sys.stdin.read()
"""
WRITER = """
cache.copy_(pattern)
settle()
session = engine.session(engine.register(cache), engine.connect(input()).region("cache"))
pages = railio.Pages(torch.arange(12288), 4096), railio.Pages(order, 4096)
session.write_pages(*pages, 4096, notify=b"written").wait()
assert cache.zero_().count_nonzero().item() == 0
session.read_pages(*pages, 4096).wait()
assert torch.equal(cache, pattern)
print(session.explain())
"""


@pytest.mark.parametrize(
    ("device", "expandable"),
    [("cpu", False), *(pytest.param("cuda", each, marks=no_gpu) for each in (False, True))],
)
def test_a_cache_moves_between_two_processes(device, expandable):
    settings = os.environ | {
        "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}",
        "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC": "1",
    }

    def start(program):
        command, pipe = [sys.executable, "-c", CACHE + program, device], subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=settings)

    with start(OWNER) as owner, start(WRITER) as writer:
        explanation, _ = writer.communicate(owner.stdout.readline())
        if writer.returncode != 0:
            owner.kill()
        assert (writer.returncode, owner.stdout.readline()) == (0, "seen\n")
    assert ("mapped path" if device == "cuda" else "packed path") in explanation


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@no_gpu
def test_a_transfer_leaves_a_graph_capture_whole(link):
    source = torch.full((4096,), 7, dtype=torch.uint8, device="cuda")
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    session = link.writer.session(link.writer.register(source), link.remote)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        counter += 1
        session.write(0, 0, 2048).wait()
        on_a_new_thread(lambda: session.write(2048, 2048, 2048).wait())
    graph.replay()
    graph.replay()
    assert counter.item() == 2 and (link.target[:4096] == 7).all()


@no_gpu
@pytest.mark.parametrize("raw", [False, True])
def test_the_default_stream_is_that_of_the_last_gpu_on_any_thread(link, raw):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    source = torch.zeros(4096, dtype=torch.uint8, device=device)
    session = link.writer.session(link.writer.register(source), link.remote)
    with torch.cuda.device(device):
        torch.cuda._sleep(500_000_000)
        source.fill_(7)
    after = railio.After.stream(0) if raw else torch.cuda.default_stream(device)
    on_a_new_thread(lambda: session.write(0, 0, 4096, after=after).wait())
    assert (link.target[:4096] == 7).all()


@no_gpu
def test_the_storage_of_a_registered_gpu_tensor_cannot_be_freed():
    tensor = torch.zeros(4096, device="cuda")
    refused = pytest.raises(RuntimeError, match="registered with railio")
    with railio.IOEngine("owner") as engine, engine.register(tensor), refused:
        tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(0)


def test_a_storage_that_is_not_on_the_host_is_guarded_too():
    tensor = torch.empty(4096, device="meta")
    use = keep_size(torch, tensor.untyped_storage())
    with pytest.raises(RuntimeError, match="registered with railio"):
        tensor.view(-1).untyped_storage().resize_(0)
    del use
    assert tensor.untyped_storage().resize_(0).nbytes() == 0
