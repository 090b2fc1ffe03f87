"""A vLLM server on the CPU backend, for the benchmark and for the tests."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
# In float32, greedy choices do not depend on how requests happen to be batched.
ARGUMENTS = ["--enforce-eager", "--dtype=float32", "--max-model-len=2048", f"--block-size={BLOCK}"]
ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    """A server's process group, which serves HTTP at `port`."""

    def __init__(self, command: list[str], port: int, log: Path, **variables: str) -> None:
        self.command, self.port, self.log = command, port, log
        self._environment = os.environ | ENVIRONMENT | variables
        self.start()

    def start(self) -> None:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + 600
        while True:
            has_ended = self.process.poll() is not None
            if text in (log := self.log.read_text()):
                return
            if has_ended or time.monotonic() > deadline:
                raise RuntimeError(f"a server did not say {text!r}:\n{log[-6000:]}")
            time.sleep(0.1)

    def ready(self) -> None:
        self.wait_for("Application startup complete")

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def post(
        self, body: object, timeout: float = 300, path: str = "/v1/completions"
    ) -> tuple[int, Any]:
        """The status, and the answer."""
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, kind)
        try:
            answer = urllib.request.urlopen(request, timeout=timeout)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, json.load(answer)
