"""Weights that pass from replica to replica, in processes that die and freeze."""

import signal

import numpy as np
import pytest
import railio
from railio import weights
from support import eventually

COUNT = 4 << 20
# It stops half-way until it is told to go on, with its engine still serving.
REPLICA = f"""
import sys, numpy as np, railio
engine = railio.IOEngine("replica", backends=sys.argv[2], log_level="off", peer_timeout=3600)
target, pauses = np.zeros({COUNT}, np.int32), [sys.argv[3] == "pause"]
def progress(done, total):
    if done >= total / 2 and pauses[0]:
        pauses[0] = print("half")
        input()
try:
    current = railio.weights.load(engine, sys.argv[1], {{"w": target}}, progress=progress)
    print((target == np.arange({COUNT})).all())
except railio.Error as error:
    print(error.code.value, "undefined" in error.message)
input()
"""


@pytest.fixture
def trainer(backend):
    with railio.IOEngine("trainer", backends=backend, peer_timeout=3600) as engine:
        yield engine


def copies_sent(engine):
    return sum(rail["served_bytes"] for rail in engine.stats()["rails"]) / (4 * COUNT)


def say(process):
    process.stdin.write("\n")
    process.stdin.flush()


def test_the_trainer_sends_one_copy_to_many_replicas(trainer, backend, start):
    with weights.publish(trainer, {"w": np.arange(COUNT, dtype=np.int32)}) as publication:
        replicas = []
        # One at a time, since a busy machine could starve a relay for longer than its readers wait.
        for _ in range(3):
            replicas.append(start(REPLICA, publication.ticket, backend, "run"))
            assert replicas[-1].stdout.readline() == "True\n"
        assert 1 <= copies_sent(trainer) < 1.25


@pytest.mark.parametrize(
    ("backend", "fault"),
    [
        ("shm", None),
        ("tcp", None),
        ("shm", signal.SIGKILL),
        ("tcp", signal.SIGSTOP),
        ("tcp", "stuck"),
    ],
)
def test_a_reader_follows_a_relay_that_is_loading_and_outlasts_it(trainer, backend, start, fault):
    with weights.publish(trainer, {"w": np.arange(COUNT, dtype=np.int32)}) as publication:
        relay = start(REPLICA, publication.ticket, backend, "pause")
        assert relay.stdout.readline() == "half\n"
        sent = []

        def progress(done, total):
            if done >= total / 4 and not sent:
                sent.append(copies_sent(trainer))
                if fault is None:
                    say(relay)
                elif fault != "stuck":
                    relay.send_signal(fault)

        target = np.zeros(COUNT, np.int32)
        with railio.IOEngine("reader", backends=backend, log_level="off", peer_timeout=3600) as own:
            weights.load(own, publication.ticket, {"w": target}, progress=progress)
        assert (target == np.arange(COUNT)).all()
        # The first quarter came from the relay, and the reader did not start again.
        assert sent[0] < 0.7
        assert 1 <= eventually(lambda: copies_sent(trainer) >= 1 and copies_sent(trainer)) < 1.4


def test_close_fences_a_frozen_reader(trainer, backend, start):
    source = np.arange(COUNT, dtype=np.int32)
    with weights.publish(trainer, {"w": source}) as publication:
        reader = start(REPLICA, publication.ticket, backend, "pause")
        assert reader.stdout.readline() == "half\n"
        reader.send_signal(signal.SIGSTOP)
    assert trainer.stats()["leases"] == 0
    source[:] = -1
    reader.send_signal(signal.SIGCONT)
    say(reader)
    assert reader.stdout.readline() == "revoked True\n"


def test_an_engine_with_no_workers_reads_from_a_relay(trainer):
    publication = weights.publish(trainer, {"w": np.ones(COUNT, np.int32)})
    with railio.IOEngine("first") as first, railio.IOEngine("second", workers=0) as second:
        held = weights.load(first, publication.ticket, {"w": np.zeros(COUNT, np.int32)})
        weights.load(second, publication.ticket, {"w": np.zeros(COUNT, np.int32)})
        assert copies_sent(trainer) < 1.25 and not held.closed


def test_the_list_of_relays_wraps_around(trainer, monkeypatch):
    monkeypatch.setattr("railio.weights._peers.MAX_RECORDS", 128)
    publication = weights.publish(trainer, {"w": np.ones(1024)})
    with railio.IOEngine("replicas") as engine:
        held = [weights.load(engine, publication.ticket, {"w": np.zeros(1024)})]
        for _ in range(140):
            before = sum(rail["served_bytes"] for rail in engine.stats()["rails"])
            held = [held[-1], weights.load(engine, publication.ticket, {"w": np.zeros(1024)})]
        eventually(lambda: sum(rail["served_bytes"] for rail in engine.stats()["rails"]) > before)
