"""Engines on hosts with several interfaces: their addresses, TCP's rails, and links that fail."""

import os
import tempfile

import pytest
import railio
from hosts import here, link, shell, two_hosts
from support import eventually, fails

SIZE = 8 << 20
BRIDGE = """ip link add docker0 up type veth peer spare; ip link set spare up
ip addr add 172.17.0.1/16 dev docker0"""


def start(host="0.0.0.0", **options):
    here.engine = railio.IOEngine("engine", host, backends="tcp", **options)
    here.memory = bytearray(2 * SIZE)
    here.region = here.engine.register(here.memory, "memory")
    return here.engine.endpoint


def connect(endpoint):
    here.peer = here.engine.connect(endpoint, 20)
    here.session = here.engine.session(here.region, here.peer.region("memory"))


def round_trip(meanwhile=":"):
    """Writes fresh bytes and reads them back, and runs a script once both are submitted."""
    here.memory[:SIZE] = os.urandom(SIZE)
    write = here.session.write(0, 0, SIZE)
    shell(meanwhile)
    write.wait()
    here.session.read(SIZE, 0, SIZE).wait()
    assert here.memory[:SIZE] == here.memory[SIZE:]


def rails(figure):
    return {rail["name"]: rail[figure] for rail in here.engine.stats()["rails"]}


def seen(expression):
    return eval(expression, vars(here))


def used(host, figure="bytes"):
    return {name for name, value in host(rails, figure).items() if value}


@pytest.mark.parametrize(
    ("script", "options", "host"),
    [
        ("ip route add default via 198.18.1.2", {}, "198.18.1.1"),
        ("ip route add default via 198.18.1.2", {"interfaces": "^eth1"}, "198.18.0.1"),
        (
            "ip route add default via 198.18.0.2 metric 9; ip addr add 198.18.1.7/24 dev eth1\n"
            "ip route add default via 198.18.1.2 src 198.18.1.7 metric 2",
            {},
            "198.18.1.7",
        ),
        ("ip route add default nexthop via 198.18.1.2 nexthop via 198.18.0.2", {}, "198.18.1.1"),
        ("ip addr flush eth0; ip addr add 169.254.3.4/16 dev eth0", {}, "198.18.1.1"),
        ("ip link set eth0 down; ip link set eth0 name docker1 up", {}, "198.18.1.1"),
    ],
)
def test_the_address_that_a_wildcard_advertises(script, options, host):
    with two_hosts(2) as (one, _):
        one.shell(script)
        assert f"//{host}:" in one(start, **options)


def test_a_name_that_resolves_to_loopback_gets_a_warning():
    with two_hosts(0) as (one, _), tempfile.NamedTemporaryFile("w") as names:
        print("127.0.0.1 localhost\n127.0.1.1 node", file=names, flush=True)
        one.shell(f"mount --bind {names.name} /etc/hosts")
        one(start, "localhost")
        assert not one(seen, "log")
        one(start, "node")
        assert "loopback address 127.0.1.1" in eventually(lambda: one(seen, "log"))[0]


def test_settings_that_would_do_nothing_get_a_warning():
    with two_hosts(1) as (one, other):
        one(start, exclude_nics="eth0")
        assert "eth0 is a network interface" in eventually(lambda: one(seen, "log"))[0]
        other.shell("ip addr flush eth0")
        other(start)
        assert "the endpoint has a loopback address" in eventually(lambda: other(seen, "log"))[0]


SECRET = {"secret": "a secret of the tests"}


def start_draining():
    here.old = railio.IOEngine("old", "198.18.0.1", port=7000, **SECRET)
    here.old.drain(5)


def test_a_draining_engine_does_not_hide_another_under_its_name():
    with two_hosts(1) as (one, other), tempfile.NamedTemporaryFile("w") as names:
        print("198.18.0.1 cache\n198.18.0.2 cache", file=names, flush=True)
        one.shell(f"mount --bind {names.name} /etc/hosts")
        one(start_draining)
        one(start, **SECRET)
        with fails("stale", "draining"):
            one(connect, "cache:7000")
        other(start, port=7000, **SECRET)
        one(connect, "cache:7000")
        assert one(seen, "peer.address") == "198.18.0.2:7000"


