"""Runs the railio command, which RAILIO_TESTS_COMMAND names."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import threading

COMMAND = os.environ["RAILIO_TESTS_COMMAND"]
BENCH = [COMMAND, "bench"]


def railio(*arguments, **environment):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        env={**os.environ, **environment},
    )


def topo_of(content, *arguments):
    with tempfile.NamedTemporaryFile(suffix=".xml") as file:
        file.write(content)
        file.flush()
        return railio("topo", "--input", file.name, *arguments), file.name


def bench(*arguments):
    return railio("bench", *arguments)


@contextlib.contextmanager
def listening(*arguments):
    command = [*BENCH, "--listen", "--until-input-ends", "--backend", "tcp", *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as target:
        yield target, target.stdout.readline().strip()


@contextlib.contextmanager
def flipping_proxy(endpoint):
    """Passes connections on, with one bit flipped deep in the payload of a busy stream."""
    port = int(re.search(r":(\d+)/", endpoint).group(1))

    def relay(source, sink):
        passed = 0
        with contextlib.suppress(OSError), source:
            while data := bytearray(source.recv(65536)):
                if passed <= 100_000 < passed + len(data):
                    data[100_000 - passed] ^= 0x10
                passed += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield endpoint.replace(f":{port}/", f":{listener.getsockname()[1]}/")
