"""railio.weights on NumPy arrays: layouts, checks, versions and files."""

import itertools
import json
import random
import struct

import ml_dtypes
import numpy as np
import pytest
import railio
from railio import weights
from railio.weights import Shard
from support import eventually, fails

DTYPES = [np.uint8, np.bool_, np.int16, np.float32, np.complex128]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.fixture
def engines(backend):
    with (
        railio.IOEngine("trainer", backends=backend) as trainer,
        railio.IOEngine("replica", backends=backend) as replica,
    ):
        yield trainer, replica


def noise(draw, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(draw.randbytes(size)), dtype).reshape(shape)


def strided(draw, shape, dtype):
    """A permuted, stepped and maybe reversed view, and a function that gives it of a copy."""
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice([1, 1, 1, 2, -1]) for _ in shape]
    pads = [draw.choice([0, 0, 3]) for _ in shape]
    base = noise(draw, [shape[axis] * abs(steps[axis]) + pads[axis] for axis in order], dtype)

    def view_of(array):
        stepped = array.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]
        return stepped[(*map(slice, shape), ...)]

    return base, view_of


def tiles(draw, shape):
    cuts = [sorted([0, n, *(draw.randint(0, n) for _ in range(draw.randrange(2)))]) for n in shape]
    return list(itertools.product(*(map(slice, each, each[1:]) for each in cuts)))


def shard_of(array, shape, tile):
    return Shard(array, shape, [each.start for each in tile])


def raw(array):
    """Copies of floats may change the bits of a NaN."""
    return array.view(f"V{array.itemsize}")


@pytest.mark.parametrize("seed", range(12))
def test_any_sharding_and_strides_give_what_numpy_does(engines, seed):
    draw = random.Random(seed)
    ranks, wanted, expected = [{} for _ in range(8)], {}, []
    for name in map("layer.{}".format, range(12)):
        dims, dtype = draw.choice([0, 1, 2, 2, 3, 6]), draw.choice(DTYPES)
        longest = draw.choice([5, 400]) if dims < 3 else 4
        shape = tuple(draw.randint(draw.random() > 0.03, longest) for _ in range(dims))
        whole = noise(draw, shape, dtype)
        parts = tiles(draw, shape[:3])
        for rank, tile in zip(ranks, parts + parts[:1], strict=False):
            tile = (*tile, *(slice(0, n) for n in shape[3:]))
            base, view_of = strided(draw, whole[(*tile, ...)].shape, dtype)
            view_of(raw(base))[...] = raw(whole)[tile]
            rank[name] = shard_of(view_of(base), shape, tile)
        tile = draw.choice(tiles(draw, shape))
        base, view_of = strided(draw, whole[(*tile, ...)].shape, dtype)
        wanted[name], model = shard_of(view_of(base), shape, tile), raw(base).copy()
        view_of(model)[...] = raw(whole)[tile]
        expected.append((base, model))
    published = [weights.publish(engines[0], rank, version=seed) for rank in ranks]
    calls = []
    result = weights.load(
        engines[1], [each.ticket for each in published], wanted, progress=lambda *x: calls.append(x)
    )
    assert result.version == seed
    assert all(base.tobytes() == model.tobytes() for base, model in expected)
    total = sum(shard.tensor.nbytes for shard in wanted.values())
    assert calls == sorted(set(calls)) and calls[-1] == (total, total)


def test_slices_of_a_fused_tensor_tied_weights_and_broadcasts(engines):
    q, k, embedding = (np.random.default_rng(n).random((64, 48), np.float32) for n in range(3))
    ones = np.broadcast_to(np.arange(48, dtype=np.float32), (64, 48))
    source = weights.publish(engines[0], {"q": q, "k": k, "embedding": embedding, "ones": ones})
    fused, tied = np.full((64, 4 * 48), -1, np.float32), np.zeros_like(embedding)
    tensors = {"k": fused[:, 48:96], "q": fused[:, :48], "ones": fused[:, 144:]}
    weights.load(engines[1], source.ticket, tensors | {"a_head": tied, "embedding": tied[:]})
    assert (fused == np.hstack([q, k, np.full_like(q, -1), ones])).all()
    assert (tied == embedding).all()


