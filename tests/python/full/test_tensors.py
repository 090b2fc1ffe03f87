import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from railio import Pages, weights
from railio.compat import mori
from support import eventually, fails

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=no_gpu)]


def settle(device):
    if device == "cuda":
        torch.cuda.synchronize()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz]
)
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_pages_of_a_permuted_cache(link, device, dtype, index_type):
    # In memory, pages are outermost and padded. The view has K and V outermost.
    source = torch.randn(8, 3, 16, 4, device=device).to(dtype)
    target = torch.zeros(8, 3, 16, 4, device=device).to(dtype)
    settle(device)
    views = [cache[:, 1:].permute(1, 0, 2, 3) for cache in (source, target)]
    owned = link.owner.register(views[1], gaps=True)
    assert (owned.size, owned.on_gpu) == (target.nbytes - target[0, 0].nbytes, device == "cuda")

    session = link.writer.session(
        link.writer.register(views[0], gaps=True), link.writer.attach(owned.descriptor)
    )
    used, free = (torch.tensor(each, dtype=index_type, device=device) for each in ([1, 7], [7, 2]))
    stride = source[0].nbytes
    session.write_pages(Pages(used, stride), Pages(free, stride), 2 * source[0, 0].nbytes).wait()
    expected = torch.zeros(8, 3, 16, 4, device=device)
    expected[[7, 2], 1:] = source.float()[[1, 7], 1:]
    assert torch.equal(target.float(), expected)


@no_gpu
@pytest.mark.parametrize("kind", ["stream", "event"])
def test_a_transfer_follows_gpu_work(link, kind):
    source, stream = torch.zeros(4096, dtype=torch.uint8, device="cuda"), torch.cuda.Stream()
    session = link.writer.session(link.writer.register(source), link.remote)
    settle("cuda")
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        source.fill_(7)
    session.write(0, 0, 4096, after=stream if kind == "stream" else stream.record_event()).wait()
    assert (link.target[:4096] == 7).all()


def test_a_parameter_keeps_the_storage_that_was_registered(engine):
    weight = torch.nn.Parameter(torch.ones(1024))
    storage = weakref.ref(weight.untyped_storage())
    region = engine.register(weight)
    weight.data = torch.zeros(1024)
    assert storage().data_ptr() == region.address
    region.close()
    assert storage() is None


def session_to(link, buffer):
    region = link.owner.register(buffer)
    return region, link.writer.session(link.local, link.writer.attach(region.descriptor))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    "resize", [lambda t: t.resize_(1 << 20), lambda t: t.untyped_storage().resize_(0)]
)
def test_a_registered_tensor_cannot_be_resized(link, resize, shared):
    tensor = torch.zeros(4096, dtype=torch.uint8)
    _, session = session_to(link, tensor.share_memory_() if shared else tensor)
    with pytest.raises(RuntimeError, match="resiz"):
        resize(tensor.view(-1))
    session.write(0, 0, 4096).wait()
    assert tensor.tolist() == link.source[:4096].tolist()


def test_host_tensors_are_guarded_whatever_the_default_device(engine):
    shared = torch.zeros(64).share_memory_()
    # So many allocations share regions.
    many = {str(i): torch.zeros(4) for i in range(5000)}
    with torch.device("meta"), engine.register(shared), weights.publish(engine, many):
        assert not shared.untyped_storage().resizable()
        assert not many["7"].untyped_storage().resizable()


def test_a_tensor_is_as_before_once_its_last_region_has_closed(engine):
    tensor = torch.arange(64)
    regions = [engine.register(tensor[:8]), engine.register(tensor[8:])]
    regions.pop().close()
    assert not tensor.untyped_storage().resizable()
    regions.pop().close()
    assert tensor.resize_(1 << 20)[:64].tolist() == list(range(64))


