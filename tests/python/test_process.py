"""How the package behaves as part of someone else's program."""

import datetime
import gc
import inspect
import logging
import os
import subprocess
import sys
import textwrap
import weakref
from pathlib import Path

import pytest
import railio
from support import eventually, fails

ROOT = Path(__file__).parents[2]
PAIR = """
    import os, signal, sys, threading, time, railio
    a, b = railio.IOEngine("a"), railio.IOEngine("b")
    target = b.register(bytearray(1 << 24))
    session = a.session(a.register(bytearray(1 << 24)), a.attach(target.descriptor))
    listener = b.listen("stream")
    sender, receiver = session.peer.channel("stream", 4096), listener.accept()
    lease = b.lease(ttl=1000)
"""
WAITS = [
    "lease.wait()",
    "railio.wait_all([lease])",
    "b.poll(None)",
    "listener.accept()",
    "receiver.recv()",
    "receiver.read()",
    "sender.write(bytes(1 << 20))",
    "[sender.send(bytes(1000)) for _ in range(1000)]",
]


def test_importing_brings_no_framework(python):
    loaded = python("import sys, railio, railio.compat.mori; print(*sys.modules)").split()
    assert not {"numpy", "torch", "asyncio", "mori", "typing_extensions"} & set(loaded)


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_frees_the_gil_and_ends_at_ctrl_c(python, wait):
    # The timer's thread needs the GIL to send the signal.
    program = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        {wait}
    except KeyboardInterrupt:
        print("interrupted", lease.done)
    """
    assert python(PAIR + program) == "interrupted False\n"


@pytest.mark.parametrize("handle", ["lease", "target"])
def test_ctrl_c_leaves_a_with_block_only_once_its_memory_is_free(python, handle):
    # As if the fence outlasted two signals.
    program = f"""
    import railio
    engine = railio.IOEngine("owner", workers=0)
    lease, target = engine.lease(), engine.register(bytearray(8))
    waits, wait = [], railio.Completion.wait

    def interrupted(self, timeout=None):
        waits.append(self)
        if len(waits) < 3:
            raise KeyboardInterrupt
        return wait(self)

    railio.Completion.wait = interrupted
    railio.Completion.done = property(lambda self: len(waits) >= 3)
    try:
        with {handle}:
            pass
    except KeyboardInterrupt:
        print(len(waits), waits[-1]._work.done())
    """
    assert python(program) == "3 True\n"


def test_exit_with_work_in_flight_is_clean(python):
    program = f"""
    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)  # Daemon threads wake while the interpreter is being torn down.

    def wait(code):
        while True:
            try:
                eval(code)
            except railio.Error:
                time.sleep(0.001)

    for code in {WAITS}:
        threading.Thread(target=wait, args=(code,), daemon=True).start()
    transfers = [session.write(0, 0, 1 << 24, lease=lease.token) for _ in range(200)]
    sys.modules["slow"] = Slow()
    print(transfers[-1].done)
    """
    assert python(PAIR + program, RAILIO_LOG_LEVEL="off") == "False\n"


@pytest.mark.parametrize("attempt", range(5))
def test_exit_while_daemon_threads_raise_is_clean(python, attempt):
    program = """
    def keep_trying():
        while True:
            try:
                session.write(0, 0, 64).wait()
            except railio.Error:
                pass

    for _ in range(3):
        threading.Thread(target=keep_trying, daemon=True).start()
    time.sleep(0.05)
    print("leaving")
    """
    assert python(PAIR + program, RAILIO_LOG_LEVEL="off") == "leaving\n"


def test_a_forked_child_leaves_its_parent_alone(python):
    program = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    if os.fork() == 0:
        with railio.IOEngine("child") as own:
            own.register(bytearray(8)).close()
        try:
            session.write(0, 0, 8)
        except railio.Error as error:
            print(error.code, a.closed)
        sys.exit()
    print(os.wait()[1], session.write(0, 0, 8).wait())
    """
    assert python(PAIR + program) == "closed True\n0 None\n"


def test_handles_keep_their_engine_and_nothing_else_does():
    gc.disable()
    try:
        region = railio.IOEngine("brief").register(bytearray(8))
        engine = weakref.ref(region._engine)
        session = engine().session(region, region)
        session.write(0, 4, 4).wait()
        del region, session
        assert engine() is None
    finally:
        gc.enable()


def test_logs_follow_the_logger(caplog):
    with caplog.at_level(logging.INFO, "railio"), railio.IOEngine("logged") as owner:
        assert any("logged: listening at" in line for line in caplog.messages)
        caplog.clear()
        with railio.IOEngine("stranger", secret="this is not the key") as stranger, fails("denied"):
            stranger.connect(f"{owner.host}:{owner.port}")
        # This one comes from the engine's own thread, with no call to deliver it.
        eventually(lambda: any(line.startswith("logged: ") for line in caplog.messages))


def test_options_are_taken_as_people_give_them(monkeypatch):
    options = {"spin": 5e-05, "chunk_bytes": "64KiB", "numa": False, "gather_rate": 5e9}
    railio.IOEngine("typed", peer_timeout=datetime.timedelta(minutes=1), **options).close()
    with fails("invalid_argument", "no option 'wrokers'"):
        railio.IOEngine("misspelt", wrokers=2)
    monkeypatch.setenv("RAILIO_WORKERS", "many")
    with fails("invalid_argument", "RAILIO_WORKERS"):
        railio.IOEngine("from the environment")
    railio.IOEngine("given", workers=2).close()


def test_all_that_is_public_has_a_docstring():
    for name in set(railio.__all__) - {"Event"}:
        public = getattr(railio, name)
        assert public.__doc__, name
        for member, value in vars(public).items():
            if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                assert value.__doc__, f"{name}.{member}"


def test_the_command_runs(python):
    command = [sys.executable, "-m", "railio", "--version"]
    assert railio.__version__ in subprocess.check_output(command, text=True)


def test_the_caches_example_runs(backend, monkeypatch):
    monkeypatch.setenv("RAILIO_BACKENDS", backend)
    command = [sys.executable, ROOT / "python" / "examples" / "cache_server.py"]
    assert "128 blocks came back" in subprocess.check_output(command, text=True, timeout=120)


def test_the_variable_shows_the_backend_in_a_program_that_sets_up_no_logging():
    command, variables = [sys.executable, "-c", textwrap.dedent(PAIR)], {"RAILIO_LOG_LEVEL": "info"}
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0 and ": using " in result.stderr
