"""railio.compat.mori, called as SGLang's and vLLM's connectors call mori.io."""

import concurrent.futures
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import railio
from railio.compat import mori
from railio.compat.mori import BackendType, MemoryLocationType, PollCqMode, StatusCode, _inbound
from railio.compat.mori._options import options_for
from support import eventually, fails

LAYERS, PAGES, PAGE = 4, 64, 512


def rank(key, config=None, fill=False, host="127.0.0.1", port=0):
    engine = mori.IOEngine(key, mori.IOEngineConfig(host, port))
    engine.create_backend(BackendType.RDMA, config)
    cache = np.random.default_rng(0).integers(1, 256, (LAYERS, PAGES, PAGE), np.uint8) * fill
    descs = [
        engine.register_memory(layer.ctypes.data, layer.nbytes, -1, MemoryLocationType.CPU)
        for layer in cache
    ]
    sent = [mori.MemoryDesc.unpack(desc.pack()) for desc in descs]
    return SimpleNamespace(engine=engine, cache=cache, descs=descs, sent=sent)


@pytest.fixture
def ranks(backend, monkeypatch):
    monkeypatch.setenv("RAILIO_BACKENDS", backend)
    return rank("prefill", fill=True), rank("decode")


def test_sglang_pushes_from_many_threads():
    config = mori.RdmaBackendConfig(4, -1, 4, PollCqMode.POLLING, False)
    prefill, decode = rank("io-prefill-dp0-tp0", config, fill=True), rank("io-decode", config)
    desc = mori.EngineDesc.unpack(decode.engine.get_engine_desc().pack())
    assert desc == decode.engine.get_engine_desc() and desc.key == "io-decode" and desc.port > 0
    # The decoder never hears of the prefiller.
    prefill.engine.register_remote_engine(desc)

    def send(room):
        used, free = (
            [room * 8 * PAGE, (room * 8 + 5) * PAGE],
            [(room * 8 + 3) * PAGE, room * 8 * PAGE],
        )
        statuses = []
        for local, remote in zip(prefill.descs, decode.sent, strict=True):
            uid = prefill.engine.allocate_transfer_uid()
            statuses += prefill.engine.batch_write(
                [local], [used], [remote], [free], [[2 * PAGE, PAGE]], [uid]
            )
        while (code := prefill.engine.wait_all(statuses, timeout_ms=1)) == StatusCode.IN_PROGRESS:
            pass
        assert not any(status.InProgress() or status.Failed() for status in statuses)
        return code

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert set(threads.map(send, range(8))) == {StatusCode.SUCCESS}
    expected = np.zeros((LAYERS, 8, 8, PAGE), np.uint8)
    expected[:, :, [3, 4, 0]] = prefill.cache.reshape(expected.shape)[:, :, [0, 1, 5]]
    assert (decode.cache.reshape(expected.shape) == expected).all()
    assert decode.engine.pop_inbound_transfer_status("io-prefill-dp0-tp0", 0) is None

    # A switch of roles tears down, and builds anew on the same port.
    for each in decode.descs:
        decode.engine.deregister_memory(each)
    late = prefill.engine.write(prefill.descs[0], 0, decode.sent[0], PAGE, PAGE, 0)
    late.Wait()
    assert late.Failed() and not decode.cache[0, 1].any()
    decode.engine = None
    assert rank("io-prefill", config, port=desc.port).engine.get_engine_desc().port == desc.port


@pytest.mark.parametrize("mode", ["write", "read"])
def test_vllm_uses_a_session_for_each_layer(mode):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = mori.RdmaBackendConfig(1, -1, 1, PollCqMode.POLLING, enable_notification=False)
    prefill, decode = rank("producer", config, fill=True, port=port), rank("consumer", config)
    mover, other = (prefill, decode) if mode == "write" else (decode, prefill)
    mover.engine.register_remote_engine(other.engine.get_engine_desc())
    assert mover.sent == mover.descs and mover.sent[1].data == mover.cache[1].ctypes.data

    statuses = []
    for local, remote in zip(mover.sent, other.sent, strict=True):
        session = mover.engine.create_session(local, remote)
        move, uid = getattr(session, f"batch_{mode}"), mover.engine.allocate_transfer_uid()
        offsets = ([0, 9 * PAGE], [7 * PAGE, PAGE])[:: 1 if mode == "write" else -1]
        statuses.append(move(*offsets, [PAGE, PAGE], uid))
        statuses.append(getattr(session, mode)(20 * PAGE, 20 * PAGE, PAGE, uid))
        assert session.alive()
    assert mover.engine.wait_all(statuses, timeout_ms=30_000) == StatusCode.SUCCESS
    assert all(status.Succeeded() and status.Code() == StatusCode.SUCCESS for status in statuses)
    expected = np.zeros_like(decode.cache)
    expected[:, [7, 1, 20]] = prefill.cache[:, [0, 9, 20]]
    assert (decode.cache == expected).all()


