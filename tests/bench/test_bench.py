"""railio bench, as a user runs it."""

import json
import signal
import subprocess

import pytest
from command import BENCH, bench, flipping_proxy, listening

SMALL = ["--backend", "tcp", "--rounds", "2", "--page-size", "1000", "--pages", "300"]
SMALL += ["--transfers", "3"]


def report_of(*arguments):
    result = bench("--json", *arguments)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["format"] == 1
    [run] = report["runs"]
    return run


def test_shows_progress_and_then_the_figures():
    result = bench(*SMALL)
    assert result.returncode == 0, result.stderr
    assert "round 2/2" in result.stderr
    for part in ("GB/s", "pieces/s", "p50", "p99", "tcp: 1800000 bytes", "every byte"):
        assert part in result.stdout


def test_json_adds_up():
    report = report_of(*SMALL, "--op", "read", "--regions", "2")
    assert (report["op"], report["path"]) == ("read", "packed")
    assert report["workload"]["pieces"] == 1800
    assert report["rails"][0]["bytes"] == 2 * 1_800_000
    assert report["gb_per_s"] * 1e9 / report["pieces_per_s"] == pytest.approx(1000, rel=1e-11)
    assert report["pieces_per_s"] * sum(report["round_seconds"]) / 2 == pytest.approx(
        1800, rel=1e-11
    )
    assert report["p50_us"] <= report["p99_us"]


@pytest.mark.parametrize("backend", ["shm", "tcp"])
@pytest.mark.parametrize(
    "way", [[], ["--batch", "7"], ["--ping-pong"], ["--poll", "--ring-size", "4k"]], ids=" ".join
)
def test_a_stream_adds_up_however_it_is_sent(backend, way):
    shape = ["--message-size", "100", "--messages", "200", "--rounds", "2"]
    report = report_of("--op", "stream", "--backend", backend, *shape, *way)
    assert (report["op"], report["backend"]) == ("stream", backend)
    assert report["gb_per_s"] * 1e9 / report["messages_per_s"] == pytest.approx(100, rel=1e-11)
    assert ("p50_us" in report) == ("--ping-pong" in way)


def test_a_wrong_byte_fails_a_stream():
    with listening() as (_, endpoint), flipping_proxy(endpoint) as via:
        result = bench(
            "--op", "stream", "--message-size", "1M", "--messages", "9", "--connect", via
        )
    assert result.returncode == 1
    assert "wrong byte in message 0" in result.stderr


@pytest.mark.parametrize(
    ("name", "shape"),
    {
        "llama70b": (160, 1, 4096),
        "llama70b-token": (160, 1, 256),
        "llama70b-reshard": (160, 16, 256),
        "deepseek-mla": (61, 1, 72 << 10),
    }.items(),
)
def test_named_workloads_have_their_shapes(name, shape):
    arguments = ["--backend", "tcp", "--workload", name, "--pages", "3"]
    workload = report_of(*arguments, "--rounds", "1")["workload"]
    found = (workload["regions"], workload["rows"], workload["piece_bytes"])
    assert found == shape


def test_one_listener_serves_run_after_run():
    with listening("--host", "localhost", "-o", "workers=0") as (_, endpoint):
        for op in ("write", "read"):
            assert report_of(*SMALL, "--connect", endpoint, "--op", op)["op"] == op


@pytest.mark.parametrize("op", ["write", "read"])
def test_a_wrong_byte_fails_the_run(op):
    with listening() as (_, endpoint), flipping_proxy(endpoint) as via:
        result = bench(*SMALL, "--connect", via, "--op", op)
    assert result.returncode == 1
    assert "wrong byte" in result.stderr
    assert result.stdout == ""


def test_a_killed_target_ends_the_run():
    with listening() as (target, endpoint):
        command = [*BENCH, *SMALL[:2], *SMALL[4:], "--rounds", "1M", "--connect", endpoint]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            while "round" not in (line := run.stderr.readline()):
                assert line
            target.send_signal(signal.SIGKILL)
            assert "peer_lost" in run.communicate(timeout=120)[1]
            assert run.returncode == 1


def test_gpu_memory_moves_or_the_run_says_why_not():
    result = bench(*SMALL, "--memory", "gpu")
    if result.returncode == 0:
        assert "of GPU memory" in result.stdout
    else:
        assert result.returncode == 1
        assert "no GPU" in result.stderr


def test_a_result_that_cannot_be_written_fails_the_run():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*BENCH, *SMALL], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"cannot write" in result.stderr


def test_a_matrix_with_no_nic_says_so():
    result = bench("--matrix", "--backend", "tcp")
    assert result.returncode == 1
    assert "no RDMA NIC" in result.stderr


@pytest.mark.parametrize(
    ("part", "arguments"),
    {
        "--workload": ["--workload", "llama7"],
        "not a size": ["--page-size", "big"],
        "at least 1": ["--pages", "0"],
        "too large": ["--page-size", "1T", "--pages", "1M"],
        "no 'smoke'": ["--backend", "smoke"],
        "no_such_nic": ["--target-nics", "no_such_nic"],
        "option workers": ["-o", "workers=many"],
        "NAME=VALUE": ["-o", "workers"],
        "use --port": ["-o", "port=1"],
        "not a railio endpoint": ["--connect", "nonsense"],
        "does not go with --op stream": ["--op", "stream", "--pages", "3"],
        "does not go with --op write": ["--ping-pong"],
        "half the ring": ["--op", "stream", "--message-size", "4k", "--ring-size", "4k"],
        "backwards": ["--page-size", "4k..1k"],
        "option qps_per_nic": ["--qps", "1,99"],
        "excludes --latency": ["--latency", "--depth", "2"],
        "-o backends": ["--backend", "shm", "-o", "backends=tcp"],
        "excludes": ["--listen", "--connect", "localhost:1"],
    }.items(),
)
def test_mistakes_are_named(part, arguments):
    result = bench(*arguments)
    assert result.returncode == 2
    assert part in result.stderr
