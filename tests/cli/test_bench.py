"""railio bench, as a user runs it. RAILIO_TESTS_COMMAND names the command."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import threading
import unittest

COMMAND = [os.environ["RAILIO_TESTS_COMMAND"], "bench"]
SMALL = ["--backend", "tcp", "--rounds", "2", "--page-size", "1000", "--pages", "300"]
SMALL += ["--transfers", "3"]


def bench(*arguments):
    return subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=300, check=False
    )


@contextlib.contextmanager
def listening(*arguments):
    command = [*COMMAND, "--listen", "--until-input-ends", "--backend", "tcp", *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as target:
        yield target, target.stdout.readline().strip()


@contextlib.contextmanager
def flipping_proxy(endpoint):
    """Passes connections on, with one bit flipped deep in the payload of a busy stream."""
    port = int(re.search(r":(\d+)/", endpoint).group(1))

    def relay(source, sink):
        passed = 0
        with contextlib.suppress(OSError), source:
            while data := bytearray(source.recv(65536)):
                if passed <= 100_000 < passed + len(data):
                    data[100_000 - passed] ^= 0x10
                passed += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield endpoint.replace(f":{port}/", f":{listener.getsockname()[1]}/")


class Bench(unittest.TestCase):
    def report(self, *arguments):
        result = bench("--json", *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual(report["format"], 1)
        [run] = report["runs"]
        return run

    def test_shows_progress_and_then_the_figures(self):
        result = bench(*SMALL)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("round 2/2", result.stderr)
        for part in ("GB/s", "pieces/s", "p50", "p99", "tcp: 1800000 bytes", "every byte"):
            self.assertIn(part, result.stdout)

    def test_json_adds_up(self):
        report = self.report(*SMALL, "--op", "read", "--regions", "2")
        self.assertEqual((report["op"], report["path"]), ("read", "packed"))
        self.assertEqual(report["workload"]["pieces"], 1800)
        self.assertEqual(report["rails"][0]["bytes"], 2 * 1_800_000)
        self.assertAlmostEqual(report["gb_per_s"] * 1e9 / report["pieces_per_s"], 1000)
        self.assertAlmostEqual(report["pieces_per_s"] * sum(report["round_seconds"]) / 2, 1800)
        self.assertLessEqual(report["p50_us"], report["p99_us"])

    def test_a_stream_adds_up_however_it_is_sent(self):
        ways = ([], ["--batch", "7"], ["--ping-pong"], ["--poll", "--ring-size", "4k"])
        for backend, way in itertools.product(("shm", "tcp"), ways):
            with self.subTest(backend=backend, way=way):
                shape = ["--message-size", "100", "--messages", "200", "--rounds", "2"]
                report = self.report("--op", "stream", "--backend", backend, *shape, *way)
                self.assertEqual((report["op"], report["backend"]), ("stream", backend))
                self.assertAlmostEqual(report["gb_per_s"] * 1e9 / report["messages_per_s"], 100)
                self.assertEqual("p50_us" in report, "--ping-pong" in way)

    def test_a_wrong_byte_fails_a_stream(self):
        with listening() as (_, endpoint), flipping_proxy(endpoint) as via:
            result = bench(
                "--op", "stream", "--message-size", "1M", "--messages", "9", "--connect", via
            )
        self.assertEqual(result.returncode, 1)
        self.assertIn("wrong byte in message 0", result.stderr)

    def test_named_workloads_have_their_shapes(self):
        shapes = {
            "llama70b": (160, 1, 4096),
            "llama70b-token": (160, 1, 256),
            "llama70b-reshard": (160, 16, 256),
            "deepseek-mla": (61, 1, 72 << 10),
        }
        for name, shape in shapes.items():
            with self.subTest(name):
                arguments = ["--backend", "tcp", "--workload", name, "--pages", "3"]
                workload = self.report(*arguments, "--rounds", "1")["workload"]
                found = (workload["regions"], workload["rows"], workload["piece_bytes"])
                self.assertEqual(found, shape)

    def test_one_listener_serves_run_after_run(self):
        with listening("--host", "localhost", "-o", "workers=0") as (_, endpoint):
            for op in ("write", "read"):
                self.assertEqual(self.report(*SMALL, "--connect", endpoint, "--op", op)["op"], op)

    def test_a_wrong_byte_fails_the_run(self):
        for op in ("write", "read"):
            with self.subTest(op), listening() as (_, endpoint), flipping_proxy(endpoint) as via:
                result = bench(*SMALL, "--connect", via, "--op", op)
                self.assertEqual(result.returncode, 1)
                self.assertIn("wrong byte", result.stderr)
                self.assertEqual(result.stdout, "")

    def test_a_killed_target_ends_the_run(self):
        with listening() as (target, endpoint):
            command = [*COMMAND, *SMALL[:2], *SMALL[4:], "--rounds", "1M", "--connect", endpoint]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
                while "round" not in (line := run.stderr.readline()):
                    self.assertTrue(line)
                target.send_signal(signal.SIGKILL)
                self.assertIn("peer_lost", run.communicate(timeout=120)[1])
                self.assertEqual(run.returncode, 1)

    def test_gpu_memory_moves_or_the_run_says_why_not(self):
        result = bench(*SMALL, "--memory", "gpu")
        if result.returncode == 0:
            self.assertIn("of GPU memory", result.stdout)
        else:
            self.assertEqual(result.returncode, 1)
            self.assertIn("no GPU", result.stderr)

    def test_a_result_that_cannot_be_written_fails_the_run(self):
        with open("/dev/full", "w") as full:
            result = subprocess.run([*COMMAND, *SMALL], stdout=full, stderr=subprocess.PIPE)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"cannot write", result.stderr)

    def test_a_matrix_with_no_nic_says_so(self):
        result = bench("--matrix", "--backend", "tcp")
        self.assertEqual(result.returncode, 1)
        self.assertIn("no RDMA NIC", result.stderr)

    def test_mistakes_are_named(self):
        mistakes = {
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
        }
        for part, arguments in mistakes.items():
            with self.subTest(part):
                result = bench(*arguments)
                self.assertEqual(result.returncode, 2)
                self.assertIn(part, result.stderr)


if __name__ == "__main__":
    unittest.main()