def test_a_target_hears_of_transfers_by_id(ranks):
    prefill, decode = ranks
    uids = [prefill.engine.allocate_transfer_uid() for _ in range(2)]
    assert decode.engine.pop_inbound_transfer_status("prefill", uids[1]) is None
    prefill.engine.batch_write(
        prefill.descs[:2], [[0], [0]], decode.sent[:2], [[0], [0]], [[PAGE], [PAGE]], np.array(uids)
    )
    status = eventually(lambda: decode.engine.pop_inbound_transfer_status("prefill", uids[1]))
    assert status.Succeeded() and (decode.cache[1, 0] == prefill.cache[1, 0]).all()
    assert decode.engine.pop_inbound_transfer_status("prefill", uids[1]) is None
    assert decode.engine.pop_inbound_transfer_status("another", uids[0]) is None


@pytest.mark.parametrize("mode", ["write", "read"])
@pytest.mark.parametrize("is_shared", [True, False])
def test_a_batch_over_all_layers_is_one_transfer(ranks, mode, is_shared):
    prefill, decode = ranks
    mover, other = ranks if mode == "write" else ranks[::-1]
    lists = [0, 5 * PAGE], [3 * PAGE, 0], [2 * PAGE, PAGE]
    used, free, sizes = ([x if is_shared else np.array(x) for _ in range(LAYERS)] for x in lists)
    ours, theirs = (used, free) if mode == "write" else (free, used)
    move = getattr(mover.engine, f"batch_{mode}")
    statuses = move(mover.descs, ours, other.sent, theirs, sizes, range(LAYERS))
    assert len(statuses) == LAYERS and mover.engine.wait_all(statuses) == StatusCode.SUCCESS
    assert mover.engine._running()[0].stats()["transfers_submitted"] == 1
    expected = np.zeros_like(decode.cache)
    expected[:, [3, 4, 0]] = prefill.cache[:, [0, 1, 5]]
    assert (decode.cache == expected).all()
    sender = mover.descs[0].engine_key
    assert all(other.engine.pop_inbound_transfer_status(sender, uid) for uid in range(LAYERS))


@pytest.mark.parametrize("wrong", [[PAGES * PAGE], [-1], [0, PAGE], []])
def test_a_wrong_entry_of_a_batch_fails_alone(ranks, wrong):
    prefill, decode = ranks
    statuses = prefill.engine.batch_write(
        prefill.descs[:2], [[0], [0]], decode.sent[:2], [wrong, [0]], [[PAGE], [PAGE]], [0, 1]
    )
    assert [each.WaitFor() for each in statuses] == [StatusCode.ERR_INVALID_ARGS, 0]
    assert not decode.cache[0].any() and (decode.cache[1, 0] == prefill.cache[1, 0]).all()


def test_a_batch_may_name_several_peers(ranks):
    (prefill, decode), another = ranks, rank("another")
    remote, zeros = [decode.sent[0], another.sent[1]], [[0], [0]]
    statuses = prefill.engine.batch_write(
        prefill.descs[:2], zeros, remote, zeros, [[8]] * 2, [0, 1]
    )
    assert prefill.engine.wait_all(statuses) == StatusCode.SUCCESS
    assert decode.cache[0].any() and another.cache[1].any() and not decode.cache[1].any()


def test_a_lost_peer_is_reported_once(ranks):
    prefill, decode = ranks
    assert prefill.engine.write(prefill.descs[0], 0, decode.sent[0], 0, 8, 0).WaitFor() == 0
    assert prefill.engine.pop_peer_failure() is None
    decode.engine._running()[0].close()
    event = eventually(prefill.engine.pop_peer_failure)
    assert (event.remote_engine_key, event.reason) == ("decode", mori.PeerFailureReason(1))
    assert event.detail and prefill.engine.pop_peer_failure() is None


