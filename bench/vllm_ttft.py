"""vLLM's time to first token on the CPU backend, through railio's connector and through NIXL's.

Start it through `bench/run --vllm`. The pairs take new prompts in turn, and the one that waits is
stopped, since NIXL's threads spin when they are idle.
"""

import contextlib
import json
import os
import random
import secrets
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

import vllm_pair

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARGUMENTS = ["--enforce-eager", "--dtype=float32", "--max-model-len=2100", "--block-size=32"]
ROUNDS = 5
CONNECTORS: dict[str, dict[str, object]] = {
    "railio": {},
    "NIXL": {"kv_connector": "NixlConnector", "kv_connector_module_path": None},
}
ENVIRONMENT = {
    "RAILIO_SECRET": secrets.token_hex(32),
    "RAILIO_PEER_TIMEOUT": "3600",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "UCX_NET_DEVICES": "lo",
    "UCX_POSIX_ERROR_HANDLING": "y",
    "UCX_SYSV_ERROR_HANDLING": "y",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    def __init__(self, stack: contextlib.ExitStack, role: str, config: dict[str, object]) -> None:
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = subprocess.Popen(
            vllm_pair.server_command(MODEL, port, role, **config) + ARGUMENTS,
            env=os.environ | ENVIRONMENT | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port())},
            stdout=self.log,
            stderr=self.log,
            start_new_session=True,
        )
        stack.callback(self.kill)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def await_ready(self) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(OSError), urllib.request.urlopen(self.url + "/health"):
                return
            time.sleep(1)
        self.log.seek(0)
        sys.exit(f"A server has ended:\n{self.log.read()[-4000:]}")

    def complete(self, body: dict[str, Any]) -> Any:
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + "/v1/completions", data, kind)
        with urllib.request.urlopen(request) as answer:
            return json.load(answer)


def first_token(pair: list[Server], prompt: list[int]) -> tuple[float, float, str]:
    """The milliseconds in all, those at the decoder, and the token."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0}
    for server in pair:
        server.signal(signal.SIGCONT)
    start = time.perf_counter()
    params = pair[0].complete(vllm_pair.for_prefill(body))["kv_transfer_params"]
    prefilled = time.perf_counter()
    [choice] = pair[1].complete(body | {"kv_transfer_params": params})["choices"]
    end = time.perf_counter()
    # For the prefill server to free the blocks.
    time.sleep(0.2)
    for server in pair:
        server.signal(signal.SIGSTOP)
    return (end - start) * 1000, (end - prefilled) * 1000, choice["text"]


def rows(pairs: dict[str, list[Server]]) -> Iterator[str]:
    draw = random.Random(0)
    for length in 128, 512, 1024:
        # The first is a warm-up.
        prompts = [draw.choices(range(100, 40_000), k=length) for _ in range(1 + ROUNDS)]
        turns = [[first_token(pair, prompt) for pair in pairs.values()] for prompt in prompts][1:]
        if any(ours[2] != theirs[2] for ours, theirs in turns):
            sys.exit("The two pairs gave different tokens.")
        cells = [str(length)]
        for part in 0, 1:
            times = [(float(ours[part]), float(theirs[part])) for ours, theirs in turns]
            cells += (f"{statistics.median(side):.0f}" for side in zip(*times, strict=True))
            cells.append(f"{statistics.median(ours / theirs for ours, theirs in times):.2f}")
        yield "| " + " | ".join(cells) + " |"


def main() -> None:
    with contextlib.ExitStack() as stack:
        pairs = {
            name: [Server(stack, role, config) for role in ("kv_producer", "kv_consumer")]
            for name, config in CONNECTORS.items()
        }
        for server in (server for pair in pairs.values() for server in pair):
            server.await_ready()
        print("| tokens | railio, ms | NIXL | ratio | at the decoder: railio | NIXL | ratio |")
        print("|---" * 7 + "|")
        for row in rows(pairs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
