import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from servers import EXAMPLES, SECRET, TOKENIZER, Server, concurrently, prompt, until
from vllm_server import ARGUMENTS, BLOCK, MODEL, Process, free_port

LEASE_SECONDS = 6
# 30 layers of 3 heads, with 64 floats of K and of V for each token.
BLOCK_BYTES = 30 * 3 * BLOCK * 128 * 4


def blocks_for(tokens):
    return -(-tokens // BLOCK)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    chunked = "--max-num-batched-tokens=96", "--max-num-seqs=8"
    with (
        Server(folder) as single,
        Server(folder, "kv_producer", *chunked, kv_lease_duration=LEASE_SECONDS) as prefill,
        Server(folder, "kv_consumer", "--max-num-seqs=4") as decode,
    ):
        for server in single, prefill, decode:
            server.ready()
        yield single, prefill, decode


def check_pair(single, prefill, decode, bodies, block_bytes=BLOCK_BYTES, ranks=(1, 1)):
    expected = concurrently(single.tokens, bodies)
    assert len({tuple(tokens) for tokens in expected}) > len(bodies) / 2
    loaded = [len(body["prompt"]) - 1 for body in bodies]
    with (
        prefill.counting(returned_leases=len(bodies) * ranks[0], failed_leases=0),
        decode.counting(
            external_kv_transfer=sum(loaded),
            local_compute=len(bodies),
            loads=sum(tokens > 0 for tokens in loaded) * ranks[1],
            loaded_bytes=sum(map(blocks_for, loaded)) * block_bytes,
        ),
    ):
        assert concurrently(lambda body: decode.tokens(prefill.lend(body)), bodies) == expected


def test_concurrent_greedy_completions_equal_a_single_server_s(servers):
    lengths = [1, 2, 31, 32, 33, 64, 65, 97, 150, 257, 400, 700]
    check_pair(*servers, [prompt(seed, length) for seed, length in enumerate(lengths)])


def test_a_prefix_cache_hit_moves_only_the_missing_blocks(servers):
    single, prefill, decode = servers
    longer = prompt(20, 200)
    decode.tokens(prefill.lend(longer | {"prompt": longer["prompt"][:129], "max_tokens": 1}))
    with decode.counting(local_cache_hit=128, local_compute=1, loaded_bytes=3 * BLOCK_BYTES):
        assert decode.tokens(prefill.lend(longer)) == single.tokens(longer)
    cached = longer | {"prompt": longer["prompt"][:193]}
    with decode.counting(loads=0), prefill.counting(returned_leases=1):
        assert decode.tokens(prefill.lend(cached)) == single.tokens(cached)


def test_parameters_hold_no_key_and_forged_ones_are_never_served(servers):
    single, prefill, decode = servers
    with prefill.counting(failed_leases=1), decode.counting(failed_loads=1, loaded_bytes=0):
        body = prefill.lend(prompt(30, 70))
        params = body["kv_transfer_params"]
        assert SECRET not in json.dumps(params)
        assert all(endpoint.count("/") == 3 for endpoint in params["railio"]["endpoints"])
        forged = params | {"remote_block_ids": [[1, 2, 3]]}
        assert decode.post(body | {"kv_transfer_params": forged})[0] == 500
        assert decode.tokens(body | prompt(31, 70)) == single.tokens(prompt(31, 70))
    assert "wrong signature" in decode.log.read_text()
    assert "another prompt" in decode.log.read_text()
    assert SECRET not in prefill.log.read_text() + decode.log.read_text()


def test_several_samples_of_one_prompt(servers):
    single, prefill, decode = servers
    body = prompt(35, 70, n=3, temperature=0.5, top_k=1)
    with prefill.counting(returned_leases=1), decode.counting(loads=1, failed_loads=0):
        choices = decode.post(prefill.lend(body))[1]["choices"]
    assert [choice["token_ids"] for choice in choices] == [single.tokens(prompt(35, 70))] * 3


def test_a_decoder_that_never_comes_frees_the_blocks_and_a_late_one_fails(servers):
    _, prefill, decode = servers
    with prefill.counting(failed_leases=1):
        late = prefill.lend(prompt(40, 70))
        until(lambda: prefill.metric("kv_cache_usage_perc") > 0)
    with decode.counting(failed_loads=1):
        assert decode.post(late)[0] == 500


def test_a_request_that_the_decoder_rejects_gives_its_blocks_back(servers):
    _, prefill, decode = servers
    with prefill.counting(returned_leases=1, failed_leases=0):
        assert decode.post(prefill.lend(prompt(41, 70, max_tokens=100_000)))[0] == 400


def test_an_abort_during_the_prefill(servers):
    _, prefill, _ = servers
    body = prompt(42, 2000, kv_transfer_params={"do_remote_decode": True}, max_tokens=1)
    with prefill.counting(returned_leases=0, failed_leases=0):
        with pytest.raises(TimeoutError):
            prefill.post(body, timeout=2)
        assert prefill.metric("kv_cache_usage_perc") > 0


def test_queued_requests_outlast_the_lease_and_can_be_aborted(servers):
    single, prefill, decode = servers

    def hang_up(body):
        with pytest.raises(TimeoutError):
            decode.post(body, timeout=LEASE_SECONDS * 2.5)

    with (
        prefill.counting(returned_leases=2, failed_leases=0),
        decode.counting(failed_loads=0),
        ThreadPoolExecutor(5) as pool,
    ):
        endless = [prompt(50 + i, 5, max_tokens=2000, ignore_eos=True) for i in range(4)]
        busy = pool.map(hang_up, endless)
        until(lambda: decode.metric("num_requests_running") == 4)
        patient = pool.submit(decode.tokens, prefill.lend(prompt(55, 70)))
        with pytest.raises(TimeoutError):
            decode.post(prefill.lend(prompt(56, 70)), timeout=1)
        list(busy)
        assert patient.result() == single.tokens(prompt(55, 70))


def test_an_abort_during_a_load_keeps_the_blocks_until_it_is_final(servers):
    single, prefill, decode = servers
    with prefill.counting(), decode.counting():
        body = prefill.lend(prompt(60, 100))
        prefill.signal(signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError):
                decode.post(body, timeout=1)
            time.sleep(1)
            assert decode.metric("kv_cache_usage_perc") > 0
        finally:
            prefill.signal(signal.SIGCONT)
    check_pair(single, prefill, decode, [prompt(61, 100)])


def test_the_prefill_server_is_killed_and_restarted(servers):
    single, prefill, decode = servers
    orphans = [prefill.lend(prompt(70 + i, 70)) for i in range(2)]
    prefill.kill()
    with decode.counting(failed_loads=2, loads=0):
        assert decode.post(orphans[0])[0] == 500
        prefill.start()
        prefill.ready()
        assert decode.post(orphans[1])[0] == 500
    check_pair(single, prefill, decode, [prompt(72 + i, 90) for i in range(3)])


def test_a_decoder_that_differs_names_the_difference_and_may_recompute(servers, tmp_path):
    single, prefill, _ = servers
    other = "--block-size=64", "--dtype=bfloat16", '--hf-overrides={"rms_norm_eps": 1.1e-05}'
    with Server(tmp_path, "kv_consumer", *other, policy="recompute") as decode:
        decode.ready()
        with prefill.counting(failed_leases=1), decode.counting(failed_loads=1, loaded_bytes=0):
            body = prompt(80, 70, max_tokens=2)
            assert decode.tokens(prefill.lend(body)) == single.tokens(body)
    for log in decode.log, prefill.log:
        assert "dtype: torch.bfloat16 here, torch.float32 there" in log.read_text()
        assert "block size: 64 here, 32 there" in log.read_text()
        assert "rms_norm_eps: 1.1e-05 here, 1e-05 there" in log.read_text()


def test_unequal_tensor_parallel_sizes(servers, tmp_path):
    single, prefill, decode = servers
    with Server(tmp_path, "kv_both", "--tensor-parallel-size=3") as three:
        three.ready()
        # One short request each: ranks that spin for too few cores take seconds for a step.
        check_pair(single, prefill, three, [prompt(90, 100, max_tokens=6)], ranks=(1, 3))
        check_pair(single, three, decode, [prompt(91, 100)], ranks=(3, 1))


def test_mla(tmp_path):
    """No public model with MLA is small, so this one has random weights."""
    torch.manual_seed(0)
    config = transformers.DeepseekV2Config(
        vocab_size=len(TOKENIZER),
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=2,
        first_k_dense_replace=2,
        num_attention_heads=16,
        num_key_value_heads=16,
        q_lora_rank=None,
        initializer_range=0.1,
    )
    model = tmp_path / "model"
    transformers.DeepseekV2ForCausalLM(config).save_pretrained(model)
    TOKENIZER.save_pretrained(model)
    with (
        Server(tmp_path, "kv_producer", "--block-size=16", model=model) as prefill,
        Server(tmp_path, "kv_consumer", "--block-size=16", model=model) as decode,
    ):
        prefill.ready()
        decode.ready()
        # On the CPU, MLA's results depend on the batch, and its prefill and decode kernels differ.
        # So requests go one at a time, and the pair starts from the single server's first token.
        for seed in range(4):
            body = prompt(seed, 32 + 48 * seed)
            first, *rest = prefill.tokens(body)
            body |= {"prompt": [*body["prompt"], first], "max_tokens": len(rest)}
            with decode.counting(local_compute=1, loaded_bytes=2 * (32 + 48 * seed) * 576 * 4):
                assert decode.tokens(prefill.lend(body)) == rest


def test_the_example(servers, tmp_path):
    ports = [free_port() for _ in range(3)]
    command = [sys.executable, str(EXAMPLES / "vllm_pair.py"), MODEL, *ARGUMENTS]
    command += [
        f"--{a}={b}" for a, b in zip(["port", "prefill-port", "decode-port"], ports, strict=True)
    ]
    chat = {"messages": [{"role": "user", "content": "Name three seas."}], "temperature": 0}
    chat["max_tokens"] = 12
    with Process(command, ports[0], tmp_path / "log") as pair:
        pair.wait_for("The pair serves")
        ours, theirs = (
            each.post(chat, path="/v1/chat/completions")[1] for each in (pair, servers[0])
        )
        assert ours["choices"][0]["message"] == theirs["choices"][0]["message"]
        pair.wait_for("Reading from")
        pair.process.terminate()
        assert pair.process.wait(60) == 0
