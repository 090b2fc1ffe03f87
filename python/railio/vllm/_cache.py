"""Reads a layout off vLLM's tensors and configuration."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import torch
import vllm
from vllm.config import ModelConfig, VllmConfig
from vllm.v1.kv_cache_interface import KVCacheConfig, MambaSpec

from . import _releases
from ._layout import Layer, Layout, flattened
from ._scheduler import Group

_MANAGERS = (
    "FullAttentionManager",
    "SlidingWindowManager",
    "ChunkedLocalAttentionManager",
    "MambaManager",
)
_NOT_IN_THE_CACHE = frozenset(
    {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache"}
    | {"bos_token_id", "eos_token_id", "id2label", "label2id"}
)


def check_supported(config: VllmConfig, cache: KVCacheConfig) -> None:
    parallel, groups = config.parallel_config, cache.transfer_groups
    is_staged = parallel.pipeline_parallel_size > 1
    sleeps = config.model_config.enable_sleep_mode
    for present, what in [
        (
            is_staged and config.kv_transfer_config.is_kv_consumer,
            "pipeline parallelism on a decoder",
        ),
        (parallel.decode_context_parallel_size > 1, "decode context parallelism"),
        (parallel.prefill_context_parallel_size > 1, "prefill context parallelism"),
        (config.num_prefill_lookahead_tokens > 1, "multi-module MTP"),
        (sleeps and not _releases.ANNOUNCES_SLEEP, "sleep mode in this release of vLLM"),
        (not any(group.layer_names for group in groups), "a model or a stage with no cache"),
        (any(group.host_resident for group in groups), "a cache that is partly on the host"),
        (any(map(_releases.replays_window, groups)), "a sliding window that is replayed"),
    ]:
        if present:
            raise ValueError(f"RailioConnector does not support {what}")


def groups_of(managers: Sequence[Any]) -> list[Group]:
    """A spec's type does not tell which blocks are kept, so the managers are asked."""
    names = [type(manager).__name__ for manager in managers]
    if others := sorted(set(names).difference(_MANAGERS)):
        raise ValueError(f"RailioConnector does not support a cache under {', '.join(others)}")
    return [
        Group(manager.block_size, manager.get_num_skipped_tokens, name == _MANAGERS[0])
        for manager, name in zip(managers, names, strict=True)
    ]


def name_of(model: ModelConfig) -> str:
    return str(
        model.model if model.revision in (None, "main") else f"{model.model}@{model.revision}"
    )


def _traits(config: VllmConfig) -> dict[str, Any]:
    model = config.model_config
    # With LongRoPE, max_model_len picks the scaling factors of every position.
    is_longrope = "longrope" in str(getattr(model.hf_text_config, "rope_parameters", None))
    # With `hf_overrides` applied. Most settings affect the cache, so only known ones are left out.
    settings = model.hf_config.to_dict() | {
        "online quantization": model.quantization_config,
        "model_class_overrides": model.model_class_overrides,
        "code_revision": model.code_revision,
    }
    return flattened(settings, _NOT_IN_THE_CACHE) | {
        "quantization": model.quantization,
        "max_model_len, with LongRoPE": model.max_model_len if is_longrope else None,
        "sliding window": model.get_sliding_window(),
        "model implementation": model.architecture,
        "pooling or generation": model.runner_type,
        "layers left unquantized": sorted(config.cache_config.kv_cache_dtype_skip_layers),
        "non-causal attention": config.attention_config.use_non_causal,
        "indexer dtype": config.attention_config.indexer_kv_dtype,
        "fast prefill": config.cache_config.kv_sharing_fast_prefill,
        "dtype": str(model.dtype),
        "KV cache dtype": config.cache_config.cache_dtype,
        "block size": config.cache_config.block_size,
        "vLLM release": vllm.__version__.partition("+")[0],
    }


def _encoding(config: VllmConfig, name: str, spec: Any) -> str:
    if isinstance(spec, MambaSpec):
        return f"{spec.shapes} {spec.dtypes} {os.environ.get('VLLM_SSM_CONV_STATE_LAYOUT', '')}"
    module = config.compilation_config.static_forward_context[name]
    # The CPU backend packs a page in one way for each instruction set.
    return f"{module.get_attn_backend().get_name()} {getattr(module, 'isa', '')}"


def layout_of(
    config: VllmConfig, cache: KVCacheConfig, tensors: dict[str, torch.Tensor], rank: int
) -> tuple[dict[str, torch.Tensor], Layout]:
    """The allocations to register, and this rank's layout."""
    groups = [_releases.layer_specs(group) for group in cache.transfer_groups]
    specs = {name: spec for group in groups for name, spec in group.items()}
    buffers, layers = describe([{n: tensors[n] for n in each} for each in groups], cache.num_blocks)
    for name, layer in layers.items():
        layers[name] = layer._replace(encoding=_encoding(config, name, specs[name]).strip())
    sliceable = not any(isinstance(s, MambaSpec) or s.num_head_slots for s in specs.values())
    ranks = config.parallel_config.tensor_parallel_size
    return buffers, Layout(rank, ranks, _traits(config), layers, sliceable)


def describe(
    groups: Sequence[dict[str, torch.Tensor]], blocks: int
) -> tuple[dict[str, torch.Tensor], dict[str, Layer]]:
    """The allocations to register, and where each layer's [block, head, token, cell] view lies.

    Layers may interleave in one allocation. A region for each would pin it many times over.
    """
    regions: dict[int, str] = {}
    buffers: dict[str, torch.Tensor] = {}
    layers: dict[tuple[int, int], tuple[str, Layer]] = {}
    tensors = [(group, *item) for group, each in enumerate(groups) for item in each.items()]
    for group, name, tensor in tensors:
        if tensor.ndim != 4 or tensor.stride(3) != 1 or tensor.shape[0] % blocks:
            raise ValueError(
                f"RailioConnector cannot read the layout of {name}: shape {tuple(tensor.shape)}, "
                f"strides {tensor.stride()}, for {blocks} blocks"
            )
        storage, item = tensor.untyped_storage(), tensor.element_size()
        region = regions.setdefault(storage.data_ptr(), f"kv.{len(regions)}")
        buffers[region] = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        count, heads, tokens, cell = tensor.shape
        part, head, token = (stride * item for stride in tensor.stride()[:3])
        parts, offset = count // blocks, tensor.storage_offset() * item
        strides = parts * part, part, head, token
        layer = Layer(region, offset, parts, heads, tokens, cell * item, *strides, group)
        # Layers that share a cache are read once. Groups overlay the same bytes, with other blocks.
        layers.setdefault((group, tensor.data_ptr()), (name, layer))
    return buffers, dict(layers.values())
