"""Each kind of cache, through our connector and through vLLM's NixlConnector on our layer."""

import contextlib

import pytest
import torch
import transformers
from servers import TOKENIZER, Server, concurrently, prompt, shim, until

NIXL = {"kv_connector": "NixlConnector", "kv_connector_module_path": None}
ROUTES = {
    # Under the name that Dynamo needs. test_servers.py has the other.
    "connector": ({"kv_connector": "NixlConnector"}, {}),
    "layer": (NIXL, shim("nixl")),
    "real NIXL": (NIXL, {"UCX_NET_DEVICES": "lo"}),
}
# Some end at the edge of a block or of the window.
LENGTHS = [2, 33, 64, 65, 95, 96, 97, 129]
SMALL = {"vocab_size": len(TOKENIZER), "hidden_size": 128, "intermediate_size": 128}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
# No small public model has these caches, so the weights are random.
CONFIGS = {
    "sliding window": transformers.Gemma2Config(
        num_hidden_layers=4, head_dim=64, sliding_window=64, tie_word_embeddings=True, **SMALL
    ),
    "mamba": transformers.GraniteMoeHybridConfig(
        num_hidden_layers=3,
        layer_types=["mamba", "attention", "mamba"],
        num_local_experts=0,
        shared_intermediate_size=128,
        mamba_n_heads=4,
        mamba_d_head=64,
        mamba_d_state=16,
        **SMALL,
    ),
}


@contextlib.contextmanager
def pair(folder, route, kind, **model):
    config, variables = ROUTES[route]
    variables = variables | {"VLLM_SSM_CONV_STATE_LAYOUT": "DS"}
    # On a CPU, vLLM's Mamba fails where it would keep a state for the prefix cache.
    arguments = ["--dtype=bfloat16", "--no-enable-prefix-caching"] * (kind == "mamba")
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(
                Server(folder, role, *arguments, config=config, variables=variables, **model)
            )
            for role in ("kv_producer", "kv_consumer")
        ]
        for server in servers:
            server.ready()
            assert ("runs on railio" in server.log.read_text()) == (route == "layer")
        yield servers


def through(prefill, decode, bodies):
    """One at a time, since in bfloat16 a result depends on its batch."""

    def loaded():
        return decode.metric("prompt_tokens_by_source_total", "external_kv_transfer")

    least = loaded() + sum(len(body["prompt"]) - 1 for body in bodies)
    tokens = [decode.tokens(prefill.lend(body)) for body in bodies]
    until(lambda: loaded() >= least)
    until(lambda: prefill.metric("kv_cache_usage_perc") == 0)
    return tokens


def alone(server, bodies):
    """The salt keeps it from using what the pair has cached."""
    return concurrently(server.tokens, [body | {"cache_salt": "alone"} for body in bodies])


@pytest.fixture(scope="module", params=list(CONFIGS))
def hybrid(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("hybrid")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind])
    # With large embeddings that are tied to the output, it would only repeat its last token.
    model.get_input_embeddings().weight.data *= 0.05
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    bodies = [prompt(seed, length, ignore_eos=True) for seed, length in enumerate(LENGTHS)]
    if kind != "mamba":
        return kind, folder, bodies, None
    # Its output through any pair differs a little from one server's.
    with pair(folder, "real NIXL", kind, model=folder) as servers:
        return kind, folder, bodies, through(*servers, bodies)


@pytest.mark.parametrize("route", ["connector", "layer"])
def test_a_hybrid_model(hybrid, route, tmp_path):
    kind, model, bodies, expected = hybrid
    with pair(tmp_path, route, kind, model=model) as (prefill, decode):
        found = through(prefill, decode, bodies)
        assert found == (expected or alone(prefill, bodies))
        assert len({tuple(tokens) for tokens in found}) > len(bodies) / 2
        if route == "connector":
            assert decode.metric("railio_loads_total") == len(bodies)


def test_a_dense_model_on_the_layer_through_aborts_and_a_restart(tmp_path):
    with pair(tmp_path, "layer", "dense") as (prefill, decode):

        def check(*seeds):
            bodies = [prompt(seed, 33 + 40 * i) for i, seed in enumerate(seeds)]
            assert through(prefill, decode, bodies) == alone(prefill, bodies)

        check(0, 1, 2)
        with pytest.raises(TimeoutError):
            decode.post(prefill.lend(prompt(3, 70, max_tokens=1900, ignore_eos=True)), timeout=0.05)
        check(4)
        orphan = prefill.lend(prompt(5, 70))
        prefill.kill()
        assert decode.post(orphan)[0] == 500
        prefill.start()
        prefill.ready()
        check(6, 7)
        until(lambda: decode.metric("kv_cache_usage_perc") == 0)


def test_a_pipeline_on_the_prefill_server(tmp_path):
    # A stage gets its buffers in the warm-up, which the CPU backend makes only if it is to compile.
    staged = "--pipeline-parallel-size=2", "--max-num-batched-tokens=64", "--max-num-seqs=4"
    staged += "--no-enforce-eager", '--compilation-config={"mode": 1, "backend": "eager"}'
    with (
        Server(tmp_path, "kv_producer", *staged, variables={"TORCHDYNAMO_DISABLE": "1"}) as prefill,
        Server(tmp_path, "kv_consumer") as decode,
    ):
        prefill.ready()
        decode.ready()
        bodies = [prompt(seed, length, max_tokens=6) for seed, length in enumerate([33, 100])]
        with prefill.counting(returned_leases=2 * len(bodies), failed_leases=0):
            assert through(prefill, decode, bodies) == alone(decode, bodies)
