"""vLLM's time to first token on the CPU backend, through railio's connector and through NIXL's.

Start it through `bench/run --vllm`. The pairs take new prompts in turn, and the one that waits is
stopped, since NIXL's threads spin when they are idle.
"""

import contextlib
import random
import secrets
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vllm_pair
from vllm_server import ARGUMENTS, MODEL, Process, free_port

ROUNDS = 5
CONNECTORS: dict[str, dict[str, object]] = {
    "railio": {},
    "NIXL": {"kv_connector": "NixlConnector", "kv_connector_module_path": None},
}
ENVIRONMENT = {
    "RAILIO_SECRET": secrets.token_hex(32),
    "RAILIO_PEER_TIMEOUT": "3600",
    "UCX_NET_DEVICES": "lo",
    "UCX_POSIX_ERROR_HANDLING": "y",
    "UCX_SYSV_ERROR_HANDLING": "y",
}


def start_server(logs: Path, role: str, config: dict[str, object]) -> Process:
    port = free_port()
    command = vllm_pair.server_command(MODEL, port, role, **config) + ARGUMENTS
    variables = ENVIRONMENT | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port())}
    return Process(command, port, logs / f"{port}.log", **variables)


def complete(server: Process, body: dict[str, Any]) -> Any:
    status, answer = server.post(body)
    if status != 200:
        sys.exit(f"A request has failed: {answer}")
    return answer


def first_token(pair: list[Process], prompt: list[int]) -> tuple[float, float, str]:
    """The milliseconds in all, those at the decoder, and the token."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0}
    for server in pair:
        server.signal(signal.SIGCONT)
    start = time.perf_counter()
    params = complete(pair[0], vllm_pair.for_prefill(body))["kv_transfer_params"]
    prefilled = time.perf_counter()
    [choice] = complete(pair[1], body | {"kv_transfer_params": params})["choices"]
    end = time.perf_counter()
    # Lets the prefill server free the blocks.
    time.sleep(0.2)
    for server in pair:
        server.signal(signal.SIGSTOP)
    return (end - start) * 1000, (end - prefilled) * 1000, choice["text"]


def rows(pairs: dict[str, list[Process]]) -> Iterator[str]:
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
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        roles = "kv_producer", "kv_consumer"
        pairs = {
            name: [stack.enter_context(start_server(logs, role, config)) for role in roles]
            for name, config in CONNECTORS.items()
        }
        for server in (server for pair in pairs.values() for server in pair):
            server.ready()
        print("| tokens | railio, ms | NIXL | ratio | at the decoder: railio | NIXL | ratio |")
        print("|---" * 7 + "|")
        for row in rows(pairs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
