"""The parts of railio.vllm that need no vLLM. full/serving has real servers."""

import dataclasses
import gc
import itertools
import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from railio.vllm._layout import Layer, Layout, flattened
from railio.vllm._scheduler import Group, Scheduler
from railio.vllm._ticket import Ticket, _signature
from railio.vllm._worker import BlockLease, Commands, Load
from ranks import LAYOUTS, Server, check_move, numpy_cache
from support import eventually, fails

SIZES = [(12, p, d) for p, d in itertools.product([1, 2, 3, 4], repeat=2)]
REPLICATED = [(2, p, d) for p, d in [(4, 1), (1, 4), (4, 2), (2, 4), (4, 6), (6, 4)]]
MLA = [(1, p, d) for p, d in [(1, 1), (4, 1), (1, 4), (2, 3)]]


@pytest.mark.parametrize("source", LAYOUTS)
@pytest.mark.parametrize("target", LAYOUTS)
def test_any_layout_moves_to_any_other(source, target):
    with Server(1, 4, source) as prefill, Server(2, 4, target, blocks=7) as decode:
        check_move(prefill, decode)


@pytest.mark.parametrize(("heads", "prefill_ranks", "decode_ranks"), SIZES + REPLICATED + MLA)
def test_unequal_tensor_parallel_sizes(heads, prefill_ranks, decode_ranks, backend):
    order = "LBHNC" if backend == "shm" else "LBNHC"
    with (
        Server(prefill_ranks, heads, order, backends=backend) as prefill,
        Server(decode_ranks, heads, order, blocks=7, backends=backend) as decode,
    ):
        check_move(prefill, decode)


def test_a_request_is_one_read():
    with Server() as prefill, Server() as decode:
        check_move(prefill, decode)
        # And its notification.
        assert decode.workers[0].engine.stats()["transfers_submitted"] == 2


@pytest.mark.parametrize(
    ("other", "text"),
    [
        ({"layout": {"traits": {"model": "n", "block size": 4}}}, "model: m here, n there"),
        ({"layout": {"traits": {"model": "m", "block size": 8}}}, "block size: 4 here, 8 there"),
        ({"heads": 4}, "the KV heads of layer.0: 2 x 1 here, 4 x 1 there"),
        ({"ranks": 2, "layout": {"sliceable": False}}, "tensor-parallel size"),
    ],
)
def test_a_difference_is_named_on_both_sides_and_moves_nothing(other, text, caplog):
    with Server(**other) as prefill, Server() as decode:
        prefill.fill(1)
        before = decode.fill(2)
        assert not decode.load(prefill.lend([1]), [2])
        assert all(outcome.returned for outcome in prefill.outcomes())
        assert decode.holds(before)
    assert {r.levelname for r in caplog.records if text in r.message} == {"ERROR", "WARNING"}


def test_blocks_return_if_no_decoder_comes_and_a_late_one_fails():
    with Server() as prefill, Server() as decode:
        ticket = prefill.lend([1], ttl=0.05)
        assert prefill.outcomes()[0].returned == {"r"}
        assert prefill.count("failed_leases") == 1
        assert not decode.load(ticket, [2])


def test_a_queued_request_keeps_its_lease_until_it_is_released():
    with Server(2) as prefill, Server(4) as decode:
        ticket = prefill.lend([1], ttl=1)
        decode.execute(queued=[ticket])
        time.sleep(1.5)
        assert not any(worker.outcome().returned for worker in prefill.workers)
        decode.execute(released=[ticket])
        prefill.outcomes()
        assert prefill.count("returned_leases") == 2
        assert not any(any(worker.outcome()) for worker in decode.workers)


def test_a_decoder_may_finish_before_the_workers_hear_that_the_prefill_has():
    with Server() as prefill, Server() as decode:
        [worker] = prefill.workers
        prefill.execute(opened={"r": BlockLease("early", [[1]])})
        assert decode.load(Ticket((worker.engine.endpoint,), "early", 1000, "m", "", [[1]]), [2])
        eventually(lambda: worker.engine.stats()["leases"] == 0)
        assert not worker.outcome().returned
        prefill.execute(handed_over={"r": 30})
        assert worker.outcome().returned == {"r"}