def connect_while_the_name_moves(names):
    pending = here.engine.connect("cache:7000", 30, retry=True, wait=False)
    eventually(lambda: shell("ss -Htn state syn-sent"))
    shell(f"echo 198.18.0.2 cache > {names}")
    return pending.wait().address


def test_a_retry_follows_a_name_away_from_a_silent_address():
    with two_hosts(1) as (one, other), tempfile.NamedTemporaryFile("w") as names:
        print("198.18.0.9 cache", file=names, flush=True)
        one.shell(f"mount --bind {names.name} /etc/hosts")
        one.shell("ip neigh add 198.18.0.9 lladdr 02:00:00:00:00:01 dev eth0")
        other(start, port=7000, **SECRET)
        one(start, connect_timeout=1, **SECRET)
        assert one(connect_while_the_name_moves, names.name) == "198.18.0.2:7000"


def write_small():
    for _ in range(12):
        here.session.write(0, 0, 1 << 16).wait()


def test_a_far_slower_link_gets_no_small_transfers():
    with two_hosts(2) as (one, other):
        one.shell("tc qdisc add dev eth1 root tbf rate 2mbit burst 4k latency 1s")
        one(start)
        one(connect, other(start))
        eventually(lambda: "4 lanes" in one(seen, "session.explain()"))
        one(write_small)
        before = one(rails, "bytes")["eth1"]
        one(write_small)
        assert one(rails, "bytes")["eth1"] - before < 3 << 16


def test_an_ipv6_scope_that_this_host_lacks_is_explained():
    with two_hosts(0) as (one, _):
        one(start, "127.0.0.1", secret="a secret of the tests")
        with fails("peer_lost", "the scope 'ens9' must name one of its own interfaces"):
            one(connect, "[fe80::1%ens9]:7000")


@pytest.mark.parametrize(
    ("dialler", "listener", "expected"),
    [
        ({}, {}, {"eth0", "eth1", "eth2"}),
        ({}, {"interfaces": "eth[12]"}, {"eth1", "eth2"}),
        ({"interfaces": "^eth1"}, {}, {"eth0", "eth2"}),
        ({}, {"host": "198.18.1.2"}, {"tcp"}),
        ({"host": "127.0.0.1"}, {}, {"tcp"}),
    ],
)
def test_transfers_use_every_link_that_both_engines_listen_on(dialler, listener, expected):
    with two_hosts(3) as (one, other):
        for host in one, other:
            host.shell(BRIDGE)
        one(start, **dialler)
        one(connect, other(start, **listener))
        eventually(lambda: one(round_trip) or used(one) == expected)
        assert one(seen, "log") == other(seen, "log") == []
        assert used(other, "served_bytes") == expected
        assert sum(one(rails, "bytes").values()) == sum(other(rails, "served_bytes").values())
        sockets = one.shell("ss -Htno state established").splitlines()
        assert sockets and all("timer:" in each for each in sockets)


def test_one_frames_worth_is_striped_over_links_that_are_not_known_to_be_fast():
    with two_hosts(3) as (one, other):
        one(start)
        one(connect, other(start))
        eventually(lambda: "6 lanes" in one(seen, "session.explain()"))
        one(seen, "session.write(0, 0, 1 << 20).wait()")
        assert len(used(one)) > 1


def test_an_interface_that_is_left_out_carries_nothing():
    with two_hosts(2) as (one, other):
        endpoint = other(start, interfaces="eth1")
        one(start, interfaces="eth0")
        with fails("peer_lost", "would use eth1, which the option interfaces leaves out"):
            one(connect, endpoint)
        with fails("peer_lost"):
            one(connect, endpoint.replace("198.18.1.2", "198.18.0.2"))
        with fails("invalid_argument", "leaves no interface"):
            one(start, interfaces="ib*")


