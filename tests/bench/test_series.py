"""railio bench's sweeps, latency mode and ranks."""

import csv
import json
import os
import socket
import subprocess

import pytest
from command import BENCH, bench, flipping_proxy, listening

TINY = ["--rounds", "2", "--transfers", "4", "--quiet"]
LAUNCHERS = {
    "torchrun": "RANK={rank} WORLD_SIZE={size} LOCAL_RANK={rank} LOCAL_WORLD_SIZE={size}",
    "Open MPI": "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} "
    "OMPI_COMM_WORLD_LOCAL_SIZE={size}",
    "MPICH": "PMI_RANK={rank} PMI_SIZE={size} MPI_LOCALNRANKS={size}",
    "Slurm": "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={size} SLURM_STEP_NUM_NODES=2 "
    "SLURM_STEP_NODELIST=127.0.[0].[1-2,7],other RAILIO_HOST=127.0.0.1",
}


def launch(variables, size, *arguments, secret="a secret of the tests"):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    ranks = []
    for rank in range(size):
        given = dict(word.split("=") for word in variables.format(rank=rank, size=size).split())
        given |= {"RAILIO_SECRET": secret, "MASTER_PORT": str(port - 1)}
        pipe = subprocess.PIPE
        command = [*BENCH, *(word.format(rank=rank) for word in arguments)]
        ranks.append(subprocess.Popen(command, env=os.environ | given, stdout=pipe, stderr=pipe))
    return ranks


def results_of(ranks):
    return [(*rank.communicate(timeout=120), rank.returncode) for rank in ranks]


def output(*arguments):
    result = bench(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_sweep_runs_every_combination_as_it_says():
    sweep = ["--page-size", "256..1000", "--pages", "3,5", "--qps", "1,3", "--backend", "tcp"]
    runs = json.loads(output(*sweep, *TINY, "--json"))["runs"]
    found = [(r["qps"], r["workload"]["pages"], r["workload"]["piece_bytes"]) for r in runs]
    assert found == [(q, n, s) for q in (1, 3) for n in (3, 5) for s in (256, 512, 1000)]
    for run in runs:
        assert run["rails"][0]["bytes"] == 2 * run["workload"]["bytes"]
        assert f"{run['qps']} lane" in run["explanation"]
        assert min(run["cpu_seconds_per_gb"].values()) > 0


def test_threads_workers_and_depth_against_a_listener_as_csv():
    sweep = ["--threads", "1,3", "--workers", "0,2", "--depth", "1,2", "--page-size", "4k"]
    with listening("--advertise", "localhost") as (_, endpoint):
        text = output(*sweep, "--pages", "9", *TINY, "--csv", "--connect", endpoint)
    rows = list(csv.DictReader(text.splitlines()))
    assert len({(r["workers"], r["threads"], r["depth"]) for r in rows}) == 8
    assert all(row["format"] == "1" and float(row["gb_per_s"]) > 0 for row in rows)


def test_the_table_shows_only_what_varies():
    head, *rows = output("--page-size", "1k", "--pages", "1,2", *TINY).splitlines()
    assert (head.split()[:2], len(rows)) == (["pages", "backend"], 2)


@pytest.mark.parametrize(
    "way",
    [["--backend", "shm"], ["--backend", "tcp", "--workers", "1", "--pages", "3"]],
    ids=" ".join,
)
def test_latency(way):
    [run] = json.loads(output("--latency", *way, *TINY, "--json"))["runs"]
    assert (run["op"], run["workload"]["piece_bytes"]) == ("latency", 64)
    assert run["workers"] == (len(way) > 2)
    assert run["rails"][0]["bytes"] == 2 * run["workload"]["bytes"]


def test_a_wrong_byte_fails_a_ping_pong():
    with listening() as (_, endpoint), flipping_proxy(endpoint) as via:
        result = bench("--latency", "--page-size", "1M", *TINY, "--connect", via)
    assert result.returncode == 1
    assert "wrong byte" in result.stderr


@pytest.mark.parametrize("variables", LAUNCHERS.values(), ids=LAUNCHERS)
def test_ranks_pair_up_under_each_launcher(variables):
    ranks = launch(variables, 4, "--page-size", "1k", "--pages", "8", *TINY, "--json")
    (report, *first), *others = results_of(ranks)
    assert (first, others) == ([b"", 0], [(b"", b"", 0)] * 3)
    *members, total = json.loads(report)["runs"]
    assert [m["member"] for m in members] == ["rank 0 to 2", "rank 1 to 3"]
    slowest = list(map(max, *(m["round_seconds"] for m in members)))
    assert total["round_seconds"] == slowest
    assert total["gb_per_s"] * 1e9 * sum(slowest) / 2 == pytest.approx(2 * 32 * 1024, rel=1e-11)


def test_ranks_measure_latency_together():
    ranks = launch(LAUNCHERS["torchrun"], 4, "--latency", "--transfers", "5", "--json")
    *members, total = json.loads(results_of(ranks)[0][0])["runs"]
    assert total["p50_us"] == max(member["p50_us"] for member in members)


def test_a_named_workload_has_a_transfer_for_each_place_in_flight():
    sweep = ["--workload", "llama70b", "--pages", "1", "--threads", "2", "--depth", "1,3"]
    runs = json.loads(output(*sweep, "--rounds", "1", "--json"))["runs"]
    assert [run["workload"]["transfers"] for run in runs] == [2, 6]


def test_a_killed_rank_ends_the_others():
    ranks = launch(LAUNCHERS["torchrun"], 4, "--page-size", "1k..1M", "--rounds", "20")
    assert b"waiting at" in ranks[0].stderr.readline()
    assert b"rank 0 to 2" in ranks[0].stderr.readline()
    ranks[1].kill()
    assert [status for *_, status in results_of(ranks)] == [1, -9, 1, 1]


def test_ranks_that_were_given_different_runs_say_so():
    ranks = launch(LAUNCHERS["torchrun"], 4, "--page-size", "1k", "--rounds", "1{rank}")
    (_, error, status), *others = results_of(ranks)
    assert b"different runs" in error
    assert (status, [status > 0 for *_, status in others]) == (2, [True] * 3)


def test_ranks_say_what_they_lack():
    mpi = "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size}"
    for text, ranks in {
        b"RAILIO_SECRET": launch(LAUNCHERS["torchrun"], 2, secret=""),
        b"odd": launch(LAUNCHERS["torchrun"], 3),
        b"--rendezvous": launch(mpi, 2),
    }.items():
        for _, error, status in results_of(ranks):
            assert status == 2
            assert text in error
