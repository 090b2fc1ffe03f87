import array
import gc
import math
import pickle
import sys

import numpy as np
import pytest
import railio
from railio import Pages
from support import OnlyDLPack, eventually, fails

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


@pytest.mark.parametrize(
    "make",
    [
        *(lambda values, kind=kind: np.array(values, kind) for kind in INTEGERS),
        list,
        tuple,
        lambda values: [np.int32(value) for value in values],
        lambda values: array.array("H", values),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: np.array(values[::-1])[::-1],
        lambda values: OnlyDLPack(np.array(values, np.int32)),
        lambda values: np.frombuffer(b"x" + np.array(values).tobytes(), np.int64, offset=1),
    ],
)
def test_any_list_of_integers_serves(link, make):
    used, free = [5, 1, 120], [9, 127, 0]
    link.session.write_pages(Pages(make(used), 256), Pages(make(free), 256), 256).wait()
    expected = np.zeros((256, 256), np.uint8)
    expected[free] = link.source.reshape(256, 256)[used]
    assert (link.target == expected.ravel()).all()


@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ([0, -1], "indices: -1"),
        ([0, 1 << 64], "not between"),
        (np.array([0, -3], np.int8), r"indices\[1\] is negative"),
        (np.array([0, 0, -3], np.int8)[::2], r"indices\[1\] is negative"),
        ([0, 1.0], "not float"),
        ([True, False], "not bool"),
        (np.zeros(2), "must hold integers"),
        (np.zeros(2, bool), "must hold integers"),
        (np.zeros(2, ">i4"), "byte order"),
        (np.zeros((2, 1), int), "2 dimensions"),
        (range(1 << 40), "more than"),
        (7, "must be a list"),
        (None, "must be a list"),
        ("01", "must be a list"),
        ([0, 256], "256"),
    ],
)
def test_a_bad_list_fails_at_the_call_and_ends_its_lease(link, indices, cause):
    lease = link.owner.lease()
    with fails("invalid_argument", cause):
        link.session.write_pages(Pages(indices, 256), Pages([0, 1], 256), 256, lease=lease.token)
    # The caller carries on, as if that layer had been sent.
    with pytest.raises(railio.Error):
        link.peer.notify(lease=lease.token).wait()
    with pytest.raises(railio.Error):
        lease.wait(20)
    assert not link.target.any()


@pytest.mark.parametrize(
    "call",
    [
        lambda link, token: link.session.write(0, 0, 1, lease=token.encode()),
        lambda link, token: link.session.write(0, 0, 1, lease=token, deadline="soon"),
        lambda link, token: link.writer.write(
            link.local, 0, [None, link.remote], 0, 1, lease=token
        ),
        lambda link, token: link.peer.notify("text", token, error="\udc80"),
    ],
)
def test_any_refusal_ends_the_lease(link, call):
    lease = link.owner.lease()
    with fails("invalid_argument"):
        call(link, lease.token)
    link.peer.notify(lease=lease.token)
    with fails("invalid_argument", "refused"):
        lease.wait(20)


def test_an_array_may_be_reused_as_soon_as_the_call_returns(link):
    indices = np.arange(256)
    transfer = link.session.write_pages(Pages(indices, 256), Pages(indices, 256), 256)
    indices[:] = 1 << 40
    transfer.wait()
    assert (link.target == link.source).all()


def test_events_are_as_their_classes_would_make_them(link):
    link.session.write(0, 0, 1, notify=b"note", tag=7).wait()
    writer = link.writer
    assert link.owner.poll(20) == [railio.Notification(writer.name, b"note", None, writer.id)]
    assert writer.poll(20) == [railio.Finished(7, None)]


def test_a_token_that_is_not_unicode_is_refused(link):
    with fails("invalid_argument", "Unicode"):
        link.session.write(0, 0, 1, lease="\udc80")


def test_a_misspelt_keyword_is_refused(link):
    with pytest.raises(TypeError, match="notfy"):
        link.session.write(0, 0, 1, notfy=b"")


