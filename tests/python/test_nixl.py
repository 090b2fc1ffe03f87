"""What programs may expect of NIXL's interface.

It runs on railio.compat.nixl. With RAILIO_TESTS_NIXL=real, as under `tests/run full`, it runs on
the NIXL that is installed. test_nixl_layer.py has what only ours does.
"""

import concurrent.futures
import importlib
import os
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from support import eventually

IS_REAL = os.environ.get("RAILIO_TESTS_NIXL") == "real"
api = importlib.import_module("nixl._api" if IS_REAL else "railio.compat.nixl")
errors = api.nixlBind
LAYERS, BLOCKS, BLOCK = 4, 32, 256


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("RAILIO_HOST", "127.0.0.1")


def side(fill=False, name=None):
    """An agent with a cache, of which each layer is registered by itself."""
    name = name or str(uuid.uuid4())
    agent = api.nixl_agent(name, api.nixl_agent_config(capture_telemetry=True))
    cache = np.random.default_rng(1).integers(1, 256, (LAYERS, BLOCKS, BLOCK), np.uint8) * fill
    ranges = [(layer.ctypes.data, layer.nbytes, 0, "") for layer in cache]
    registered = agent.register_memory(agent.get_reg_descs(ranges, "DRAM"))
    return SimpleNamespace(
        name=name, agent=agent, cache=cache, at=cache.ctypes.data, registered=registered
    )


def listed(side, form="runs"):
    """All of a cache's blocks."""
    if form == "runs":
        runs = [(layer.ctypes.data, BLOCK, 0, BLOCK, BLOCKS) for layer in side.cache]
        return np.array(runs, np.uint64)
    rows = [(side.at + i * BLOCK, BLOCK, 0) for i in range(LAYERS * BLOCKS)]
    return np.array(rows, np.uint64) if form == "array" else rows


def connect(near, far, form="runs"):
    agent = near.agent
    agent.add_remote_agent(far.agent.get_agent_metadata())
    ours = agent.prep_xfer_dlist("NIXL_INIT_AGENT", listed(near, form), "DRAM")
    return ours, agent.prep_xfer_dlist(far.name, listed(far, form), "DRAM")


@pytest.fixture(params=["any"] if IS_REAL else ["shm", "tcp"])
def pair(request, monkeypatch):
    if not IS_REAL:
        monkeypatch.setenv("RAILIO_BACKENDS", request.param)
    near, far = side(fill=True), side()
    ours, theirs = connect(near, far)
    return SimpleNamespace(near=near, far=far, agent=near.agent, ours=ours, theirs=theirs)


def finish(agent, handle, *message):
    assert agent.transfer(handle, *message) in ("DONE", "PROC")
    eventually(lambda: agent.check_xfer_state(handle) == "DONE")


def in_each_layer(blocks):
    return (np.arange(LAYERS)[:, None] * BLOCKS + blocks).ravel().astype(np.int32)


@pytest.mark.parametrize("form", ["runs", "array", "tuples"])
@pytest.mark.parametrize("operation", ["WRITE", "READ"])
def test_prepared_lists_move_the_chosen_blocks_and_no_others(pair, form, operation):
    source, target = pair.near, pair.far
    used, free = [9, 0, 31], [4, 30, 5]
    near, far = (source, target) if operation == "WRITE" else (target, source)
    picks = (used, free) if operation == "WRITE" else (free, used)
    ours, theirs = connect(near, far, form)
    handle = near.agent.make_prepped_xfer(
        operation, ours, in_each_layer(picks[0]), theirs, in_each_layer(picks[1]), b"request-1"
    )
    finish(near.agent, handle)
    assert eventually(far.agent.get_new_notifs) == {near.name: [b"request-1"]}
    expected = np.zeros_like(target.cache)
    expected[:, free] = source.cache[:, used]
    assert (target.cache == expected).all()

    telemetry = near.agent.get_xfer_telemetry(handle)
    assert telemetry.totalBytes == 3 * LAYERS * BLOCK and 0 < telemetry.descCount <= 3 * LAYERS
    assert 0 <= telemetry.postDuration <= telemetry.xferDuration
    assert near.agent.query_xfer_backend(handle) == "UCX"
    near.agent.release_xfer_handle(handle)
    near.agent.release_dlist_handle(ours)
    near.agent.release_dlist_handle(theirs)


def test_plain_lists_move_pieces_of_any_size(pair):
    near, far, agent = pair.near, pair.far, pair.agent
    pieces = [(3, 9000, 1), (8192, 0, 700), (30000, 20001, 2000), (100, 1000, 33)]
    ours = agent.get_xfer_descs([(near.at + a, size, 0) for a, _, size in pieces], "DRAM")
    theirs = far.agent.get_xfer_descs([(far.at + b, size, 0) for _, b, size in pieces], "DRAM")
    theirs = agent.deserialize_descs(far.agent.get_serialized_descs(theirs))
    assert theirs.descCount() == 4 and tuple(theirs[1]) == (far.at, 700, 0)
    finish(agent, agent.initialize_xfer("WRITE", ours, theirs, far.name))
    expected = np.zeros(far.cache.size, np.uint8)
    for a, b, size in pieces:
        expected[b : b + size] = near.cache.ravel()[a : a + size]
    assert (far.cache.ravel() == expected).all()