@pytest.mark.parametrize("view", [lambda t: t, torch.Tensor.numpy, lambda t: t.numpy().data])
@pytest.mark.parametrize("move", [torch.Tensor.share_memory_, ForkingPickler.dumps])
def test_a_move_to_shared_memory_closes_the_region(link, view, move, caplog):
    tensor = torch.zeros(1 << 16, dtype=torch.uint8)
    _, session = session_to(link, view(tensor))
    move(tensor)
    with fails("closed"):
        session.write(0, 0, 1 << 16).wait()
    assert tensor.is_shared() and "share_memory_() before register" in caplog.text


def test_no_write_that_succeeded_is_lost_in_a_move(link):
    tensor = torch.zeros(64 << 20, dtype=torch.uint8)
    _, session = session_to(link, tensor)
    written = []

    def write():
        with fails("closed"):
            for offset in range(len(tensor)):
                session.write(0, offset, 1).wait()
                written.append(offset)

    with ThreadPoolExecutor() as thread:
        writing = thread.submit(write)
        eventually(lambda: written)
        tensor.share_memory_()
    writing.result()
    assert tensor[written].all()


def test_a_shared_tensor_can_be_sent_and_is_closed_only_by_another_kind_of_sharing(link):
    tensor = torch.zeros(4096, dtype=torch.uint8).share_memory_()
    _, session = session_to(link, tensor)
    ForkingPickler.dumps(tensor)
    session.write(0, 0, 4096).wait()
    tensor.untyped_storage()._share_filename_cpu_()
    assert tensor.all()
    with fails("closed"):
        session.write(0, 0, 4096).wait()


def test_an_array_that_was_made_meanwhile_keeps_its_memory(engine):
    tensor = torch.ones(4096)
    with engine.register(tensor):
        array = tensor.numpy()
    with pytest.raises(RuntimeError, match="resiz"):
        tensor.resize_(1 << 20)
    assert array.all()


@pytest.mark.parametrize("has_array", [False, True], ids=["registered again", "with an array"])
def test_a_tensor_stays_guarded_while_another_thread_ends_a_guard(engine, monkeypatch, has_array):
    ending, use_count = threading.Event(), torch._C._storage_Use_Count

    def slowly(storage):
        ending.set()
        time.sleep(0.02)
        return use_count(storage)

    monkeypatch.setattr(torch._C, "_storage_Use_Count", slowly)
    tensor = torch.ones(4096)
    region = engine.register(tensor)
    array = tensor.numpy() if has_array else None
    _closing = region.close(wait=False)
    assert ending.wait(60)
    _user = array if has_array else engine.register(tensor)
    for _ in range(100):
        assert not tensor.untyped_storage().resizable()
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (torch.empty(4, device="meta"), "meta"),
        (torch.eye(4).to_sparse(), "sparse"),
        (torch.ones(4, dtype=torch.complex64).conj(), "conjugated"),
        (torch.empty(0), "empty"),
    ],
)
def test_other_tensors_name_the_cause(engine, tensor, cause):
    with fails("invalid_argument", cause):
        engine.register(tensor)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_tensor_over_a_message_outlives_it(link, ends):
    ends[0].send(b"kept")
    with ends[1].recv(20) as message:
        tensor = torch.frombuffer(message.data, dtype=torch.uint8)
    link.owner.close()
    assert link.owner.stats()["channels"] == 0 and bytes(tensor.tolist()) == b"kept"


def test_mori_registers_tensors():
    engine = mori.IOEngine("vllm", mori.IOEngineConfig("127.0.0.1", 0))
    engine.create_backend(mori.BackendType.XGMI)
    tensors = torch.randn(64).bfloat16(), torch.zeros(64).bfloat16()
    local, remote = map(engine.register_torch_tensor, tensors)
    assert (local.data, local.size, local.device_id) == (tensors[0].data_ptr(), 128, -1)
    assert engine.create_session(local, remote).write(0, 0, 128, 0).WaitFor() == 0
    assert torch.equal(*tensors)
