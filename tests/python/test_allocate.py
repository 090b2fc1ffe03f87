"""Regions that the engine allocates, and their buffers."""

import gc

import numpy as np
import pytest
import railio
from support import fails

SIZE = 1 << 20


def test_a_peer_reads_an_allocated_region_with_one_copy():
    with railio.IOEngine("server") as server, railio.IOEngine("client") as client:
        pool = server.allocate(SIZE, "pool", "read", info=b"shape")
        ours = np.frombuffer(pool.buffer, np.uint32)
        assert (ours.nbytes, ours.any()) == (SIZE, False)
        ours[:] = np.arange(ours.size)
        theirs = np.zeros_like(ours)
        remote = client.connect(server.endpoint).region("pool")
        session = client.session(client.register(theirs), remote)
        session.read(0, 0, SIZE).wait()
        assert (theirs == ours).all()
        assert (session.path, remote.access, remote.info) == ("mapped", "read", b"shape")


def test_a_buffer_outlasts_its_region_and_does_not_keep_it_open():
    with railio.IOEngine("server") as engine:
        view = engine.allocate(SIZE).buffer
        gc.collect()
        assert engine.stats()["regions"] == 0
    view[-1] = 7
    assert bytes(view[-2:]) == b"\0\7"


def test_a_part_of_a_buffer_can_be_registered():
    with railio.IOEngine("server") as engine:
        pool = engine.allocate(SIZE)
        pool.buffer[:3] = b"abc"
        part = engine.register(pool.buffer[4096:8192])
        engine.session(pool, part).write(0, 0, 3).wait()
        assert pool.buffer[4096:4099] == b"abc"
        with fails("invalid_argument", "only a region from allocate()"):
            _ = part.buffer


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ((0,), "invalid_argument"),
        ((-1,), "invalid_argument"),
        (("1",), "invalid_argument"),
        ((1, None, "all"), "invalid_argument"),
        ((1 << 60,), "exhausted"),
    ],
)
def test_what_cannot_be_allocated_is_refused(arguments, code):
    with railio.IOEngine("server") as engine, fails(code):
        engine.allocate(*arguments)
