"""The newest vLLM, which has no CPU build: its real scheduler and cache manager, on host tensors.

In place of a model, each step writes a value that depends on the request's tokens so far, and
checks all that its attention or its state would read.
"""

import contextlib
import itertools
import sys
import time
import zlib
from types import SimpleNamespace

import pytest
import torch
import vllm
from railio.vllm import RailioConnector, _connector
from vllm import EngineArgs, SamplingParams
from vllm.config.kv_transfer import KVCacheAccess, KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.platforms import current_platform
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core import kv_cache_utils as utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

MODEL, BLOCK, WINDOW = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 32
ATTENTION = interface.AttentionSpec(BLOCK, num_kv_heads=2, head_size=8, dtype=torch.float32)
STATE = interface.MambaSpec(BLOCK, shapes=((512,),), dtypes=(torch.float32,))
FULL = managers.FullAttentionManager.layer_config(ATTENTION)
SLIDING = managers.SlidingWindowManager.layer_config(ATTENTION, sliding_window=WINDOW)
MAMBA = managers.MambaManager.layer_config(STATE, enable_prefix_caching=True)
MODELS = {
    "dense": [FULL, FULL],
    "only windows": [SLIDING, SLIDING],
    "windows": [FULL, SLIDING, SLIDING],
    "mamba": [MAMBA, FULL, MAMBA],
}
NAMES = map("request-{}".format, itertools.count())


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    # vLLM inspects a model in another process, which must find this release too.
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    # The CPU platform demands Triton, for kernels that are never run here.
    monkeypatch.setattr(current_platform, "check_and_update_config", lambda config: None)
    monkeypatch.setenv("RAILIO_SECRET", "a secret of the tests")
    monkeypatch.setattr(_connector, "get_tensor_model_parallel_rank", lambda: 0)
    stage = SimpleNamespace(world_size=1, rank_in_group=0)
    monkeypatch.setattr(_connector, "get_pp_group", lambda: stage)
    utils.init_none_hash(sha256)


def value(layer, tokens):
    return zlib.crc32(repr((layer, list(tokens))).encode()) % 1_000_000 + 1


