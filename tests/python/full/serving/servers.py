"""Real vLLM servers on the CPU backend."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

EXAMPLES = Path(__file__).parents[4] / "python" / "examples"
sys.path.append(str(EXAMPLES))
import vllm_pair  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SECRET = "a secret of the tests"
BLOCK = 32
# In float32, greedy choices do not depend on how requests happen to be batched.
ARGUMENTS = ["--enforce-eager", "--dtype=float32", "--max-model-len=2048", f"--block-size={BLOCK}"]
ENVIRONMENT = os.environ | {
    "RAILIO_SECRET": SECRET,
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


class Process:
    def __init__(self, command, port, log):
        self.command, self.port, self.log = command, port, log
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command, env=ENVIRONMENT, stdout=log, stderr=log, start_new_session=True
            )

    def wait_for(self, text):
        until(lambda: text in self.log.read_text() or self.process.poll() is not None, 600)
        assert text in self.log.read_text(), self.log.read_text()[-6000:]

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def post(self, body, timeout=300, path="/v1/completions"):
        """The status, and the answer."""
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, kind)
        try:
            answer = urllib.request.urlopen(request, timeout=timeout)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, json.load(answer)


class Server(Process):
    """With no role, it has no connector."""

    def __init__(self, folder, role=None, *arguments, model=MODEL, policy="fail", **options):
        port = free_port()
        command = vllm_pair.server_command(
            str(model), port, role, kv_load_failure_policy=policy, kv_connector_extra_config=options
        )
        command = (command if role else command[:-2]) + ARGUMENTS + list(arguments)
        super().__init__(command, port, folder / f"{role}-{port}.log")

    def ready(self):
        self.wait_for("Application startup complete")

    def metric(self, name, label=""):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            text = page.read().decode()
        [value] = re.findall(rf"^vllm:{name}{{[^}}]*{label}[^}}]*}} (\S+)$", text, re.M)
        return float(value)

    def counts(self):
        tokens = "local_compute", "local_cache_hit", "external_kv_transfer"
        ours = "loads", "failed_loads", "loaded_bytes", "returned_leases", "failed_leases"
        return {name: self.metric("prompt_tokens_by_source_total", name) for name in tokens} | {
            name: self.metric(f"railio_{name}_total") for name in ours
        }

    @contextlib.contextmanager
    def counting(self, **expected):
        """Checks how much the named counters rise, and that every block is then free."""
        before = self.counts()
        yield

        def rise():
            now = self.counts()
            return {name: now[name] - before[name] for name in expected}

        with contextlib.suppress(AssertionError):
            until(lambda: rise() == expected and self.metric("kv_cache_usage_perc") == 0)
        assert rise() == expected and self.metric("kv_cache_usage_perc") == 0

    def lend(self, body):
        """The request for a decoder, as a proxy makes it."""
        status, answer = self.post(vllm_pair.for_prefill(body))
        assert status == 200, answer
        return body | {"kv_transfer_params": answer["kv_transfer_params"]}

    def tokens(self, body):
        status, answer = self.post(body)
        assert status == 200, answer
        return answer["choices"][0]["token_ids"]
