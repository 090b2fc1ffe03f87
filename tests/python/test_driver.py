"""GPU memory with no framework, through NVIDIA's driver or the stand-in for it."""

import asyncio
import ctypes
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import railio
from railio.vllm._worker import _GpuWork
from support import fails

SIZE = 1 << 16


@pytest.fixture(scope="module")
def cuda():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no CUDA driver")
    context, memory = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(SIZE)) == 0
    yield memory.value
    assert driver.cuMemFree_v2(memory) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def test_bytes_go_through_gpu_memory(cuda, link):
    on_gpu = link.owner.register_address(cuda, SIZE)
    assert on_gpu.on_gpu
    link.writer.write(link.local, 0, link.writer.attach(on_gpu.descriptor), 0, SIZE).wait()
    after = railio.After.stream(0)
    link.owner.session(on_gpu, link.region).write(0, 0, SIZE, after=after).wait()
    assert (link.target == link.source).all()


RENAMED_HIP = """
import ctypes, sys, railio
hip, memory = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert hip.hipMalloc(ctypes.byref(memory), ctypes.c_size_t(4096)) == 0
with railio.IOEngine("engine", backends="tcp") as engine:
    try:
        assert engine.register_address(memory.value, 4096).on_gpu
    except railio.Error as error:
        # A build with no kernel for AMD's GPUs gets this far only by finding HIP.
        assert "needs hipRTC" in str(error), error
"""


def test_hip_is_found_under_the_name_that_a_framework_gave_it(cuda, tmp_path):
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "hipMalloc"):
        pytest.skip("the driver is not the stand-in")
    maps = Path("/proc/self/maps").read_text().splitlines()
    stand_in = next(line.split(maxsplit=5)[5] for line in maps if "/libcuda.so" in line)
    renamed = tmp_path / "libamdhip64-5e1c9a.so.8"
    # Its own name goes too, or it would also be taken for NVIDIA's driver.
    renamed.write_bytes(Path(stand_in).read_bytes().replace(b"libcuda.so.1", b"librename.so"))
    subprocess.run([sys.executable, "-c", RENAMED_HIP, renamed], check=True)


def torch_stream(index):
    return SimpleNamespace(cuda_stream=0, device=SimpleNamespace(index=index))


def cupy_stream(number):
    return type("Stream", (), {"ptr": 0, "device_id": number})()


@pytest.mark.parametrize("make", [torch_stream, cupy_stream, lambda n: railio.After.stream(0, n)])
def test_a_default_stream_keeps_its_device(cuda, link, make):
    link.session.write(0, 0, 8, after=make(0)).wait()
    with fails("invalid_argument", "no GPU 99"):
        link.session.write(0, 0, 8, after=make(99))
    with fails("invalid_argument", "no GPU 99"):
        link.owner.lease(after=make(99))


def test_the_loads_of_a_vllm_step_wait_once(cuda, link):
    async def three_loads(work):
        await asyncio.gather(*(work.wait(link.session, 60) for _ in range(3)))

    asyncio.run(three_loads(_GpuWork(cupy_stream(-1))))
    assert link.writer.stats()["transfers_submitted"] == 1