def test_an_aborted_prefill_leaves_no_lease_and_reports_nothing():
    with Server() as prefill:
        prefill.execute(opened={"r": BlockLease("token", [[1]])}, revoked=["r"])
        eventually(lambda: prefill.workers[0].engine.stats()["leases"] == 0)
        assert not any(prefill.workers[0].outcome())


def test_a_restarted_prefill_server_is_picked_up_and_never_taken_for_the_old_one():
    with Server(blocks=7) as decode:
        with Server() as prefill:
            check_move(prefill, decode)
            old, port = prefill.lend([1], "old"), prefill.workers[0].engine.port
        decode.workers[0].counts.clear()
        with Server(port=port) as prefill:
            prefill.execute(opened={"old": BlockLease(old.lease, [[1]])})
            assert not decode.load(old, [2])
            check_move(prefill, decode)


def test_closing_ends_what_is_under_way():
    with Server(workers=0) as silent, Server() as decode:
        ticket = silent.lend([1])
        decode.execute(queued=[ticket], loads=[Load("d", ticket, [[2]])])
    assert not decode.workers[0]._thread.is_alive()


def test_commands_that_come_while_a_worker_closes_start_nothing(monkeypatch):
    with Server(workers=0) as silent, Server() as decode:
        [worker], ticket, ended = decode.workers, silent.lend([1]), threading.Event()

        async def release_lease(ticket):
            try:
                await worker._loop.create_future()
            finally:
                # In the last turns of the loop.
                decode.execute(queued=[ticket], loads=[Load("d", ticket, [[2]])])
                ended.set()

        monkeypatch.setattr(worker, "_release_lease", release_lease)
        decode.execute(released=[ticket])
        eventually(lambda: worker._tasks)
    gc.collect()
    assert ended.is_set() and not worker._tasks and not worker._renewals


@pytest.mark.parametrize("order", LAYOUTS)
def test_a_decoder_reads_only_the_blocks_that_were_leased(order, caplog):
    with Server(order=order) as prefill, Server() as decode:
        prefill.fill(1)
        before = decode.fill(2)
        assert not decode.load(dataclasses.replace(prefill.lend([1]), blocks=[[3]]), [2])
        assert decode.holds(before) and "scope" in caplog.text


FULL = Group(4, lambda tokens: 0, True)


def scheduler_of(is_producer, model="m", groups=(FULL,), shorten=None):
    scheduler = Scheduler("s", model, 30, is_producer, shorten)
    scheduler.groups = list(groups)
    return scheduler


def test_a_lease_opens_with_the_last_block_of_the_prompt_and_anew_if_the_blocks_change():
    scheduler, ours = scheduler_of(True), request("p", range(10), do_remote_decode=1)
    scheduler.arrived(ours)
    opened = []
    for table in [5], [5, 6, 7], [5, 6, 7, 8], [1, 2, 3, 4]:
        scheduler.allocated("p", [table])
        opened.append(scheduler.take_commands().opened.get("p"))
    assert [lease and lease.blocks for lease in opened] == [None, [[5, 6, 7]], None, [[1, 2, 3]]]
    params = scheduler.finished(ours, [[1, 2, 3, 4]], True)
    assert params["railio"]["lease"] == opened[3].token != opened[1].token


def test_any_setting_of_the_model_is_a_trait_unless_it_is_known_not_to_matter():
    def traits(**changes):
        text = {"sliding_window": None, "layer_types": ["full"] * 99, "_name_or_path": "a"}
        return flattened({"text_config": text | changes}, frozenset({"_name_or_path"}))

    assert traits(_name_or_path="b") == traits() != traits(layer_types=["full"] * 98 + ["other"])
    assert traits(sliding_window=8).items() - traits().items() == {
        ("text_config.sliding_window", "8")
    }


TICKET = Ticket(
    ("railio1://127.0.0.1:1/0000000000000001",), "token", 30000, "m", "prompt", [[4, 2]]
)


def test_a_ticket_survives_a_router_that_reorders_it():
    params = json.loads(json.dumps(TICKET.to_params("s"), sort_keys=True))
    assert Ticket.from_params(params | {"added": 1}, "s") == TICKET


