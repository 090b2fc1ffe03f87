"""Rolling restarts: retried connections, draining, and the rotation of secrets."""

import contextlib
import itertools
import threading
import time

import pytest
import railio
from support import eventually, fails

OLD, NEW = "the old secret is long enough", "the new secret is long enough"


def test_a_connection_is_retried_until_somebody_listens():
    with railio.IOEngine("client", secret=NEW) as client:
        with railio.IOEngine("first") as first:
            port, endpoint = first.port, first.endpoint
        address = f"127.0.0.1:{port}"
        patient = client.connect(address, 60, retry=True, wait=False)
        with fails("peer_lost", "refused"):
            client.connect(address)
        with fails("deadline", "the last attempt gave: .*refused.*RAILIO_HOST"):
            client.connect(address, 0.3, retry=True)
        assert not patient.done
        with railio.IOEngine("second", port=port, secret=NEW):
            assert (patient.wait(20).name, patient.wait().address) == ("second", address)
            with fails("stale"):
                client.connect(endpoint, 60, retry=True)


def test_a_drain_waits_for_leases_and_refuses_other_work(link):
    lease = link.owner.lease()
    drained = link.owner.drain(wait=False)

    def is_refused():
        try:
            link.session.write(0, 0, 1).wait()
        except railio.Error as error:
            return error.code == "stale"
        return False

    eventually(is_refused)
    for call in (link.peer.notify, lambda: link.peer.channel("any")):
        with fails("stale", "draining"):
            call()
    with pytest.raises(TimeoutError):
        link.owner.drain(0.05)
    with railio.IOEngine("late holder") as late:
        late.connect(link.owner.endpoint).renew([lease.token], 60).wait()
    link.session.write(0, 0, link.source.size, lease=lease.token, notify=b"").wait()
    drained.wait(20)
    assert (link.target == link.source).all()
    link.owner.close()
    eventually(lambda: not link.peer.alive)
    for call in (lambda: link.session.write(0, 0, 1), lambda: link.peer.region("target")):
        with fails("stale"):
            call()


def test_a_drain_waits_for_transfers_in_both_directions(frozen):
    write = frozen.session.write(0, 0, frozen.source.size)
    own, served = frozen.writer.drain(wait=False), frozen.owner.drain(wait=False)
    with pytest.raises(TimeoutError):
        own.wait(0.05)
    served.wait(20)
    assert write.done and write.error is None
    own.wait(20)


def test_closing_ends_a_drain(engine):
    lease, drained = engine.lease(), engine.drain(wait=False)
    engine.close()
    for work in (lease, drained, engine.drain(wait=False)):
        with fails("closed"):
            work.wait(20)


def test_a_server_is_replaced_under_load_and_no_request_fails(backend):
    stop, answered, failures = threading.Event(), set(), []

    def start(port):
        options = {"port": port, "secret": NEW, "backends": backend}
        server = stack.enter_context(railio.IOEngine("server", **options))
        time.sleep(0.05)
        stack.callback(server.register(b"\1" * 65536, "data").close)
        return server

    def read_until_stale(client, local, memory):
        peer = client.connect(address, 60, retry=True)
        session = client.session(local, peer.region("data"))
        while not stop.is_set():
            memory[-1] = 0
            session.read(0, 0, len(memory)).wait()
            if memory[-1] == 1:
                answered.add((threading.get_ident(), peer.id))
            else:
                failures.append("wrong bytes")

    def run_client():
        with railio.IOEngine("client", secret=NEW) as client:
            local = client.register(memory := bytearray(65536))
            while not stop.is_set():
                try:
                    read_until_stale(client, local, memory)
                except railio.Error as error:
                    if error.code != "stale":
                        failures.append(error)

    def await_clients(server):
        eventually(lambda: all((thread.ident, server.id) in answered for thread in threads))

    with contextlib.ExitStack() as stack:
        server = start(0)
        address = f"127.0.0.1:{server.port}"
        threads = [threading.Thread(target=run_client) for _ in range(3)]
        try:
            for thread in threads:
                thread.start()
            for _ in range(5):
                await_clients(server)
                server.drain(20)
                server.close()
                server = start(server.port)
            await_clients(server)
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert failures == []


def test_a_secret_is_rotated_across_three_engines():
    def start(secret, *old):
        return stack.enter_context(railio.IOEngine("engine", secret=secret, old_secrets=old))

    with contextlib.ExitStack() as stack:
        engines = [start(OLD) for _ in range(3)]
        for secrets, i in itertools.product([(NEW, OLD), (NEW,)], range(3)):
            engines[i].close()
            engines[i] = start(*secrets)
            for one, other in itertools.permutations(engines, 2):
                one.connect(f"127.0.0.1:{other.port}").notify().wait()
        with fails("denied"):
            start(OLD).connect(engines[0].endpoint)


@pytest.mark.parametrize(
    "options", [{"secret": "hunter2"}, {"secret": NEW, "old_secrets": ["hunter2"]}]
)
def test_a_short_secret_is_refused_and_never_quoted(options):
    with pytest.raises(railio.Error, match="openssl rand -hex 32") as caught:
        railio.IOEngine("engine", **options)
    assert "hunter2" not in str(caught.value)
