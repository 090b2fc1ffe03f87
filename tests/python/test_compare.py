"""The comparison's own checks and verdicts. Its peers are not installed here."""

import contextlib
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench/measure"))
from compare.contests import Contest, ContestRunner
from compare.links import linked_hosts
from compare.pair import CannotRun, Pair
from compare.pools import Placement, Pool
from compare.settings import PATHS, EngineConfig, railio
from compare.verdicts import misses
from workloads import WORKLOADS, Shape


@pytest.mark.parametrize("damage", ["page", "gap", "swap"])
def test_a_pool_finds_each_kind_of_wrong_byte(damage):
    shape = Shape("", 5, 64, regions=2, rows=3, remote_row_stride=128, transfers=2)
    pool, placement = Pool(1 << 16, False, None), Placement(shape, 1 << 16, True)
    pool.fill(placement)
    pool.check_and_clear(placement)
    pool.fill(placement)
    memory, (a, b, *_) = pool._words.view(np.uint8), placement.offsets()[1]
    if damage == "swap":
        memory[a : a + 64] = memory[b : b + 64]
    else:
        memory[a + (63 if damage == "page" else 64)] ^= 1
    with pytest.raises(ValueError, match="wrong byte"):
        pool.check_and_clear(placement)


@pytest.mark.parametrize("shape", WORKLOADS, ids=lambda shape: shape.name)
def test_the_workloads_are_those_of_the_command(shape):
    command = [sys.executable, "-m", "railio", "bench", "--workload", shape.name, "--json"]
    report = subprocess.check_output([*command, "--rounds=1", "--warmup=0", "--spread=1", "-q"])
    found = json.loads(report)["runs"][0]["workload"]
    ours = shape.regions, shape.pages, shape.rows, shape.piece
    assert (found["regions"], found["pages"], found["rows"], found["piece_bytes"]) == ours