def test_fields_that_a_later_release_adds_are_passed_over():
    params = TICKET.to_params("s")
    fields = {k: v for k, v in params["railio"].items() if k != "signature"} | {"added": 1}
    fields["signature"] = _signature("s", fields, TICKET.blocks)
    assert Ticket.from_params(params | {"railio": fields}, "s") == TICKET

    layout = Layout(0, 1, {"dtype": "bf16"}, {"first": Layer("kv", *range(10), "CPU")})
    fields = json.loads(layout.encode()) | {"added": 1}
    fields["layers"]["first"].append(1)
    assert Layout.decode(json.dumps(fields).encode()) == layout


@pytest.mark.parametrize("field", ["version", "endpoints", "lease", "prompt", "signature", "new"])
@pytest.mark.parametrize("value", [None, 7, "\ud800", ["x"], {1: 2, "a": b""}])
def test_a_changed_ticket_is_refused(field, value):
    params = TICKET.to_params("s")
    with fails("denied"):
        Ticket.from_params(params | {"railio": params["railio"] | {field: value}}, "s")


def test_other_blocks_another_secret_and_another_connector_are_refused():
    params = TICKET.to_params("s")
    with fails("denied"):
        Ticket.from_params(params | {"remote_block_ids": [[4, 3]]}, "s")
    with fails("denied", "secrets differ"):
        Ticket.from_params(params, "t")
    with fails("invalid_argument", "must use RailioConnector"):
        Ticket.from_params({"remote_block_ids": [1]}, "s")


def request(name, tokens, **params):
    return SimpleNamespace(
        request_id=name,
        prompt_token_ids=list(tokens),
        num_prompt_tokens=len(tokens),
        lora_request=None,
        mm_features=[],
        prompt_embeds=None,
        abort_immediately=False,
        kv_transfer_params=params,
    )


def prefilled(tokens):
    scheduler, ours = scheduler_of(True), request("p", tokens, do_remote_decode=True)
    scheduler.arrived(ours)
    scheduler.allocated("p", [[11, 12, 13, 14]])
    [(token, _)] = scheduler.take_commands().opened.values()
    params = scheduler.finished(ours, [[11, 12, 13, 14]], True)
    assert params["railio"]["lease"] == token
    assert scheduler.take_commands() == Commands(handed_over={"p": 30})
    return params | {"do_remote_prefill": True}


@pytest.mark.parametrize(
    ("length", "cached", "blocks"),
    [
        (14, 0, [5, 6, 7, 8]),
        (14, 8, [7, 8]),
        (13, 4, [6, 7]),
        (13, 12, []),
        (1, 0, []),
    ],
)
def test_only_missing_blocks_are_loaded_and_only_once(length, cached, blocks):
    scheduler = scheduler_of(False)
    ours = request("d", range(length), **prefilled(range(length)))
    scheduler.arrived(ours)
    scheduler.scheduled(ours, [[5, 6, 7, 8]], scheduler.missing_tokens(ours, cached))
    commands = scheduler.take_commands()
    [ticket] = commands.queued
    assert commands.loads == ([Load("d", ticket, [blocks])] if blocks else [])
    assert commands.released == ([] if blocks else [ticket])
    assert scheduler.missing_tokens(ours, 0) == 0
    assert scheduler.finished(ours, [], True) is None
    assert scheduler.take_commands() == Commands()


IMAGE = SimpleNamespace(identifier="cat", mm_position=SimpleNamespace(offset=1))
EMBEDDINGS = SimpleNamespace(float=lambda: SimpleNamespace(numpy=lambda: np.ones(3)))


@pytest.mark.parametrize(
    "difference",
    [
        {"prompt_token_ids": [1, 2, 4]},
        {"lora_request": SimpleNamespace(lora_name="adapter")},
        {"mm_features": [IMAGE]},
        {"prompt_embeds": EMBEDDINGS},
        {"request_id": "1_sample"},
    ],
)
def test_only_the_first_request_with_the_same_prompt_takes_a_ticket(difference):
    scheduler, params = scheduler_of(False), prefilled([1, 2, 3])
    requests = [request(name, [1, 2, 3], **params) for name in ("other", "0_first", "again")]
    vars(requests[0]).update(difference)
    for each in requests:
        scheduler.arrived(each)
    assert [scheduler.missing_tokens(each, 0) for each in requests] == [0, 2, 0]
    assert not scheduler.take_commands().released