def f32(*shape):
    return np.zeros(shape, np.float32)


SQUARE = f32(6, 6)


@pytest.mark.parametrize(
    ("tensors", "code", "text"),
    [
        ({"w": np.zeros((4, 6), np.int32)}, "invalid_argument", r"'w' is int32 \[4, 6\] here"),
        ({"w": np.zeros((4, 6), ">f4")}, "invalid_argument", "'w' is >f4"),
        ({"w": f32(6, 4)}, "invalid_argument", r"float32 \[4, 6\] in engine 'trainer'"),
        ({"x": f32(1)}, "not_found", "no source has tensor 'x'"),
        ({"half": f32(8)}, "not_found", r"no source has \[4:8\] of tensor 'half'"),
        ({"w": Shard(f32(2, 6), (4, 6), (3, 0))}, "invalid_argument", "'w'.* does not fit"),
        ({"w": Shard(f32(2, 6), (4, 6), "ab")}, "invalid_argument", "'w'.* integers"),
        ({"w": [1.0]}, "invalid_argument", "'w': it is a list"),
        ({3: f32(1)}, "invalid_argument", "not a str"),
        ({"w": np.zeros(2, object)}, "invalid_argument", "Python objects"),
        ({"w": np.frombuffer(bytes(96), np.float32)}, "invalid_argument", "'w' is read-only"),
        ({"w": np.ndarray((4, 6), "f4", f32(6), 0, (0, 4))}, "invalid_argument", "share memory"),
        ({"v": SQUARE[0], "u": SQUARE[0]}, "invalid_argument", "tied here, and not in engine"),
        ({"w": SQUARE[:4], "v": SQUARE[:, 5]}, "invalid_argument", "'w' and 'v' overlap"),
    ],
)
def test_a_mismatch_names_its_tensor_before_a_byte_moves(engine, tensors, code, text):
    source = {
        "a": np.ones(4),
        "w": f32(4, 6),
        "u": f32(6),
        "v": f32(6),
        "half": Shard(f32(4), [8], [0]),
    }
    with railio.IOEngine("trainer") as trainer, weights.publish(trainer, source) as publication:
        first = np.zeros(4)
        with fails(code, f"{text}.*; no tensor was changed"):
            weights.load(engine, [publication.ticket], {"a": first} | tensors)
        assert not first.any()


def test_the_check_for_overlap_agrees_with_numpy(engine):
    draw, outcomes = random.Random(0), set()
    for _ in range(200):
        base = f32(6, 8)
        a, b = (
            draw.choice([base, base.view(np.int16), base.T])[
                draw.randrange(3) :: draw.choice([1, 2, -2]),
                draw.randrange(5) :: draw.randint(1, 4),
            ][:, : draw.randint(1, 3)]
            for _ in range(2)
        )
        is_tied = a.__array_interface__ == b.__array_interface__
        with pytest.raises(railio.Error) as raised:
            weights.load(engine, "/nonexistent", {"a": a, "b": b})
        outcomes.add(overlaps := "overlap" in raised.value.message)
        assert overlaps == (np.shares_memory(a, b) and not is_tied)
    assert outcomes == {False, True}


def test_versions_are_never_mixed(engines):
    trainer, replica = engines
    source, target = np.ones(1 << 20, np.int32), np.zeros(1 << 20, np.int32)
    first = weights.publish(trainer, {"w": source}, version=1)
    with fails("invalid_argument", "still published as version 1"):
        weights.publish(trainer, {"other": source[5:]}, version=2)
    with fails("invalid_argument", "still published as version 1"):
        weights.publish(trainer, {"w": source}, version=1)
    with pytest.raises(railio.Error, match="quoted") as raised:
        weights.load(replica, json.dumps(first.ticket), {"w": target})
    assert first.ticket[-32:] not in raised.value.message
    other = weights.publish(trainer, {"w": source.copy()}, version=2)
    with fails("invalid_argument", r"different versions: \[1, 2\]"):
        weights.load(replica, [first.ticket, other.ticket], {"w": target})
    with fails("stale", "version 1, not 2"):
        weights.load(replica, first.ticket, {"w": target}, version=2)
    with fails("invalid_argument", "both tickets and paths"):
        weights.load(replica, [first.ticket, __file__], {"w": target})

    def take_a_step(done, total):
        first.close()
        source[:] = 2

    with fails("revoked", "the tensors are undefined"):
        weights.load(replica, first.ticket, {"w": target}, progress=take_a_step)
    with fails("revoked", "closed its publication of version 1; no tensor was changed"):
        weights.load(replica, first.ticket, {"w": target})

    # A replica's own readers must not see its next version either.
    current = weights.load(replica, other.ticket, {"w": target})
    with weights.publish(trainer, {"w": source}, version=3) as third:
        weights.load(replica, third.ticket, {"w": Shard(target[:5], target.shape, [0])})
    assert current.closed
    with fails("revoked"):
        weights.load(trainer, current.ticket, {"w": source})


