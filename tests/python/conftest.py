import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
import railio


@pytest.fixture(params=["shm", "tcp"])
def backend(request):
    return request.param


@pytest.fixture
def engine():
    with railio.IOEngine("alone") as engine:
        yield engine


def link_between(backend, **owner_options):
    """A writer with random bytes, in session with an owner that has zeros."""
    with (
        railio.IOEngine("owner", backends=[backend], **owner_options) as owner,
        railio.IOEngine("writer", backends=[backend], fence_timeout=0.3) as writer,
    ):
        source = np.random.default_rng(0).integers(1, 256, 1 << 16, np.uint8)
        target = np.zeros_like(source)
        link = SimpleNamespace(owner=owner, writer=writer, source=source, target=target)
        link.local, link.region = writer.register(source), owner.register(target, "target")
        link.peer = stepping(owner, writer.connect(owner.endpoint, wait=False))
        link.remote = stepping(owner, link.peer.region("target", wait=False))
        link.session = stepping(owner, writer.session(link.local, link.remote, wait=False))
        yield link


def stepping(engine, pending):
    while not pending.done:
        engine.step()
    return pending.wait()


@pytest.fixture
def link(backend):
    yield from link_between(backend)


@pytest.fixture
def frozen():
    """A link whose owner moves only when it is stepped."""
    yield from link_between("tcp", workers=0, fence_timeout=0.3)


@pytest.fixture
def ends(link):
    """A channel with small rings: the writer's end, and the owner's."""
    with link.owner.listen("stream") as listener:
        return link.peer.channel("stream", ring_bytes=4096), listener.accept(10)


@pytest.fixture
def python():
    """Runs a program in a new interpreter, which must end well and in silence. Gives its output."""

    def run(program, **variables):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@pytest.fixture
def start():
    """Starts a program in a new interpreter, and ends it with the test."""
    started = []

    def run(program, *arguments):
        command, pipe = [sys.executable, "-Buc", program, *map(str, arguments)], subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()
