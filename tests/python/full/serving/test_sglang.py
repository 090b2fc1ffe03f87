"""SGLang's own prefill and decode servers, on our NIXL and MORI layers."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest
from servers import concurrently, prompt, shim
from vllm_server import MODEL, Process, free_port

ARGUMENTS = """--host=127.0.0.1 --device=cpu --attention-backend=torch_native --dtype=float32
    --disable-overlap-schedule --max-total-tokens=2048 --skip-server-warmup""".split()
ROOMS = itertools.count(1)


def server(folder, *arguments, backend="nixl"):
    port = free_port()
    command = [sys.executable, "-m", "sglang.launch_server", f"--model-path={MODEL}"]
    command += [f"--port={port}", *ARGUMENTS, *arguments]
    # PyPI has no CPU build of its kernels.
    path = f"{Path(__file__).with_name('stand_ins')}:{shim(backend)['PYTHONPATH']}"
    variables = {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1", "PYTHONPATH": path}
    return Process(command, port, folder / f"{port}.log", **variables)


def request(seed, length, count=8):
    sampling = {"temperature": 0, "max_new_tokens": count, "ignore_eos": True}
    return {"input_ids": prompt(seed, length)["prompt"], "sampling_params": sampling}


def generate(server, body, timeout=300):
    status, answer = server.post(body, timeout, "/generate")
    assert status == 200, answer
    return answer["output_ids"]


BODIES = [request(seed, length) for seed, length in enumerate([2, 33, 150, 70, 90])]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with server(tmp_path_factory.mktemp("single")) as single:
        single.ready()
        tokens = [generate(single, body) for body in BODIES]
    assert len(set(map(tuple, tokens))) > len(BODIES) / 2
    return tokens


@pytest.mark.parametrize("backend", ["nixl", "mori"])
def test_a_pair_gives_one_servers_tokens_through_an_abort_and_a_restart(
    backend, expected, tmp_path
):
    bootstrap = free_port()
    arguments = [
        f"--disaggregation-transfer-backend={backend}",
        f"--disaggregation-bootstrap-port={bootstrap}",
        "--disaggregation-decode-retraction-backup=none",
    ]
    with contextlib.ExitStack() as stack:
        prefill, decode = (
            stack.enter_context(
                server(tmp_path, f"--disaggregation-mode={mode}", *arguments, backend=backend)
            )
            for mode in ("prefill", "decode")
        )

        def through(body, timeout=300):
            """A decode server computes no prompt, so its tokens come from what it was sent."""
            where = {"bootstrap_host": "127.0.0.1", "bootstrap_port": bootstrap}
            body = body | where | {"bootstrap_room": next(ROOMS)}
            return concurrently(lambda each: generate(each, body, timeout), [prefill, decode])[1]

        prefill.ready()
        decode.ready()
        assert concurrently(through, BODIES[:3]) == expected[:3]
        assert "railio" in prefill.log.read_text()
        with pytest.raises(TimeoutError):
            through(request(9, 900, count=900), timeout=0.5)
        assert through(BODIES[3]) == expected[3]
        prefill.kill()
        prefill.start()
        prefill.ready()
        assert through(BODIES[4]) == expected[4]
