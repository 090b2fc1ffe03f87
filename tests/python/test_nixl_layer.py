"""What railio's NIXL interface does beyond test_nixl.py: failures, compact transfers, set-up."""

import gc
import os
import pickle
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import railio
from railio.compat.nixl import (
    _config,
    _dispatch,
    _layout,
    _memory,
    _notifications,
    nixl_agent,
    nixl_agent_config,
)
from railio.compat.nixl import nixlBind as errors
from railio.compat.nixl._memory import AddressMap
from support import eventually
from test_nixl import LAYERS, connect, finish, in_each_layer, listed, side

SIZE = 64 << 20
TARGET = f"""
import sys, numpy as np
from railio.compat.nixl import nixl_agent
agent, memory = nixl_agent("target"), np.zeros({SIZE}, np.uint8)
agent.register_memory([(memory.ctypes.data, memory.size, 0, "")], "DRAM")
print(memory.ctypes.data, agent.get_agent_metadata().hex(), flush=True)
for _ in sys.stdin:
    written, memory[:] = np.count_nonzero(memory), 0
    print(written, len(agent.get_new_notifs()), flush=True)
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("RAILIO_HOST", "127.0.0.1")


@pytest.fixture
def targets(backend, monkeypatch):
    """Starts agents in processes of their own, all under one name."""
    monkeypatch.setenv("RAILIO_BACKENDS", backend)
    monkeypatch.setenv("RAILIO_FENCE_TIMEOUT", "0.3")
    started = []

    def start():
        pipe = subprocess.PIPE
        process = subprocess.Popen([sys.executable, "-c", TARGET], stdin=pipe, stdout=pipe)
        started.append(process)
        at, metadata = process.stdout.readline().decode().split()

        def count_and_clear():
            """The bytes that have been written, and the agents that have notified."""
            os.write(process.stdin.fileno(), b"\n")
            return tuple(map(int, process.stdout.readline().split()))

        return SimpleNamespace(
            process=process, at=int(at), metadata=bytes.fromhex(metadata), look=count_and_clear
        )

    yield start
    for process in started:
        with process:
            process.kill()


def mover():
    agent, memory = nixl_agent("mover"), np.ones(SIZE, np.uint8)
    agent.register_memory([(memory.ctypes.data, SIZE, 0, "")], "DRAM")

    def handle(operation, target, size=SIZE):
        agent.add_remote_agent(target.metadata)
        starts = memory.ctypes.data, target.at
        sides = (agent.get_xfer_descs([(start, size, 0)], "DRAM") for start in starts)
        return agent.initialize_xfer(operation, *sides, "target", b"done")

    return agent, memory, handle


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def test_a_write_is_released_only_once_its_target_has_stopped_it(targets, monkeypatch):
    monkeypatch.setenv("RAILIO_PEER_TIMEOUT", "600")
    target, (agent, _, handle_for) = targets(), mover()
    finish(agent, handle_for("WRITE", target, 8))
    assert target.look() == (8, 1)
    handle = handle_for("WRITE", target)
    freeze(target.process)
    engine = agent._agent._running()[0]
    assert agent.transfer(handle) == "PROC"
    eventually(lambda: any(rail["chunks_in_flight"] for rail in engine.stats()["rails"]))
    with pytest.raises(errors.nixlRepostActiveError):
        agent.transfer(handle)
    for _ in range(2):
        with pytest.raises(errors.nixlBackendError, match="release the handle again"):
            agent.release_xfer_handle(handle)
    target.process.send_signal(signal.SIGCONT)

    def is_released():
        try:
            return agent.release_xfer_handle(handle) is None
        except errors.nixlBackendError:
            return False

    eventually(is_released)
    written, notified = target.look()
    assert written < SIZE and not notified
    finish(agent, handle_for("WRITE", target, 8))
    assert target.look() == (8, 1)


def test_a_read_that_is_released_writes_no_more(targets, monkeypatch):
    monkeypatch.setenv("RAILIO_PEER_TIMEOUT", "600")
    target, (agent, memory, handle_for) = targets(), mover()
    finish(agent, handle_for("READ", target, 8))
    assert target.look() == (0, 1)
    handle = handle_for("READ", target)
    freeze(target.process)
    agent.transfer(handle)
    agent.release_xfer_handle(handle)
    with pytest.raises(errors.nixlCancelledError):
        agent.check_xfer_state(handle)
    memory[:] = 7
    target.process.send_signal(signal.SIGCONT)
    finish(agent, handle_for("WRITE", target, 8))
    assert (memory == 7).all()


def test_a_peer_is_killed_and_restarts_under_its_name(targets):
    target, (agent, _, handle_for) = targets(), mover()
    finish(agent, handle_for("WRITE", target, 8))
    handle = handle_for("WRITE", target)
    freeze(target.process)
    agent.transfer(handle)
    target.process.kill()
    with pytest.raises(errors.nixlRemoteDisconnectError):
        eventually(lambda: agent.check_xfer_state(handle) != "PROC")
    eventually(lambda: not agent.check_remote_metadata("target"))
    agent.release_xfer_handle(handle)
    with pytest.raises(errors.nixlRemoteDisconnectError):
        agent.send_notif("target", b"anyone?")

    # SGLang adds the old metadata again, which must not make the agent look well for long.
    agent.add_remote_agent(target.metadata)
    eventually(lambda: not agent.check_remote_metadata("target"))
    successor = targets()
    finish(agent, handle_for("WRITE", successor, 16))
    assert agent.check_remote_metadata("target") and successor.look() == (16, 1)


def test_a_transfer_to_deregistered_memory_fails_and_notifies_nothing():
    near, far = side(fill=True), side()
    ours, theirs = connect(near, far)
    handle = near.agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0], b"written")
    far.agent.deregister_memory(far.registered)
    far.agent.register_memory(far.registered)
    with pytest.raises((errors.nixlNotFoundError, errors.nixlRemoteDisconnectError)):
        finish(near.agent, handle)
    near.agent.send_notif(far.name, b"after")
    assert eventually(far.agent.get_new_notifs) == {near.name: [b"after"]}
    assert not far.cache.any()


@pytest.mark.parametrize("form", ["runs", "array"])
def test_a_request_over_all_layers_is_one_paged_transfer(form, monkeypatch):
    near, far = side(fill=True), side()
    ours, theirs = connect(near, far, form)
    write, calls = railio.IOEngine.write_pages, []
    monkeypatch.setattr(
        railio.IOEngine, "write_pages", lambda *a, **how: calls.append(a) or write(*a, **how)
    )
    picks = in_each_layer([7, 2, 9]), in_each_layer([1, 30, 4])
    finish(near.agent, near.agent.make_prepped_xfer("WRITE", ours, picks[0], theirs, picks[1]))
    [(_, regions, pages, *_)] = calls
    assert len(regions) == LAYERS and len(pages.indices) == 3


def random_list(random, regions):
    """A prepared list, and each of its blocks as an address and a length."""
    runs = []
    for _ in range(random.integers(1, 6)):
        length, count = random.choice([0, 8, 8, 8, 8, 16]), random.choice([1, 2, 6, 6, 6])
        start = regions.rows[random.integers(len(regions.rows)), 0] + 8 * random.integers(20)
        runs.append((start, length, 0, length + 8 * random.integers(3), count))
    blocks = np.array([(at + i * step, size) for at, size, _, step, n in runs for i in range(n)])
    if random.integers(2):
        return _layout.PreparedList.of_runs(np.array(runs), regions, ""), blocks
    return _layout.PreparedList.of_blocks(_layout.Blocks.locate(blocks, regions, "")), blocks


def pieces_of(request, regions):
    starts = dict(regions.rows[:, [2, 0]].tolist())
    ours, theirs = (
        np.array([starts[number] for number in side])
        for side in (request.local_regions, request.remote_regions)
    )
    if not len(ours):
        return []
    if not request.is_paged:
        sizes, pairs = request.rest
        return list(
            zip(ours[pairs] + request.local, theirs[pairs] + request.remote, sizes, strict=True)
        )

    def addresses(bases, pages):
        first, stride = np.reshape(bases + pages.offset, (-1, 1)), np.reshape(pages.stride, (-1, 1))
        return (first + stride * np.asarray(pages.indices)).ravel()

    sizes = np.broadcast_to(request.rest[0], len(ours)).repeat(len(request.local.indices))
    return list(
        zip(addresses(ours, request.local), addresses(theirs, request.remote), sizes, strict=True)
    )


def test_several_cache_groups_are_one_list_of_pages():
    regions = AddressMap(np.array([(4096 * (1 + layer), 4096, layer) for layer in range(3)]))
    runs = np.array([(4096 * (1 + layer), 64, 0, 64, 64) for layer in range(3)])
    prepared = _layout.PreparedList.of_runs(runs, regions, "")
    groups = [5, 9, 2, 40], [7], [11, 3]
    ours = np.array([64 * layer + page for each in groups for layer in range(3) for page in each])
    request = _layout.request_for_indices(prepared, ours, prepared, ours + 1)
    assert request.is_paged and (len(request.local.indices), len(request.local_regions)) == (7, 3)
    named = [(4096 + 64 * index, 4160 + 64 * index, 64) for index in ours]
    assert sorted(pieces_of(request, regions)) == sorted(named)


def test_any_lists_and_indices_give_the_pieces_that_they_name():
    regions = AddressMap(
        np.array([(4096, 512, 0), (4608, 512, 1), (4096, 1024, 2), (9000, 512, 3)])
    )
    random, kinds = np.random.default_rng(19), []
    for _ in range(4000):
        (ours, near), (theirs, far) = random_list(random, regions), random_list(random, regions)
        rows, width = random.integers(1, 4), random.integers(1, 4)
        shifts = random.integers(6, size=(2, 1, width)) + 6 * random.integers(3, size=(2, rows, 1))
        left, right = shifts[0].ravel() % len(near), shifts[1].ravel() % len(far)
        if (near[left, 1] != far[right, 1]).any():
            with pytest.raises(errors.nixlInvalidParamError):
                _layout.request_for_indices(ours, left, theirs, right)
            continue
        request = _layout.request_for_indices(ours, left, theirs, right)
        named = zip(near[left, 0], far[right, 0], near[left, 1], strict=True)
        assert sorted(pieces_of(request, regions)) == sorted(piece for piece in named if piece[2])
        assert (request.descriptor_count, request.total_bytes) == (len(left), near[left, 1].sum())
        kinds.append((request.is_paged, len(request.local_regions) > 1))
    assert all(kinds.count((paged, several)) > 20 for paged in (0, 1) for several in (0, 1))


def test_a_range_inside_another_serves_old_metadata_until_the_outer_one_goes(monkeypatch):
    monkeypatch.setattr(_memory, "MOST_KEPT_OPEN", 3)
    near, far, memory = side(), side(), np.full(4096, 7, np.uint8)
    engine, at = far.agent._agent._running().engine, memory.ctypes.data
    before = engine.stats()["regions"]
    outer, *inner = (
        far.agent.register_memory([(at + offset, size, 0, "")], "DRAM")
        for offset, size in [(0, 4096), *((64 * i, 64) for i in range(1, 6))]
    )
    near.agent.add_remote_agent(far.agent.get_agent_metadata())
    for each in inner:
        far.agent.deregister_memory(each)
    assert engine.stats()["regions"] == before + 1 + 3
    ours = near.agent.get_xfer_descs([(near.at, 64, 0)], "DRAM")
    finish(near.agent, near.agent.initialize_xfer("READ", ours, inner[-1].trim(), far.name))
    assert (near.cache.ravel()[:64] == 7).all()
    far.agent.deregister_memory(outer)
    assert engine.stats()["regions"] == before


def test_a_connected_peer_that_freezes_holds_up_one_call_only(targets, monkeypatch):
    monkeypatch.setenv("RAILIO_CONNECT_TIMEOUT", "1.5")
    target, near = targets(), side()
    near.agent.make_connection(near.agent.add_remote_agent(target.metadata))
    sides = [near.agent.get_xfer_descs([(at, 64, 0)], "DRAM") for at in (near.at, target.at)]
    freeze(target.process)
    for text in ("did not list its regions", "has stopped answering"):
        with pytest.raises(errors.nixlRemoteDisconnectError, match=text):
            near.agent.initialize_xfer("READ", *sides, "target")
    target.process.send_signal(signal.SIGCONT)
    eventually(lambda: near.agent._agent._remote("target")._probe.done)
    finish(near.agent, near.agent.initialize_xfer("READ", *sides, "target"))


def test_objects_that_come_and_go_leave_nothing():
    """As Ray does for each object."""
    owner, reader = side(), side()

    def leftovers(count):
        for number in range(count):
            sent, got = np.full(64, number % 251, np.uint8), np.zeros(64, np.uint8)
            ours, theirs = (
                each.agent.register_memory([(memory.ctypes.data, 64, 0, "")], "DRAM")
                for each, memory in [(reader, got), (owner, sent)]
            )
            name = reader.agent.add_remote_agent(owner.agent.get_agent_metadata())
            handle = reader.agent.initialize_xfer("READ", ours.trim(), theirs.trim(), name)
            finish(reader.agent, handle)
            assert (got == sent).all()
            reader.agent.release_xfer_handle(handle)
            reader.agent.remove_remote_agent(name)
            reader.agent.deregister_memory(ours)
            owner.agent.deregister_memory(theirs)
        gc.collect()
        stats = [each.agent._agent._running()[0].stats() for each in (owner, reader)]
        counts = [each["regions"] for each in stats]
        return counts, len(os.listdir("/proc/self/fd")), len(gc.get_objects())

    before, after = leftovers(20), leftovers(300)
    assert after[:2] == before[:2] and after[2] < before[2] + 100


def test_an_agent_that_never_reads_its_notifications_keeps_serving(monkeypatch):
    monkeypatch.setenv("RAILIO_MAX_EVENTS", "50")
    monkeypatch.setattr(_notifications, "MOST_UNCLAIMED", 30)
    near, far = side(), side()
    ours, theirs = connect(near, far)
    handle = near.agent.make_prepped_xfer("READ", ours, [0], theirs, [0])
    for number in range(1, 201):
        finish(near.agent, handle, b"%d" % number)
        if number % 40 == 0:
            eventually(lambda: far.agent._agent._running().engine.stats()["unread_events"] == 0)
    assert far.agent.get_new_notifs() == {near.name: [b"%d" % n for n in range(171, 201)]}


def test_a_finalizer_may_deregister_in_the_middle_of_another_call(python):
    program = """
    import faulthandler, gc, logging, numpy as np
    from railio.compat.nixl import nixl_agent
    faulthandler.dump_traceback_later(60, exit=True)
    logging.disable()
    agent, memory = nixl_agent("ray"), np.zeros(3000, np.uint8)
    starts = range(memory.ctypes.data, memory.ctypes.data + 3000)
    lists = [agent.register_memory([(start, 1, 0, "")], "DRAM") for start in starts]

    class Request:
        def __del__(self):
            agent.deregister_memory(lists.pop())

    gc.collect()
    request = Request()
    request.cycle = request
    del request
    agent.get_agent_metadata()
    gc.collect()
    print(len(agent._agent._metadata().rows))
    """
    assert python(program) == "2999\n"


def test_only_the_first_call_waits_for_a_silent_peer(targets, monkeypatch):
    target = targets()
    monkeypatch.setenv("RAILIO_CONNECT_TIMEOUT", "0.3")
    agent = side().agent
    freeze(target.process)
    agent.add_remote_agent(target.metadata)
    connect, attempts = railio.IOEngine.connect, []
    monkeypatch.setattr(
        railio.IOEngine, "connect", lambda *a, **k: attempts.append(a) or connect(*a[:2], 600, **k)
    )
    for _ in range(3):
        with pytest.raises(errors.nixlRemoteDisconnectError):
            agent.send_notif("target", b"heartbeat")
        assert not agent.check_remote_metadata("target")
    assert len(attempts) == 1
    target.process.send_signal(signal.SIGCONT)
    eventually(lambda: agent.check_remote_metadata("target"))


def test_removing_an_agent_ends_a_transfer_that_waits_for_it(targets):
    target, (agent, _, handle_for) = targets(), mover()
    handle = handle_for("READ", target)
    freeze(target.process)
    agent.transfer(handle)
    agent.remove_remote_agent("target")
    with pytest.raises(errors.nixlCancelledError):
        eventually(lambda: agent.check_xfer_state(handle) != "PROC")


def test_nothing_is_unpickled_and_no_error_quotes_the_key():
    agent = side().agent
    with pytest.raises(errors.nixlMismatchError, match="both sides must run railio"):
        agent.deserialize_descs(pickle.dumps(listed(side(), "tuples")))
    metadata = side().agent.get_agent_metadata()
    for damaged in metadata[:-1], metadata[:90], b"", b"[" * 100_000:
        with pytest.raises(errors.nixlMismatchError, match="both sides must run railio") as caught:
            agent.add_remote_agent(damaged)
        assert caught.value.__context__ is None
    with pytest.raises(errors.nixlMismatchError, match="format 2"):
        agent.add_remote_agent(metadata.replace(b'"railio", 1', b'"railio", 2'))


def test_a_peer_must_prove_the_key(monkeypatch):
    monkeypatch.setenv("RAILIO_SECRET", "one cluster's secret")
    far = side()
    monkeypatch.setenv("RAILIO_SECRET", "another cluster's secret")
    near = side(fill=True)
    ours, theirs = connect(near, far)
    with pytest.raises(errors.nixlBackendError, match="denied"):
        near.agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0])
    assert not far.cache.any()


def test_the_host_comes_from_the_servers_variables_and_is_logged(monkeypatch, caplog):
    for variable in _config.HOST_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("VLLM_NIXL_SIDE_CHANNEL_HOST", "192.0.2.77")
    monkeypatch.setenv("VLLM_HOST_IP", "0.0.0.0")
    monkeypatch.setenv("SGLANG_HOST_IP", " 127.0.0.2 ")
    side()
    assert "listens at 127.0.0.2" in caplog.text and "from SGLANG_HOST_IP" in caplog.text
    monkeypatch.setenv("RAILIO_HOST", "127.0.0.3")
    assert _config.choose_host() == ("127.0.0.3", "RAILIO_HOST")


@pytest.mark.parametrize(
    ("routes", "host"),
    [
        (
            "ip route add default dev eth0 metric 9; ip route add default dev eth1 metric 2",
            "198.51.100.2",
        ),
        (
            "ip addr add 2001:db8::2/64 dev eth1 nodad; ip -6 route add default dev eth1",
            "2001:db8::2",
        ),
        ("ip addr flush dev eth0", "198.51.100.2"),
    ],
)
def test_without_a_variable_the_host_is_that_of_the_default_route(routes, host):
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-ec"]
    variables = {k: v for k, v in os.environ.items() if k not in _config.HOST_VARIABLES}
    variables["PATH"] += ":/usr/sbin:/sbin"
    links = "ip link add eth0 up type veth peer name eth1; ip link set eth1 up; ip link set lo up"
    if subprocess.run([*isolated, links], env=variables, capture_output=True).returncode:
        pytest.skip("it needs a network namespace with a veth pair")
    addresses = "ip addr add 192.0.2.1/24 dev eth0; ip addr add 198.51.100.2/24 dev eth1"
    program = "from railio.compat.nixl import nixl_agent; nixl_agent('a')"
    script = f'{links}; {addresses}; {routes}; "$0" -c "$1"'
    result = subprocess.run(
        [*isolated, script, sys.executable, program], env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0 and f"listens at {host}," in result.stderr


def test_storage_without_the_real_nixl_is_refused(monkeypatch):
    monkeypatch.setattr(_dispatch, "real_nixl", lambda: None)
    with pytest.raises(errors.nixlNotSupportedError, match="pip install nixl"):
        nixl_agent("disk", nixl_agent_config(backends=["POSIX"]))
    agent = side().agent
    with pytest.raises(errors.nixlNotSupportedError, match="an agent of its own"):
        agent.create_backend("GDS")
    with pytest.raises(errors.nixlNotSupportedError, match="no query_memory"):
        agent.query_memory([], "POSIX")


@pytest.mark.parametrize("package", ["nixl", "nixl_rocm"])
def test_it_is_nixl_only_for_those_who_opt_in(python, package):
    find = f"import importlib.util as u, railio.compat.nixl; print(u.find_spec('{package}'))"
    assert python(find) == "None\n"
    shim = subprocess.check_output([sys.executable, "-m", "railio.compat.nixl"], text=True).strip()
    program = f"""
    import {package} as top
    from {package}._api import nixl_agent, nixl_prepped_dlist_handle, nixl_xfer_handle, nixlBind
    from {package}._bindings import nixlBackendError, nixlCancelledError, nixlXferTelemetry
    print(top.nixl_agent is nixl_agent, nixlBind.nixlBackendError is nixlBackendError)
    """
    assert python(program, PYTHONPATH=":".join([shim, *sys.path])) == "True True\n"


def test_a_subclass_can_wrap_a_call():
    class Traced(nixl_agent):
        def get_new_notifs(self):
            return "traced", super().get_new_notifs()

    assert Traced("traced").get_new_notifs() == ("traced", {})
