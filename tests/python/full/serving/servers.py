"""Real vLLM servers on the CPU backend."""

import contextlib
import os
import random
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomllib
import transformers

ROOT = Path(__file__).parents[4]
EXAMPLES = ROOT / "python" / "examples"
sys.path += [str(EXAMPLES), str(ROOT / "bench/measure")]
import vllm_pair  # noqa: E402
from vllm_server import ARGUMENTS, MODEL, Process, free_port  # noqa: E402

SECRET = "a secret of the tests"
NAMES = ["Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "June", "Kofi"]
TOKENIZER = transformers.AutoTokenizer.from_pretrained(MODEL)


def prompt(seed, length, **more):
    """A list of facts, whose continuation depends on its first blocks. Seeds share no block."""
    draw = random.Random(seed)
    facts = [f"{draw.choice(NAMES)} has {draw.randrange(1000)} coins. " for _ in range(length)]
    start = TOKENIZER.encode(f"List {seed}. " + "".join(facts))
    end = TOKENIZER.encode(f"\nThe list again:\nList {seed}.")
    tokens = (start[: max(1, length - len(end))] + end)[:length]
    return {"prompt": tokens, "max_tokens": 12, "temperature": 0, "return_token_ids": True} | more


def concurrently(function, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(function, bodies))


def shim(layer):
    """The variable with which a user opts in."""
    folder = subprocess.check_output([sys.executable, "-m", f"railio.compat.{layer}"], text=True)
    return {"PYTHONPATH": f"{folder.strip()}:{os.environ['PYTHONPATH']}"}


def with_entry_points(folder):
    """The package under test is not installed, so this gives it the metadata that pip would."""
    info = folder / "railio-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: railio\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{k} = {v}" for group, each in groups.items() for k, v in each.items()]
    (info / "entry_points.txt").write_text("\n".join(lines))
    return {"PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


class Server(Process):
    """With no role, it has no connector."""

    def __init__(
        self,
        folder,
        role=None,
        *arguments,
        model=MODEL,
        policy="fail",
        config=(),
        variables=(),
        **options,
    ):
        port = free_port()
        config = dict(config, kv_load_failure_policy=policy, kv_connector_extra_config=options)
        command = vllm_pair.server_command(str(model), port, role, **config)
        command = (command if role else command[:-2]) + ARGUMENTS + list(arguments)
        variables = dict(
            variables, RAILIO_SECRET=SECRET, VLLM_NIXL_SIDE_CHANNEL_PORT=str(free_port())
        )
        super().__init__(command, port, folder / f"{role}-{port}.log", **variables)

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