def test_railio_runs_and_an_engine_that_cannot_is_listed(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    configs = [railio("shm"), EngineConfig("absent", "defaults")]
    path = type(PATHS[0])("own", "shm", configs)
    runner = ContestRunner(Path(), path, [4096], [], 2, 1 << 20)
    monkeypatch.setattr(runner, "_ceiling", lambda *_: {})
    contests = list(runner.contests())
    assert [(c.test, len(c.samples["railio"])) for c in contests] == [("write", 2), ("read", 2)]
    assert "No module named" in runner.absent["absent (defaults) on own"]


def test_the_sides_of_a_links_contest_reach_each_other_over_every_link(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    path = next(each for each in PATHS if each.name == "links")
    with contextlib.ExitStack() as stack:
        try:
            hosts = stack.enter_context(linked_hosts(path.links))
        except CannotRun as why:
            pytest.skip(str(why))
        pair = Pair(path.configs[0], replace(path, launchers=hosts), 16 << 20)
        stack.callback(pair.close)
        for _ in range(3):
            pair.move(Shape("", 64, 65536), True)
        counters = [f"/sys/class/net/eth{i}/statistics/rx_bytes" for i in range(3)]
        received = subprocess.check_output([*hosts[1], "cat", *counters]).split()
    assert min(map(int, received)) > 65536


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_a_turn_apart_shares_no_core_and_leaves_an_engines_own_pinning(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    with contextlib.closing(Pair(railio("shm"), PATHS[0], 1 << 20)) as pair:
        sides = pair._near, pair._far
        pinned, own = pair._far.process.pid, {max(os.sched_getaffinity(0))}
        os.sched_setaffinity(pinned, own)
        with pair._turn(apart=True):
            near, far = (set().union(*side.cores_by_thread().values()) for side in sides)
        assert not near & far
        pair.move(Shape("", 1, 64), True)
        after = pair._near.cores_by_thread() | pair._far.cores_by_thread()
    assert after.pop(pinned) == own
    assert all(cores == os.sched_getaffinity(0) for cores in after.values())


@pytest.mark.parametrize(
    ("unit", "chosen", "best"), [("GB/s", "b, cores apart", 8), ("us", "b", 2)]
)
def test_an_engine_runs_with_its_best_setting_and_placement(unit, chosen, best):
    configs = [
        (EngineConfig("ucx", "a"), lambda apart: 3),
        (EngineConfig("ucx", "b"), lambda apart: 8 if apart else 2),
    ]
    runner = ContestRunner(Path(), PATHS[0], [], [], 2, 0)
    contest = runner._run_contest(Contest("tcp", "", "", 64, unit), configs, {})
    assert (contest.settings, contest.samples) == ({"ucx": chosen}, {"ucx": [best] * 2})


@pytest.mark.parametrize(("railio_us", "turns"), [(1, 1), (12, 3)])
def test_a_slow_peer_gets_every_turn_if_it_is_near_railio(railio_us, turns):
    times = {"railio": railio_us, "ucx": 1, "nixl": 10}
    configs = [(EngineConfig(name, ""), lambda _, us=us: us) for name, us in times.items()]
    runner = ContestRunner(Path(), PATHS[0], [], [], 3, 0)
    contest = runner._run_contest(Contest("tcp", "ping-pong", "", 64, "us"), configs, {})
    assert len(contest.samples["nixl"]) == turns


def test_a_pair_that_has_died_says_so_each_time(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    pair = Pair(railio("shm"), PATHS[0], 1 << 20)
    pair._near.process.kill()
    for _ in range(2):
        with pytest.raises(CannotRun):
            pair.move(Shape("", 1, 64), True)


@pytest.mark.parametrize(
    ("test", "unit", "figures", "missed"),
    [
        ("write", "GB/s", {"ucx": 0.9, "ceiling": 1.1}, []),
        ("write", "GB/s", {"ucx": 2, "ceiling": 1.04}, []),
        ("write", "GB/s", {"ucx": 2, "nixl": 0.5, "ceiling": 1.1}, ["behind ucx"]),
        ("read", "GB/s", {"ucx": 0.5, "ceiling": 1.2}, ["under 85% of the ceiling"]),
        ("read", "GB/s", {"railio_nixl": 0.9, "nixl": 0.1}, []),
        ("read", "GB/s", {"railio_nixl": 0.8, "nixl": 0.1}, ["railio_nixl under 85% of railio"]),
        ("read", "GB/s", {"railio_nixl": 0.9, "nixl": 0.2}, ["railio_nixl under 5 times nixl"]),
        ("ping-pong", "us", {}, ["nothing ran beside it"]),
        ("ping-pong", "us", {"nixl": 0.9, "ucx": 0.5, "railio, C++": 0.4}, ["behind nixl"]),
    ],
)
def test_verdicts(test, unit, figures, missed):
    samples = {name: [figure] for name, figure in ({"railio": 1} | figures).items()}
    assert misses(Contest("tcp", test, "", 256, unit, samples)) == missed


def test_an_allocated_pool_has_to_double_each_peer_from_64_kib():
    samples = {"railio": [1.1], "railio_allocated": [1.9], "ucx": [1], "nixl": [0.5]}
    found = [misses(Contest("same-host", "read", "", n, "GB/s", samples)) for n in (4096, 65536)]
    assert found == [[], ["railio_allocated under twice ucx"]]


def test_equal_links_have_the_higher_target():
    samples = {"railio": [0.88], "ceiling": [1]}
    found = [misses(Contest(p, "read", "", 1, "GB/s", samples)) for p in ("links", "unequal-links")]
    assert found == [["under 90% of the ceiling"], []]


def test_the_ucx_driver_calls_only_what_its_library_defines():
    # ctypes would find a missing name in libc.
    driver = Path(__file__).parents[2] / "bench/measure/compare/drivers/ucx.py"
    called = set(re.findall(r'_call\("(\w+)"', driver.read_text()))
    exported = driver.with_suffix(".cpp").read_text().partition('extern "C"')[2]
    assert called
    assert called <= set(re.findall(r"^\S.* (\w+)\(", exported, re.MULTILINE))