def test_a_target_that_never_asks_forgets_the_oldest(monkeypatch):
    monkeypatch.setenv("RAILIO_MAX_EVENTS", "200")
    monkeypatch.setattr(_inbound, "MOST_REMEMBERED", 10)
    prefill, decode = rank("prefill"), rank("decode")
    session = prefill.engine.create_session(prefill.descs[0], decode.sent[0])
    target, _ = decode.engine._running()
    for uid in range(1000):
        assert session.write(0, 0, 8, uid).WaitFor() == StatusCode.SUCCESS
        # Its thread empties the queue, but need not keep pace.
        if uid % 100 == 0:
            eventually(lambda: target.stats()["unread_events"] == 0)
    assert decode.engine.pop_inbound_transfer_status("prefill", 989) is None
    assert decode.engine.pop_inbound_transfer_status("prefill", 990).Succeeded()


def test_failures_are_statuses(ranks):
    prefill, decode = ranks
    engine, local, remote = prefill.engine, prefill.descs[0], decode.sent[0]
    beyond = engine.read(local, 0, remote, remote.size, 1, 0)
    assert beyond.Code() == StatusCode.ERR_INVALID_ARGS and beyond.Message()
    assert engine.write(remote, 0, remote, 0, 1, 0).Code() == StatusCode.ERR_NOT_FOUND
    assert engine.batch_write([local], [[0]], [remote], [[0]], [[1]], [])[0].Failed()
    assert engine.create_session(local, mori.MemoryDesc()) is None

    session = engine.create_session(local, remote)
    engine.deregister_remote_engine(decode.engine.get_engine_desc())
    assert not session.alive()
    assert engine.write(local, 0, remote, 0, 1, 0).WaitFor() == StatusCode.SUCCESS
    engine.remove_backend(BackendType.RDMA)
    assert engine.write(local, 0, remote, 0, 1, 0).Code() == StatusCode.ERR_BAD_STATE


def test_pieces_may_overlap_as_in_mori(ranks):
    prefill, decode = ranks
    session = prefill.engine.create_session(prefill.descs[0], decode.sent[0])
    assert session.batch_write([0, 0], [0, 0], [PAGE, PAGE], 0).WaitFor() == StatusCode.SUCCESS
    assert (decode.cache[0, 0] == prefill.cache[0, 0]).all()


def test_a_silent_peer_is_dialled_once_for_a_whole_request(monkeypatch):
    monkeypatch.setenv("MORI_IO_CP_TIMEOUT_MS", "500")
    prefill = rank("prefill")
    attach, calls = railio.IOEngine.attach, []
    monkeypatch.setattr(railio.IOEngine, "attach", lambda *a: calls.append(a) or attach(*a))
    with railio.IOEngine("frozen", workers=0) as frozen:
        regions = [frozen.register(bytearray(8)) for _ in range(LAYERS)]
        remote = [mori.MemoryDesc("frozen", descriptor=each.descriptor.hex()) for each in regions]
        zeros = [[0]] * LAYERS
        statuses = prefill.engine.batch_write(
            prefill.descs, zeros, remote, zeros, [[8]] * LAYERS, range(LAYERS)
        )
    assert len(calls) == 1 and all(status.Failed() for status in statuses)


def test_wait_semantics():
    wait_all = mori.IOEngine("idle", mori.IOEngineConfig()).wait_all
    failed, busy, fresh = (mori.TransferStatus() for _ in range(3))
    failed.Update(StatusCode.ERR_GPU_OP, "first")
    failed.Update(StatusCode.SUCCESS, "second")
    busy.SetCode(StatusCode.IN_PROGRESS)
    assert (failed.Code(), failed.Message()) == (StatusCode.ERR_GPU_OP, "first")
    assert wait_all([]) == StatusCode.SUCCESS
    assert fresh.Init() and fresh.WaitFor() == wait_all([fresh]) == StatusCode.INIT
    assert busy.WaitFor(0) == wait_all([fresh, busy], 20) == StatusCode.IN_PROGRESS
    assert wait_all([busy, failed], 0) == wait_all([failed, busy], 20) == StatusCode.ERR_GPU_OP
    with concurrent.futures.ThreadPoolExecutor() as threads:
        waited = threads.submit(wait_all, [failed, busy])
        busy.Update(StatusCode.SUCCESS, "")
        assert waited.result() == StatusCode.ERR_GPU_OP


