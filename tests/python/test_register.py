import array
import ctypes
import gc
import mmap
import platform
import re
import threading
import time
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import railio
from support import OnlyDLPack, eventually, fails

CUBE = np.arange(4 * 6 * 8, dtype=np.int16).reshape(4, 6, 8)


def fetch(link, region):
    fetched = bytearray(region.size)
    local = link.writer.register(fetched)
    link.writer.read(local, 0, link.writer.attach(region.descriptor), 0, region.size).wait()
    return fetched


@pytest.mark.parametrize(
    "buffer",
    [
        bytearray(b"0123456789"),
        b"read-only",
        memoryview(bytearray(b"0123456789"))[3:],
        array.array("d", [1, 2, 3]),
        (ctypes.c_int * 3 * 2)((1, 2, 3), (4, 5, 6)),
        np.array(3.5),
        np.array([(1, 2.0)], dtype=[("One", "i4"), ("Other", "f8")]),
    ],
    ids=lambda buffer: type(buffer).__name__,
)
def test_a_buffer_registers_its_bytes(link, buffer):
    assert fetch(link, link.owner.register(buffer)) == memoryview(buffer).tobytes()


@pytest.mark.parametrize("kind", ["datetime64[D]", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_an_array_with_no_buffer_format_registers(link, kind):
    values = np.arange(10).astype(kind)
    assert fetch(link, link.owner.register(values)) == values.tobytes()


@pytest.mark.parametrize("wrap", [lambda view: view, OnlyDLPack, lambda view: view.__dlpack__()])
@pytest.mark.parametrize(
    ("view", "has_gaps"),
    [
        (CUBE, False),
        (CUBE.transpose(2, 0, 1), False),
        (CUBE[2:3][::-1], False),
        (CUBE[1:3, 2:5, 1:4], True),
        (CUBE[:, ::2].T, True),
    ],
)
def test_a_view_registers_the_bytes_that_it_spans(link, view, has_gaps, wrap):
    spanned = CUBE.ravel()[view.min() : view.max() + 1]
    if has_gaps:
        with fails("invalid_argument", "gaps=True"):
            link.owner.register(wrap(view))
    region = link.owner.register(wrap(view), gaps=has_gaps)
    assert region.address == view.ctypes.data
    assert fetch(link, region) == spanned.tobytes()


@pytest.mark.parametrize(
    ("buffer", "cause"),
    [
        ([1, 2], "list has neither"),
        ("text", "str has neither"),
        (None, "NoneType has neither"),
        (bytearray(), "empty"),
        (np.zeros((3, 0)), "empty"),
        (CUBE[::-1], "negative stride"),
        (np.array([object()]), "Python objects"),
        (np.zeros(2, dtype=[("a", "M8[D]"), ("b", "O")]), "Python objects"),
        (OnlyDLPack(np.array(["text"])), "DLPack"),
    ],
)
def test_anything_else_names_the_cause(engine, buffer, cause):
    with fails("invalid_argument", cause):
        engine.register(buffer)


@pytest.mark.parametrize("wrap", [lambda view: view, OnlyDLPack])
def test_read_only_memory_is_only_read(link, wrap):
    constant = np.ones(64, np.uint8)
    constant.flags.writeable = False
    with fails("invalid_argument", "read"):
        link.owner.register(wrap(constant), access="write")
    region = link.owner.register(wrap(constant))
    remote = link.writer.attach(region.descriptor)
    assert remote.access == "read"
    with fails("denied"):
        link.writer.write(link.local, 0, remote, 0, 64).wait()

    own = link.writer.register(wrap(constant))
    with pytest.raises(railio.Error, match="read-only"):
        link.writer.read(own, 0, link.remote, 0, 64)
    link.writer.write(own, 0, link.remote, 0, 64).wait()
    assert constant.all() and link.target[:64].all()


def test_a_region_holds_its_object_until_it_closes(engine):
    memory = mmap.mmap(-1, 4096)
    region = engine.register(memory)
    with pytest.raises(BufferError):
        memory.close()
    region.close()
    memory.close()


def test_a_refused_object_is_not_held(engine):
    memory = bytearray(8)
    with engine.register(bytearray(8), "taken"), fails("invalid_argument", "taken"):
        engine.register(memory, "taken")
    gc.collect()
    memory.append(0)


def test_a_dropped_region_lets_go_at_once(engine):
    memory = np.zeros(8)
    alive = weakref.ref(memory)
    region = engine.register(memory)
    del memory
    assert alive() is not None
    del region
    assert alive() is None


@pytest.mark.parametrize("closed", ["region", "engine"])
def test_close_waits_for_an_owner_that_another_thread_is_releasing(engine, closed):
    started, finished = threading.Event(), threading.Event()

    class Owner:
        def __del__(self):
            started.set()
            time.sleep(0.05)
            finished.set()

    memory = np.zeros(8, np.uint8)
    region = engine.register_address(memory.ctypes.data, 8, owner=Owner())
    _closing = region.close(wait=False)
    assert started.wait(60)
    (region if closed == "region" else engine).close()
    assert finished.is_set()


def test_a_dropped_transfer_keeps_its_memory_until_it_is_final(frozen):
    memory = np.full(64, 7, np.uint8)
    alive = weakref.ref(memory)
    frozen.writer.write(frozen.writer.register(memory), 0, frozen.remote, 0, 64)
    del memory
    assert alive() is not None
    eventually(lambda: [frozen.owner.step(), alive() is None][1])
    assert (frozen.target[:64] == 7).all()


def test_raw_memory_and_what_peers_see(link):
    memory = np.arange(32, dtype=np.uint8)
    region = link.owner.register_address(memory.ctypes.data, 32, "raw", "read", True, b"geometry")
    seen = link.peer.regions()["raw"]
    assert (seen.name, seen.size, seen.access, seen.leased) == ("raw", 32, "read", True)
    assert (seen.info, seen.on_gpu, region.name) == (b"geometry", False, "raw")
    assert seen.peer is link.peer
    with fails("invalid_argument", "access"):
        link.owner.register(memory, access="everything")
    with fails("invalid_argument"):
        link.owner.register_address(4096, 4096)


@pytest.mark.parametrize("backends", ["tcp", ["TCP"], ("rdma", "tcp"), " rdma, tcp"])
def test_backends_limits_those_of_a_region(engine, backends):
    regions = engine.register(bytearray(64), backends=backends), engine.register(bytearray(64))
    assert engine.session(*regions).backend != "shm"
    assert engine.session(regions[1], regions[1]).backend == "shm"


@pytest.mark.parametrize(("backends", "cause"), [([], "empty"), ("ucx", "no 'ucx'"), (1, "str")])
def test_wrong_backends_name_the_cause(engine, backends, cause):
    with fails("invalid_argument", cause):
        engine.register(bytearray(64), backends=backends)


@pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 11),
    reason="this kernel can only list its mappings from the start",
)
def test_registering_does_not_list_all_mappings(engine):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    objects = [mmap.mmap(-1, 4096) for _ in range(300)]
    regions = [engine.register(objects.pop())]
    before = bytes_read()
    regions += [engine.register(each) for each in objects]
    assert bytes_read() - before < 100 * len(regions)