def test_a_load_that_is_stopped_can_be_tried_again(engines):
    source, target = np.ones(1 << 20, np.int32), np.zeros(1 << 20, np.int32)
    publication = weights.publish(engines[0], {"w": source})

    def load_again(done, total):
        weights.load(engines[1], publication.ticket, {"w": target[::-1]})

    with fails("invalid_argument", "another call is loading"):
        weights.load(engines[1], publication.ticket, {"w": target}, progress=load_again)
    with pytest.raises(ZeroDivisionError):
        weights.load(engines[1], publication.ticket, {"w": target}, progress=lambda *_: 1 / 0)
    with fails("deadline"):
        weights.load(engines[1], publication.ticket, {"w": target}, timeout=0)
    weights.load(engines[1], f" {publication.ticket}\n", {"w": target})
    assert target.all()


def test_a_source_that_closes_is_replaced_by_one_with_the_same_parts(engines):
    source, target = np.arange(2 << 20), np.zeros(2 << 20, np.int64)
    for closing in range(2):
        both = [weights.publish(engines[0], {"w": source.copy()}) for _ in range(2)]
        tickets, close = [each.ticket for each in both], both[closing].close
        target[:] = 0
        weights.load(engines[1], tickets, {"w": target}, progress=lambda *_, f=close: f())
        assert (target == source).all()


def test_later_versions_reuse_the_registrations_until_a_tensor_changes(engines, monkeypatch):
    trainer, replica = engines
    source = {f"expert.{i}": np.zeros((2, 3), np.int32) for i in range(5000)}
    target = {name: array.copy() for name, array in source.items()}
    sessions, make_session = [], replica.session
    monkeypatch.setattr(
        replica, "session", lambda *a, **k: sessions.append(1) or make_session(*a, **k)
    )
    for version in range(4):
        if version == 2:
            target["expert.7"] = np.zeros((3, 2), np.int32).T
        for number, array in enumerate(source.values()):
            array[:] = np.arange(6).reshape(2, 3) + number + version
        sessions.clear()
        with weights.publish(trainer, source, version) as publication:
            current = weights.load(replica, publication.ticket, target, relay=False)
        assert all((target[name] == array).all() for name, array in source.items())
        assert bool(sessions) == (version in (0, 2))
    assert trainer.stats()["regions"] < 2500
    target["expert.9"].resize((3, 2))
    with weights.publish(trainer, source) as publication, fails("invalid_argument", "expert.9"):
        weights.load(replica, publication.ticket, target)
    del current, publication
    eventually(lambda: trainer.stats()["regions"] == 0)


def test_a_shard_that_has_moved_is_planned_anew(engines):
    publication = weights.publish(engines[0], {"w": np.arange(8), "plain": np.ones(1)})
    part, offsets, plain = np.zeros(2, np.int64), [0], np.zeros(1)
    tensors = {"w": Shard(part, [8], offsets), "plain": plain}
    for offsets[0] in 0, 0, 5:
        current = weights.load(engines[1], publication.ticket, tensors)
        assert list(part) == [offsets[0], offsets[0] + 1] and not current.closed