def test_no_python_runs_for_each_piece(link):
    def python_calls(count):
        calls = []
        offsets, sizes = list(range(count)), np.ones(count, np.int32)
        sys.setprofile(lambda *event: calls.append(event))
        transfer = link.session.batch_write(offsets, range(count), sizes)
        sys.setprofile(None)
        transfer.wait()
        return len(calls)

    gc.collect()
    assert python_calls(20_000) < 1000


def test_lists_may_be_reused_at_once(frozen):
    indices, payload = np.array([3, 4]), bytearray(b"first")
    transfer = frozen.session.write_pages(Pages(indices, 8), Pages(indices, 8), 8, notify=payload)
    indices[:], payload[:] = 0, b"later"
    [note] = frozen.owner.poll(20)
    eventually(lambda: [frozen.owner.step(), transfer.done][1])
    assert (note.sender, note.payload, note.error) == ("writer", b"first", None)
    assert list(np.flatnonzero(frozen.target)) == list(range(24, 40))


def test_rows_and_pairs(link):
    sources = [np.random.default_rng(i).integers(1, 256, (4, 2, 3, 8), np.uint8) for i in (0, 1)]
    targets = [np.zeros((4, 2, 3, 16), np.uint8) for _ in sources]
    owned = [link.owner.register(target) for target in targets]
    session = link.writer.session(
        [link.writer.register(source) for source in sources],
        [link.writer.attach(region.descriptor) for region in owned],
    )
    remote = Pages([2, 0], 96, offset=[0, 8], row_stride=(48, 16))
    session.write_pages(Pages([1, 3], 48), remote, 8, rows=(2, 3), regions=[1]).wait()
    expected = np.zeros_like(targets[1])
    expected[[2, 0], :, :, 8:] = sources[1][[1, 3]]
    assert (targets[1] == expected).all() and not targets[0].any()

    session.batch_write([0, 5], [1, 2], [1, 1], pairs=[0, 0]).wait()
    assert list(targets[0].ravel()[:4]) == [0, *sources[0].ravel()[[0, 5]], 0]


@pytest.mark.parametrize("op", ["write", "read"])
@pytest.mark.parametrize("cached", [False, True])
def test_every_form_moves_in_its_direction(link, op, cached):
    if op == "read":
        link.target[:], link.source[:] = link.source, 0
    origin, destination = (link.source, link.target)[:: 1 if op == "write" else -1]
    expected = np.zeros_like(destination)
    for form, local, remote, size in [
        ("{}", 10, 20, 4),
        ("batch_{}", [110], [120], [4]),
        ("{}_pages", Pages([21], 10), Pages([22], 10), 4),
    ]:
        call = getattr(link.writer if cached else link.session, form.format(op))
        sides = (link.local, local, link.remote, remote) if cached else (local, remote)
        call(*sides, size, deadline=math.inf).wait()
    for base in (0, 100, 200):
        read, written = (base + 10, base + 20)[:: 1 if op == "write" else -1]
        expected[written : written + 4] = origin[read : read + 4]
    assert (destination == expected).all()


def test_two_regions_of_one_engine(engine):
    hot, cold = bytearray(b"cache"), bytearray(5)
    engine.session(engine.register(hot), engine.register(cold)).write(0, 0, 5).wait()
    assert cold == hot
    with fails("invalid_argument", "local side takes a Region, not bytearray"):
        engine.session(hot, engine.register(cold))


def test_atomics(link):
    assert link.session.fetch_add(8, 5).wait() == 0
    assert link.session.fetch_add(8, -2).wait() == 5
    assert link.session.compare_swap(8, 4, 9).wait() == 3
    assert link.session.compare_swap(8, 3, 2**64 - 1).wait() == 3
    assert link.target.view(np.int64)[1] == -1


def test_a_wait_that_runs_out_ends_nothing(frozen, engine):
    refused = engine.connect(frozen.writer.endpoint).notify(lease="unknown")
    slow = frozen.session.write(8, 8, 8, tag=7)
    eventually(lambda: refused.done)
    with pytest.raises(TimeoutError):
        slow.wait(0.06)
    with pytest.raises(TimeoutError, match="1 of 2"):
        railio.wait_all([refused, slow], 0.01)
    assert (slow.done, slow.error) == (False, None)
    eventually(lambda: [frozen.owner.step(), slow.done][1])
    with fails("revoked"):
        railio.wait_all([slow, refused])
    assert frozen.writer.poll(20) == [railio.Finished(7, None)]