def test_a_handle_is_posted_again_with_its_last_message(pair):
    handle = pair.agent.make_prepped_xfer("WRITE", pair.ours, [1], pair.theirs, [2], b"one")
    with pytest.raises(errors.nixlNotPostedError):
        pair.agent.check_xfer_state(handle)
    for turn, (given, heard) in enumerate([(b"", b"one"), (b"two", b"two"), (b"", b"two")]):
        pair.near.cache[0, 1] = turn + 1
        finish(pair.agent, handle, given)
        assert eventually(pair.far.agent.get_new_notifs) == {pair.near.name: [heard]}
        assert (pair.far.cache[0, 2] == turn + 1).all()


def test_notifications_accumulate_until_they_are_taken(pair):
    far, sender = pair.far.agent, pair.near.name
    assert far.get_new_notifs() == {}
    for message in b"a:1", b"\0\xff", b"b:2":
        pair.agent.send_notif(pair.far.name, notif_msg=message)
    eventually(lambda: len(far.update_notifs().get(sender, [])) == 3)
    assert far.notifs == {sender: [b"a:1", b"\0\xff", b"b:2"]}
    assert far.check_remote_xfer_done(sender, b"b:")
    assert not far.check_remote_xfer_done(sender, b"b:")
    assert far.notifs == {sender: [b"a:1", b"\0\xff"]}


def test_an_agent_transfers_to_itself(pair):
    agent, cache = pair.agent, pair.near.cache
    itself = agent.prep_xfer_dlist(pair.near.name, listed(pair.near), "DRAM")
    finish(agent, agent.make_prepped_xfer("WRITE", pair.ours, [0], itself, [BLOCKS + 3], b"own"))
    assert (cache[1, 3] == cache[0, 0]).all()
    assert eventually(agent.get_new_notifs) == {pair.near.name: [b"own"]}


def test_lists_of_descriptors():
    agent = side().agent
    registered = agent.get_reg_descs([(4096, 8, 1, "")], "cuda")
    assert registered and registered.descCount() == 1 and registered.getType() == errors.VRAM_SEG
    assert tuple(registered[0][:3]) == tuple(registered.trim()[0]) == (4096, 8, 1)
    assert agent.get_reg_descs(registered) is registered
    rows = np.array([[4096, 8, 0], [1 << 46, 16, 0]], np.uint64)
    assert tuple(agent.get_xfer_descs(rows, "cpu")[1]) == (1 << 46, 16, 0)
    assert agent.get_reg_descs(rows, "DRAM").descCount() == 2
    assert agent.get_reg_descs([(4096, 8, 0)], "DRAM") is None
    assert agent.get_xfer_descs([(4096, 8, 0)]) is None
    assert agent.get_xfer_descs([[4096, 8, 0]], "DRAM") is None
    assert agent.get_xfer_descs(registered) is None
    with pytest.raises(KeyError):
        agent.get_xfer_descs(rows, "TAPE")
    with pytest.raises(ValueError):
        agent.get_xfer_descs(rows.astype(np.int32), "DRAM")


def test_registrations_may_overlap_and_repeat_and_end_by_value(pair):
    agent, far = pair.agent, pair.far
    whole = [(far.at, far.cache.nbytes, 0, "")]
    for _ in range(2):
        far.agent.register_memory(whole, "DRAM")
    far.agent.deregister_memory(far.agent.get_reg_descs(whole, "DRAM"))
    # The piece lies across two layers, which only the new range holds together.
    across = agent.get_xfer_descs([(far.at + BLOCKS * BLOCK - 8, 16, 0)], "DRAM")
    assert not agent.check_remote_metadata(far.name, across)
    assert agent.add_remote_agent(far.agent.get_agent_metadata()) == far.name.encode()
    ours = agent.get_xfer_descs([(pair.near.at, 16, 0)], "DRAM")
    finish(agent, agent.initialize_xfer("WRITE", ours, across, far.name))
    assert (far.cache[1, 0, :8] == pair.near.cache[0, 0, 8:16]).all()
    # Lists from before the new metadata still serve.
    finish(agent, agent.make_prepped_xfer("WRITE", pair.ours, [5], pair.theirs, [5]))
    far.agent.deregister_memory(far.agent.get_reg_descs(whole, "DRAM"))
    with pytest.raises(errors.nixlNotFoundError):
        far.agent.deregister_memory(far.agent.get_reg_descs([(far.at + 1, 5, 0, "")], "DRAM"))