def test_readers_see_the_tensors_in_one_order(engine):
    published = [weights.publish(engine, {name: np.ones(1)}) for name in "abcde"]
    orders = set()
    for _ in range(6):
        with railio.IOEngine("reader") as reader:
            orders.add(tuple(weights.describe(reader, [each.ticket for each in published])))
    assert len(orders) == 1


def test_a_dropped_publication_leaves_nothing_registered(engines):
    publication = weights.publish(engines[0], {"w": np.ones(9)})
    current = weights.load(engines[1], publication.ticket, {"w": np.zeros(9)})
    assert publication.ticket.rsplit("/", 1)[1] not in repr(publication)
    del publication, current
    assert [engine.stats()["regions"] + engine.stats()["leases"] for engine in engines] == [0, 0]


def save(path, tensors, edit=lambda header: None):
    names = {"float32": "F32", "bfloat16": "BF16", "int64": "I64"}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": names[array.dtype.name], "shape": array.shape}
        header[name]["data_offsets"], data = offsets, data + array.tobytes()
    edit(header)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.mark.parametrize("entry", ["folder", "index", "files"])
def test_sharded_safetensors_load_and_are_served_onwards(engines, tmp_path, entry):
    a = np.arange(300 * 700, dtype=np.float32).reshape(300, 700)
    b = np.arange(7).astype(ml_dtypes.bfloat16)
    files = [save(tmp_path / "1.safetensors", {"a": a, "none": f32(0, 2)})]
    files.append(save(tmp_path / "2 é.safetensors", {"b": b, "step": np.array(5)}))
    index = tmp_path / "model.safetensors.index.json"
    where = {"a": files[0].name, "none": files[0].name, "b": files[1].name, "step": files[1].name}
    index.write_text(json.dumps({"weight_map": where}), "utf-8-sig")
    sources = {"folder": str(tmp_path), "index": [index], "files": files}[entry]
    assert weights.describe(engines[0], sources)["b"] == ("bfloat16", (7,))

    columns, target = f32(300, 100), {"b": np.zeros_like(b), "step": np.array(0), "none": f32(0, 2)}
    target["a"] = Shard(columns, a.shape, (0, 250))
    loaded = weights.load(engines[0], sources, target, version=4)
    assert (columns == a[:, 250:350]).all() and (target["b"] == b).all() and target["step"] == 5
    corner = f32(2, 2)
    onwards = weights.load(engines[1], loaded.ticket, {"a": Shard(corner, a.shape, (8, 300))})
    assert onwards.version == 4 and (corner == a[8:10, 300:302]).all()


@pytest.mark.parametrize(
    ("edit", "cut", "text"),
    [
        (None, slice(-1), "its header describes"),
        (None, slice(20), "its header claims"),
        (None, slice(0), "its header claims"),
        (None, slice(3, None), "its header claims"),
        (lambda header: header["a"].update(shape=[3]), None, "'a' has 16 bytes"),
        (lambda header: header["a"].update(shape=[-2, -2]), None, "not a count"),
        (lambda header: header["b"].update(data_offsets=[0, 16]), None, "does not start where"),
        (lambda header: header["a"].pop("dtype"), None, "'dtype' is missing"),
        (lambda header: header.update(a=3), None, ""),
    ],
)
def test_a_damaged_file_is_refused(engine, tmp_path, edit, cut, text):
    path = save(tmp_path / "m.safetensors", {"a": f32(4), "b": f32(4)}, edit or str)
    path.write_bytes(path.read_bytes()[cut or slice(None)])
    with fails("invalid_argument", f"m.safetensors' is damaged.*{text}.*no tensor was changed"):
        weights.load(engine, path, {"a": f32(4)})


def test_files_that_disagree_or_change_are_refused(engine, tmp_path):
    paths = [save(tmp_path / name, {"a": f32(4)}) for name in ("old", "new")]
    with fails("invalid_argument", "'a' is both in"):
        weights.load(engine, paths, {"a": f32(4)})
    with fails("not_found", "has no safetensors file"):
        weights.load(engine, tmp_path, {"a": f32(4)})
    with fails("stale", "changed while it was being read; the tensors are undefined"):
        weights.load(engine, paths[0], {"a": f32(4)}, progress=lambda *_: paths[1].rename(paths[0]))
