"""File regions from Python, and the cache server's example."""

import os
import pathlib
import signal

import numpy as np
import pytest
import railio

EXAMPLES = pathlib.Path(__file__).parents[2] / "python" / "examples"


@pytest.mark.parametrize("as_path", [str, os.fsencode, pathlib.Path])
def test_pages_go_to_a_file_and_come_back(tmp_path, as_path):
    path = tmp_path / os.fsdecode(b"kv \xff.bin")
    with railio.IOEngine("owner") as engine:
        file = engine.register_file(as_path(path), "disk", "write", size=16 * 4096, info=b"x")
        assert (file.is_file, file.size, file.address) == (True, 16 * 4096, 0)
        pool = engine.allocate(16 * 4096)
        blocks = np.frombuffer(pool.buffer, np.uint8).reshape(16, 4096)
        blocks[:] = np.arange(16)[:, None]
        session = engine.session(pool, file)
        assert "file takes" in session.explain()
        scattered, in_order = railio.Pages([9, 2, 5], 4096), railio.Pages([0, 1, 2], 4096)
        session.write_pages(scattered, in_order, 4096, durable=True).wait()
        assert path.read_bytes() == blocks[[9, 2, 5]].tobytes() + bytes(13 * 4096)
        assert engine.stats()["file_syncs"] == 1

        with railio.IOEngine("reader") as reader:
            remote, found = reader.connect(engine.endpoint).region("disk"), bytearray(10)
            assert (remote.is_file, remote.info) == (True, b"x")
            reader.read(reader.register(found), 0, remote, 4091, 10).wait()
            assert found == bytes([9] * 5 + [2] * 5)


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ({"path": "/nonexistent/kv"}, "not_found", "'/nonexistent/kv': No such file"),
        ({"path": 3}, "invalid_argument", "path"),
        ({"path": "a\0b"}, "invalid_argument", "null character"),
        ({"size": -1}, "invalid_argument", "size"),
        ({"size": 1 << 30}, "invalid_argument", "the size given is"),
        ({"access": "rw"}, "invalid_argument", "access is"),
        ({"direct": "no"}, "invalid_argument", "direct"),
    ],
)
def test_wrong_arguments_name_their_cause(arguments, code, text):
    with railio.IOEngine("owner") as engine, pytest.raises(railio.Error, match=text) as raised:
        engine.register_file(**{"path": __file__} | arguments)
    assert raised.value.code == code


def test_a_sandbox_without_io_uring_gets_threads_and_says_so(python):
    program = f"""
    import ctypes, struct
    # As Docker's default profile: io_uring_setup gives EPERM.
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0

    import railio
    engine, found = railio.IOEngine("owner", log_level="off"), bytearray(3)
    session = engine.session(engine.register(found), engine.register_file({__file__!r}))
    session.read(0, 3, 3).wait()
    print(found.decode(), session.explain().split(" through ")[1], engine.stats()["fallbacks"])
    try:
        railio.IOEngine("strict", fallback=False).register_file({__file__!r})
    except railio.Error as error:
        print(error.code.value, "set io_uring to false" in error.message)
    """
    assert python(program) == "Fil a thread pool 1\nunsupported True\n"


IMPORTS = f"import sys; sys.path.append({str(EXAMPLES)!r})\nfrom cache_server import *"
SERVER = (
    IMPORTS
    + """
async def serve():
    engine = railio.IOEngine("cache", backends=sys.argv[2], peer_timeout=3600)
    server = Server(engine, pathlib.Path(sys.argv[1]), slots=16, ttl=3600)
    print(engine.endpoint)
    await server.run()
asyncio.run(serve())
"""
)
CLIENT = (
    IMPORTS
    + """
engine = railio.IOEngine("client", peer_timeout=3600)
client = Client(engine, sys.argv[1], batch=4)
def batch(number):
    return [f"{number}/{block}" for block in range(4)]
def put(number):
    client.buffer[:] = b"".join(map(content, batch(number)))
    client.put(batch(number))
def is_whole(number):
    keys = batch(number)
    return all(client.get(keys)) and client.buffer == b"".join(map(content, keys))
"""
)


@pytest.mark.parametrize("backend", ["shm", "tcp"])
def test_the_cache_outlasts_a_frozen_reader_and_a_killed_writer(start, tmp_path, backend):
    endpoint = start(SERVER, tmp_path / "spill", backend).stdout.readline().strip()
    # Each has a lease, and has used it, when it is stopped.
    frozen = start(
        CLIENT
        + """
put(0)
token, (slots, _) = client.ask("get", batch(0))
def read():
    own, theirs = pages(range(4)), pages(slots.values())
    return client._sessions[0].read_pages(own, theirs, BLOCK, lease=token)
read().wait()
print("reading")
input()
try:
    read().wait()
except railio.Error as error:
    print(error.code.value)
client.get(["0/1"] * 2)
print(client.buffer[: 2 * BLOCK] == 2 * content("0/1") and all(map(is_whole, range(24))))
""",
        endpoint,
    )
    assert frozen.stdout.readline() == "reading\n"
    frozen.send_signal(signal.SIGSTOP)
    killed = start(
        CLIENT
        + """
token, slots = client.ask("put", ["torn/0", "torn/1"])
client._sessions[0].write_pages(pages([0]), pages(slots[:1]), BLOCK, lease=token).wait()
print("writing")
input()
""",
        endpoint,
    )
    assert killed.stdout.readline() == "writing\n"
    killed.kill()

    # Six times the pool goes through it, while each client reads what it has put.
    busy = """
own = range(int(sys.argv[2]), 24, 2)
for count, number in enumerate(own, 1):
    put(number)
    assert all(map(is_whole, own[:count]))
print(client.get(["torn/0", "torn/1"]))
"""
    for client in [start(CLIENT + busy, endpoint, first) for first in (1, 2)]:
        assert client.stdout.readline() == "[False, False]\n"

    frozen.send_signal(signal.SIGCONT)
    assert frozen.communicate("\n", timeout=120)[0] == "revoked\nTrue\n"