def test_another_model_is_named_whatever_its_tokenizer():
    scheduler, ours = scheduler_of(False, "n"), request("d", [7, 8], **prefilled([1, 2]))
    scheduler.arrived(ours)
    scheduler.scheduled(ours, [[5]], scheduler.missing_tokens(ours, 0))
    commands = scheduler.take_commands()
    assert "model: n here, m there" in str(commands.loads[0].source) and len(commands.released) == 1


def test_a_request_that_is_aborted_in_the_queue_gives_its_blocks_back():
    scheduler, ours = scheduler_of(False), request("d", [1, 2], **prefilled([1, 2]))
    scheduler.arrived(ours)
    scheduler.finished(ours, [], False)
    commands = scheduler.take_commands()
    assert len(commands.released) == 1 and not commands.loads


def test_a_prompt_that_cannot_be_shortened_lends_no_state():
    groups = FULL, Group(4, lambda tokens: tokens - 1, False)
    prefill = scheduler_of(True, groups=groups, shorten=lambda _: False)
    decode = scheduler_of(False, groups=groups)
    prefill.arrived(ours := request("p", range(6), do_remote_decode=True))
    params = prefill.finished(ours, [[1, 2], [0, 3]], True)
    assert params["remote_block_ids"] == [[], []]
    decode.arrived(theirs := request("d", range(6), do_remote_prefill=True, **params))
    assert decode.missing_tokens(theirs, 0) == 0 and len(decode.take_commands().released) == 1


def test_a_request_that_has_only_an_images_metadata_fails_where_others_are_computed():
    scheduler, ours = scheduler_of(False), request("d", [7, 8], **prefilled([1, 2]))
    ours.mm_features = [SimpleNamespace(**vars(IMAGE), is_metadata_only=True)]
    scheduler.arrived(ours)
    scheduler.scheduled(ours, [[5]], scheduler.missing_tokens(ours, 0))
    assert "only the metadata" in str(scheduler.take_commands().loads[0].source)


def test_a_decoder_that_keeps_more_blocks_than_were_lent_loads_none(caplog):
    with Server() as prefill, Server() as decode:
        before = decode.fill(2)
        assert not decode.load(prefill.lend([1]), [2, 3])
        assert decode.holds(before) and "2 here, 1 there" in caplog.text


@pytest.mark.parametrize("sleeper", ["prefill", "decode"])
def test_a_cache_is_unregistered_and_restored(sleeper):
    with Server() as prefill, Server(blocks=7) as decode:
        check_move(prefill, decode)
        [worker] = (prefill if sleeper == "prefill" else decode).workers
        old = prefill.lend([1], "old")
        for step, regions in (worker.unregister, 0), (worker.register, 1):
            step()
            step()
            assert worker.engine.stats()["regions"] == regions
        assert decode.load(old, [2]) == (sleeper == "decode")
        assert prefill.outcomes()[0].returned == {"old"}
        for each in prefill, decode:
            each.workers[0].counts.clear()
        check_move(prefill, decode)


@pytest.mark.parametrize(("ranks", "decode_ranks"), [(1, 1), (2, 1), (1, 2), (2, 4)])
def test_each_stage_of_a_pipeline_gives_its_own_layers(ranks, decode_ranks):
    def stage(*kept):
        def cache(*shape):
            view, buffers, layers = numpy_cache(*shape)
            return view, buffers, {f"layer.{i}": layers[f"layer.{i}"] for i in kept}

        return Server(ranks, 4, cache=cache)

    with stage(0, 1) as first, stage(2) as second, Server(decode_ranks, 4) as decode:
        early, late, expected = first.fill(1), second.fill(2), decode.fill(3)
        ticket = first.lend([4, 7])
        second.execute(opened={"r": BlockLease(ticket.lease, ticket.blocks)}, handed_over={"r": 30})
        endpoints = ticket.endpoints + tuple(worker.engine.endpoint for worker in second.workers)
        assert decode.load(dataclasses.replace(ticket, endpoints=endpoints, stages=2), [1, 5])
        expected[:2, [1, 5]], expected[2, [1, 5]] = early[:2, [4, 7]], late[2, [4, 7]]
        assert decode.holds(expected)
        for each in first, second:
            each.outcomes()
            assert each.count("returned_leases") == ranks