def test_variables_become_options(monkeypatch):
    config = mori.RdmaBackendConfig(64, 32, chunk_bytes=4096)
    config.max_send_wr = 100
    for name, value in {
        "MORI_IO_POST_BATCH_SIZE": "8",
        "MORI_IO_POLL_CQ_MODE": "1",
        "MORI_IO_QP_MAX_SGE": "2",
        "MORI_RDMA_DEVICES": "^mlx5_0,mlx5_1",
        "MORI_IO_CP_TIMEOUT_MS": "700",
        "MORI_IO_SL": "3",
        "MORI_RDMA_SL": "1",
        "MORI_RDMA_TC": "104",
        "MORI_IB_GID_INDEX": "1",
        "RAILIO_GID_INDEX": "3",
    }.items():
        monkeypatch.setenv(name, value)
    options = options_for(mori.IOEngineConfig(), config)
    assert options == {
        "qps_per_nic": 16,
        "post_batch": 8,
        "poll_mode": "event",
        "max_sge": 2,
        "send_queue_depth": 100,
        "exclude_nics": "mlx5_0,mlx5_1",
        "connect_timeout": "700ms",
        "service_level": "3",
        "traffic_class": "104",
        "port": 0,
    }
    railio.IOEngine("accepts them", **options).close()


def test_a_disabled_traffic_class_is_not_taken_from_elsewhere(monkeypatch):
    monkeypatch.setenv("MORI_IO_TC", "104")
    monkeypatch.setenv("MORI_IO_TC_DISABLE", "1")
    assert options_for(mori.IOEngineConfig(), mori.RdmaBackendConfig())["traffic_class"] == 0


def test_the_choice_of_nics_maps_and_other_variables_are_logged_once(monkeypatch, caplog):
    monkeypatch.setenv("MORI_IO_RAIL_AFFINITY", "1")
    monkeypatch.setenv("MORI_IO_RDMA_NIC_IDX", " 2")
    monkeypatch.setenv("MORI_IO_SQ_BACKOFF_TIMEOUT_US", "5")
    for _ in range(2):
        options = options_for(mori.IOEngineConfig(), mori.RdmaBackendConfig())
    assert (options["rail_affinity"], options["host_nics"]) == ("1", "2")
    assert [record.args for record in caplog.records] == [("MORI_IO_SQ_BACKOFF_TIMEOUT_US",)]
    railio.IOEngine("accepts them", **options).close()


def test_with_no_nic_it_falls_back_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("MORI_RDMA_DEVICES", "absent_0")
    prefill, decode = rank("prefill", fill=True), rank("decode")
    assert "absent_0" in caplog.text and "falls back" in caplog.text
    assert prefill.engine.write(prefill.descs[0], 0, decode.sent[0], 0, 8, 0).WaitFor() == 0


@pytest.mark.parametrize("packed", [b"", b"\x86\xa3key", b"[]", b'{"railio": 1}', b"[" * 100_000])
def test_foreign_descriptors_are_refused(packed):
    for kind in (mori.EngineDesc, mori.MemoryDesc):
        with fails("invalid_argument", "both sides must run railio"):
            kind.unpack(packed)


def test_it_is_mori_only_for_those_who_opt_in(python):
    find = "import importlib.util, railio.compat.mori; print(importlib.util.find_spec('mori'))"
    assert python(find) == "None\n"
    shim = subprocess.check_output([sys.executable, "-m", "railio.compat.mori"], text=True).strip()
    program = """
    from mori.cpp import TransferStatus
    from mori.io import BackendType, IOEngine, IOEngineConfig, XgmiBackendConfig
    engine = IOEngine("unmodified", IOEngineConfig(host="127.0.0.1", port=0))
    engine.create_backend(BackendType.XGMI, XgmiBackendConfig())
    print(TransferStatus().Init(), engine.get_engine_desc().port > 0)
    """
    assert python(program, PYTHONPATH=":".join([shim, *sys.path])) == "True True\n"


@pytest.mark.parametrize("first", ["import mori.ops", "import mori.io", "import mori.cpp"])
def test_an_installed_mori_keeps_all_but_its_io_part(python, tmp_path, first):
    for name, text in {
        "": "from importlib import import_module as i\ndef __getattr__(n): return i('mori.' + n)",
        "cpp": "TransferStatus = Kernel = 'native'",
        "io": "raise ImportError",
        "ops": "from mori.cpp import Kernel",
    }.items():
        (tmp_path / "mori" / name).mkdir(exist_ok=True)
        (tmp_path / "mori" / name / "__init__.py").write_text(text)
    shim = subprocess.check_output([sys.executable, "-m", "railio.compat.mori"], text=True).strip()
    program = f"""
    {first}
    import mori, railio.compat.mori as ours
    from mori.cpp import TransferStatus
    print(mori.ops.Kernel, TransferStatus is ours.TransferStatus, mori.io.IOEngine is ours.IOEngine)
    print(*mori.__path__)
    """
    output = python(program, PYTHONPATH=":".join([shim, *sys.path, str(tmp_path)]))
    assert output == f"native True True\n{tmp_path}/mori\n"