@pytest.mark.parametrize(
    ("cut", "mend"),
    [
        ("ip link set eth0 down", "ip link set eth0 up"),
        (
            "ip neigh replace 198.18.0.2 lladdr 02:00:00:00:00:01 dev eth0",
            "ip neigh del 198.18.0.2 dev eth0",
        ),
    ],
    ids=["link down", "packets lost"],
)
def test_a_cut_link_fails_nothing_though_it_has_the_control_connection(cut, mend):
    with two_hosts(3) as (one, other):
        one(start)
        one(connect, other(start))
        eventually(lambda: one(round_trip) or len(used(one)) == 3)
        assert one(seen, "peer.address").startswith("198.18.0.2:")
        one(round_trip, cut)
        one(round_trip)
        eventually(lambda: not one(seen, "peer.address").startswith("198.18.0.2:"))
        before = one(rails, "bytes")["eth0"]
        one.shell(mend)
        eventually(lambda: one(round_trip) or one(rails, "bytes")["eth0"] > before)
        for host in one, other:
            stats = host(seen, "engine.stats()")
            assert stats["peers_lost"] == stats["transfers_failed"] == 0


def test_an_idle_control_connection_moves_to_another_address():
    with two_hosts(2) as (one, other):
        one(start, "127.0.0.1", peer_timeout=5)
        one(connect, other(start))
        other.shell("ip addr flush eth0")
        eventually(lambda: one(seen, "peer.address").startswith("198.18.1.2:"))
        one(round_trip)
        assert one(seen, "engine.stats()")["peers_lost"] == 0


def test_traffic_that_the_kernel_sends_into_a_tunnel_stays_there():
    with two_hosts(2) as (one, other):
        one.shell("ip link set eth0 down; ip link set eth0 name wg0 up")
        one(start)
        one(connect, other(start))
        one(round_trip)
        assert used(one) == {"tcp"}


def test_an_interface_that_is_made_anew_is_used_again():
    with two_hosts(2) as (one, other):
        one(start)
        one(connect, other(start))
        one.shell("ip link del eth1")
        one(round_trip)
        before = one(rails, "bytes")["eth1"]
        link(one, other, 1)
        eventually(lambda: one(round_trip) or one(rails, "bytes")["eth1"] > before)


def test_an_interface_that_comes_later_is_used():
    with two_hosts(1) as (one, other):
        one(start)
        one(connect, other(start))
        link(one, other, 1)
        eventually(lambda: one(round_trip) or used(one) == {"eth0", "eth1"})
        other.shell("ip addr flush eth0")
        one(round_trip)
        assert one(seen, "engine.stats()")["peers_lost"] == 0


def test_a_priority_has_its_traffic_class_on_sockets_of_its_own():
    with two_hosts(1) as (one, other):
        one(start, high_traffic_class=160)
        one(connect, other(start, high_traffic_class=160))
        one(seen, "session.write(0, 0, 1 << 20, priority='high').wait()")
        for host in one, other:
            eventually(lambda host=host: host.shell("ss -Htn --tos").count("tos:0xa0") == 2)
        with fails("invalid_argument", "priority is 'high', 'normal' or 'low', not 'urgent'"):
            one(seen, "session.write(0, 0, 1, priority='urgent')")


def test_a_refusal_at_one_address_does_not_lose_the_peer():
    with two_hosts(2) as (one, other):
        one(start, peer_timeout=5)
        one(connect, other(start))
        # The address now belongs to a host on which nothing listens at that port.
        other.shell("ip addr flush eth0")
        one.shell("ip addr add 198.18.0.2/32 dev lo")
        eventually(lambda: one(seen, "peer.address").startswith("198.18.1.2:"))
        assert one(seen, "engine.stats()")["peers_lost"] == 0


def test_a_lost_peer_comes_back_at_another_address():
    with two_hosts(2) as (one, other):
        one(start, peer_timeout=0.5)
        one(connect, other(start))
        other.shell("ip addr flush eth0; ip link set eth1 down")
        eventually(lambda: not one(seen, "peer.alive"))
        other.shell("ip link set eth1 up")
        eventually(lambda: one(seen, "peer.alive"))
        assert one(seen, "peer.address").startswith("198.18.1.2:")