def test_backends():
    agent = api.nixl_agent(str(uuid.uuid4()), api.nixl_agent_config(backends=[]))
    assert "UCX" in agent.get_plugin_list()
    with pytest.raises(errors.nixlNotFoundError):
        agent.create_backend("CARRIER_PIGEON")
    agent.create_backend("UCX", {"num_threads": "0"})
    assert "DRAM_SEG" in agent.get_backend_mem_types("UCX")
    with pytest.raises(errors.nixlInvalidParamError):
        agent.create_backend("UCX")


@pytest.mark.parametrize(
    ("ours", "theirs"), [([0, 1], [0]), ([LAYERS * BLOCKS], [0]), ([0], [-1]), ([], [])]
)
def test_indices_that_do_not_fit_are_refused(pair, ours, theirs):
    with pytest.raises(errors.nixlInvalidParamError):
        pair.agent.make_prepped_xfer("WRITE", pair.ours, ours, pair.theirs, theirs)


def test_lists_that_do_not_fit_are_refused(pair):
    agent, near, far = pair.agent, pair.near, pair.far
    short = agent.prep_xfer_dlist(far.name, [(far.at, 8, 0)], "DRAM")
    for ours, theirs in (pair.ours, short), (pair.theirs, pair.ours), (pair.ours, pair.ours):
        with pytest.raises(errors.nixlInvalidParamError):
            agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0])
    with pytest.raises(KeyError):
        agent.make_prepped_xfer("SWAP", pair.ours, [0], pair.theirs, [0])
    with pytest.raises(errors.nixlNotFoundError):
        agent.prep_xfer_dlist(far.name, [(far.at + far.cache.nbytes - 4, 8, 0)], "DRAM")
    for stride, count in (16, 0), (4, 2), (BLOCK, BLOCKS + 1):
        with pytest.raises(errors.nixlNotFoundError):
            agent.prep_xfer_dlist("", np.array([[near.at, 8, 0, stride, count]], np.uint64), "DRAM")
    ours, theirs = (
        agent.get_xfer_descs([row], "DRAM") for row in [(near.at, 8, 0), (far.at, 9, 0)]
    )
    with pytest.raises(errors.nixlInvalidParamError):
        agent.initialize_xfer("READ", ours, theirs, far.name)
    assert not far.cache.any()


def test_an_agent_is_unknown_once_it_is_removed(pair):
    agent, name = pair.agent, pair.far.name
    handle = agent.make_prepped_xfer("WRITE", pair.ours, [0], pair.theirs, [0])
    assert agent.check_remote_metadata(name)
    agent.remove_remote_agent(name)
    assert not agent.check_remote_metadata(name)
    for call in [
        lambda: agent.transfer(handle),
        lambda: agent.send_notif(name, b"late"),
        lambda: agent.prep_xfer_dlist(name, listed(pair.far), "DRAM"),
        lambda: agent.make_prepped_xfer("WRITE", pair.ours, [0], pair.theirs, [0]),
    ]:
        with pytest.raises(errors.nixlNotFoundError):
            call()
    agent.release_xfer_handle(handle)
    ours, theirs = connect(pair.near, pair.far)
    finish(agent, agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0]))
    assert (pair.far.cache[0, 0] == pair.near.cache[0, 0]).all()


def test_metadata_that_cannot_be_added(pair):
    with pytest.raises(errors.nixlMismatchError):
        pair.agent.add_remote_agent(b"junk")
    with pytest.raises(errors.nixlInvalidParamError):
        pair.agent.add_remote_agent(pair.agent.get_agent_metadata())
    namesake = side(name=pair.far.name)
    with pytest.raises(errors.nixlNotAllowedError):
        pair.agent.add_remote_agent(namesake.agent.get_agent_metadata())
    pair.agent.remove_remote_agent(namesake.name)
    ours, theirs = connect(pair.near, namesake)
    finish(pair.agent, pair.agent.make_prepped_xfer("WRITE", ours, [0], theirs, [0]))
    assert namesake.cache.any() and not pair.far.cache.any()


def test_threads_share_an_agent():
    strict = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT
    near, far = side(fill=True), side()
    near.agent = agent = api.nixl_agent("threads", api.nixl_agent_config(sync_mode=strict))
    agent.register_memory(near.registered)
    ours, theirs = connect(near, far)

    def send(block):
        picks = in_each_layer([block])
        finish(agent, agent.make_prepped_xfer("WRITE", ours, picks, theirs, picks, b"%d" % block))

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(send, range(BLOCKS)))
    eventually(lambda: len(far.agent.update_notifs().get("threads", [])) == BLOCKS)
    assert sorted(map(int, far.agent.notifs["threads"])) == list(range(BLOCKS))
    assert (far.cache == near.cache).all()