def test_a_lease_counts_notifications(link):
    lease = link.owner.lease("named", expect=None)
    link.session.write(0, 0, 8, lease="named", notify=b"a", expect=2).wait()
    link.peer.renew(["named"], 30).wait()
    lease.renew(30)
    assert not lease.done
    link.peer.notify(b"b", "named", expect=2)
    assert [note.payload for note in lease.wait(20)] == [b"a", b"b"]


def test_a_lease_keeps_its_holders_to_its_scope_and_access(link):
    def write(offset, size, **terms):
        lease = link.owner.lease(**terms)
        link.session.write(offset, offset, size, lease=lease.token).wait()

    rows = railio.Scope(link.region, railio.Pages(np.array([3, 1]), 1024, row_stride=512), 8, 2)
    for offset, size in (1024, 9), (2048, 1):
        with fails("denied", "scope"):
            write(offset, size, scope=rows)
    for terms in {"access": "read"}, {"shared": True}, {"scope": []}:
        with fails("denied"):
            write(0, 8, **terms)
    assert not link.target.any()
    write(3 * 1024 + 512, 8, scope=[rows])
    write(0, 8, scope=railio.Scope([link.region]))
    assert np.count_nonzero(link.target) == 16


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (lambda link: {"scope": link.region}, "takes a railio.Scope"),
        (lambda link: {"scope": railio.Scope(link.remote)}, "takes a Region"),
        (lambda link: {"scope": railio.Scope(link.region, railio.Pages([-1], 8))}, "-1 is not"),
        (lambda link: {"access": "local"}, "'read' or 'write'"),
    ],
)
def test_wrong_terms_of_a_lease_name_the_cause(link, terms, cause):
    with fails("invalid_argument", cause):
        link.owner.lease(**terms(link))


def test_overlapping_destinations_are_refused_unless_allowed(link):
    with fails("invalid_argument", "piece 0 .* overlaps .* piece 1"):
        link.session.batch_write([0, 0], [0, 4], [8, 8])
    link.session.batch_write([0, 4], [0, 4], [8, 8], allow_overlap=True).wait()
    assert (link.target[:12] == link.source[:12]).all()


@pytest.mark.parametrize("ending", ["revoke", "drop", "leave", "error"])
def test_nothing_lands_after_a_lease_has_ended(link, ending):
    lease = link.owner.lease()
    token = lease.token
    if ending == "revoke":
        assert lease.revoke(wait=False).wait() is None
        assert lease.error.code == "revoked"
    elif ending == "drop":
        del lease
    elif ending == "leave":
        with lease:
            pass
    else:
        link.peer.notify(lease=token, error=railio.Error("device", "out of memory"))
        with fails("device", "out of memory"):
            lease.wait(20)
    with pytest.raises(railio.Error):
        link.session.write(0, 0, 8, lease=token).wait()
    assert not link.target.any()


@pytest.mark.parametrize("after", [17, "stream", type("Event", (), {"cuda_event": 0})()])
def test_after_takes_only_gpu_work(link, after):
    with fails("invalid_argument", "after"):
        link.session.write(0, 0, 8, after=after)


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(railio.Error("stale", "restarted")))
    assert (error.code, str(error)) == (railio.ErrorCode.stale, "stale: restarted")


def test_a_transfer_takes_a_lease_itself_and_no_deadline(link):
    lease = link.owner.lease(expect=2)
    link.session.write(0, 0, 8, lease=lease, notify=b"a", deadline=None).wait()
    link.peer.notify(b"b", lease=lease).wait()
    assert [note.payload for note in lease.wait(20)] == [b"a", b"b"]
    lease = link.owner.lease()
    with fails("invalid_argument"):
        link.session.write("0", 0, 8, lease=lease)
    with fails("invalid_argument", "refused"):
        lease.wait(20)