class Engine:
    def __init__(self, kind, role, **options):
        transfer = KVTransferConfig(
            kv_connector="RailioConnector",
            kv_connector_module_path="railio.vllm",
            kv_role=role,
            kv_connector_extra_config=options,
        )
        config = EngineArgs(
            MODEL,
            block_size=BLOCK,
            max_model_len=512,
            max_num_batched_tokens=48,
            max_num_seqs=8,
            async_scheduling=False,
            enforce_eager=True,
            kv_transfer_config=transfer,
        ).create_engine_config()
        self.layers = {f"layers.{i}.mixer": each for i, each in enumerate(MODELS[kind])}
        backend = SimpleNamespace(get_name=lambda: "host tensors")
        for name in self.layers:
            module = SimpleNamespace(get_attn_backend=lambda: backend)
            config.compilation_config.static_forward_context[name] = module
        layout = resolve_kv_cache_layout(config, [["LBHNC"]], self.layers.values())
        groups = planning.get_global_kv_cache_groups(config, [self.layers])
        ours, [workers] = planning.plan_kv_cache(config, [self.layers], [1 << 20], groups)
        config.cache_config.num_gpu_blocks = ours.num_blocks
        sizes = utils.resolve_kv_cache_block_sizes(ours, config)
        for each in ours, workers:
            each.hash_block_size = sizes[1]
            each.cache_hit_alignment_tokens = utils.resolve_cache_hit_alignment_tokens(
                ours, config, *sizes
            )
        self.groups = ours.kv_cache_groups
        self.scheduler = Scheduler(config, ours, StructuredOutputManager(config), *sizes)
        self.caches = allocate_kv_cache(workers, torch.device("cpu"), layout)
        self.worker = RailioConnector(config, KVConnectorRole.WORKER, workers)
        self.worker.register_kv_caches(self.caches)
        handshake = {(0, 0): self.worker.get_handshake_metadata()}
        self.scheduler.connector.set_xfer_handshake_metadata_pp_aware(handshake)
        self.hasher = utils.get_request_block_hasher(sizes[1], sha256, 0)
        self.free_at_rest = self.free_blocks()
        self.answers, self.computed = {}, {}

    def close(self):
        self.worker.shutdown()

    def free_blocks(self):
        return self.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()

    def add(self, tokens, params, count=1):
        sampling = SamplingParams(max_tokens=count, extra_args={"kv_transfer_params": params})
        request = Request(next(NAMES), list(tokens), sampling, None, block_hasher=self.hasher)
        self.scheduler.add_request(request)
        return request.request_id

    def forward(self, request, start, end):
        tokens = request.all_token_ids
        tables = self.scheduler.kv_cache_manager.get_block_ids(request.request_id)
        for group, table in zip(self.groups, tables, strict=True):
            for name in group.layer_names:
                cache = self.caches[name].view(torch.float32)
                if self.layers[name] is MAMBA:
                    last = cache[table[(start - 1) // BLOCK]]
                    assert start == 0 or (last == value(name, tokens[:start])).all()
                    cache[table[(end - 1) // BLOCK]] = value(name, tokens[:end])
                    continue
                first = max(0, start - WINDOW + 1) if self.layers[name] is SLIDING else 0
                for at in range(first, end):
                    cell = cache[table[at // BLOCK], :, at % BLOCK]
                    if at >= start:
                        cell[:] = value(name, tokens[: at + 1])
                    assert (cell == value(name, tokens[: at + 1])).all()

    def step(self):
        step = self.scheduler.schedule()
        self.worker.bind_connector_metadata(step.kv_connector_metadata)
        sampled = {}
        for name, count in step.num_scheduled_tokens.items():
            request = self.scheduler.requests[name]
            end = request.num_computed_tokens
            self.forward(request, end - count, end)
            self.computed[name] = self.computed.get(name, 0) + count
            sampled[name] = [7] * (end >= request.num_tokens)
        ended = self.worker.get_transfer_results(set())
        news = KVConnectorOutput(
            finished_sending=ended.finished_sending,
            finished_recving=ended.finished_recving,
            failed_recving=ended.failed_recving,
        )
        output = ModelRunnerOutput(
            req_ids=list(sampled),
            sampled_token_ids=list(sampled.values()),
            kv_connector_output=news,
        )
        for outputs in self.scheduler.update_from_output(step, output).values():
            self.answers |= {each.request_id: each for each in outputs.outputs if each.finished}


class Pair:
    def __init__(self, prefill, decode):
        self.prefill, self.decode = self.engines = prefill, decode

    def run_until(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            for engine in self.engines:
                engine.step()

    def lend(self, tokens):
        name = self.prefill.add(tokens, {"do_remote_decode": True})
        self.run_until(lambda: name in self.prefill.answers)
        return self.prefill.answers[name].kv_transfer_params

    def serve(self, tokens, params):
        """How it ended, and how many tokens the decoder computed."""
        name = self.decode.add(tokens, params, count=3)
        self.run_until(lambda: name in self.decode.answers)
        self.settle()
        return str(self.decode.answers[name].finish_reason), self.decode.computed.get(name, 0)

    def settle(self):
        self.run_until(lambda: all(e.free_blocks() == e.free_at_rest for e in self.engines))


@pytest.fixture(params=list(MODELS))
def pair(request):
    with (
        contextlib.closing(Engine(request.param, "kv_producer")) as prefill,
        contextlib.closing(Engine(request.param, "kv_consumer")) as decode,
    ):
        yield Pair(prefill, decode)


def test_it_is_the_newest_release_and_gets_a_cache_that_can_be_shared(pair):
    assert vllm.__version__.startswith("0.36.")
    assert (
        RailioConnector.kv_cache_access(None) == KVCacheAccess.REGISTERS | KVCacheAccess.LEGACY_IPC
    )
    assert pair.decode.worker.supports_transfer_polling


def test_a_decoder_computes_only_the_last_token_at_every_length(pair):
    for length in [*range(1, 4), *range(15, 19), *range(30, 35), *range(46, 51), 97, 150]:
        tokens = [length, *range(1, length)]
        assert pair.serve(tokens, pair.lend(tokens)) == ("length", 3)
    assert not any(cache[0].any() for cache in pair.decode.caches.values())


def test_a_prompt_that_extends_a_cached_one(pair):
    for length in 65, 70, 130:
        assert pair.serve(range(length), pair.lend(range(length))) == ("length", 3)


def test_aborted_requests_leave_no_blocks(pair):
    name = pair.prefill.add(range(200), {"do_remote_decode": True})
    pair.prefill.step()
    pair.prefill.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
    for steps in 0, 1:
        tokens = range(steps + 1, 90)
        name = pair.decode.add(tokens, pair.lend(tokens), count=3)
        for _ in range(steps):
            pair.decode.step()
        pair.decode.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
        pair.settle()
    assert pair.serve(range(5, 90), pair.lend(range(5, 90))) == ("length", 3)


def test_a_prefill_that_is_preempted_lends_its_new_blocks(pair):
    scheduler = pair.prefill.scheduler
    name = pair.prefill.add(range(150), {"do_remote_decode": True})
    for _ in range(2):
        pair.prefill.step()
    assert scheduler.reset_prefix_cache(reset_running_requests=True)
    assert scheduler.requests[name].status == RequestStatus.PREEMPTED
    pair.run_until(lambda: name in pair.prefill.answers)
    assert pair.serve(range(150), pair.prefill.answers[name].kv_transfer_params) == ("length", 3)


def test_sleep_ends_old_tickets_and_no_later_one(pair):
    assert pair.serve(range(40), pair.lend(range(40))) == ("length", 3)
    old = pair.lend(range(1, 40))
    for engine in pair.engines:
        engine.worker.unregister_kv_caches()
        engine.worker.restore_kv_caches()
    assert pair.serve(range(1, 40), old) == ("error", 0)
    assert pair.serve(range(2, 40), pair.lend(range(2, 40))) == ("length", 3)


def test_the_settings_of_the_nixl_connector_are_refused_at_the_start():
    with pytest.raises(ValueError, match="remove num_threads, backends from"):
        Engine(next(iter(MODELS)), "kv_producer", backends=["UCX"], num_threads=4)
