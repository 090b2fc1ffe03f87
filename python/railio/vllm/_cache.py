"""Reads a layout off vLLM's tensors and configuration."""

from __future__ import annotations

from typing import Any

import torch
import vllm
from vllm.config import ModelConfig, VllmConfig
from vllm.v1.kv_cache_interface import (
    FullAttentionSpec,
    KVCacheConfig,
    MLAAttentionSpec,
    iter_layer_specs,
)

from ._layout import Layer, flattened

_NOT_IN_THE_CACHE = frozenset(
    {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache"}
    | {"bos_token_id", "eos_token_id", "id2label", "label2id"}
)


def check_supported(config: VllmConfig, cache: KVCacheConfig) -> None:
    parallel = config.parallel_config
    specs = {type(spec) for spec in layer_specs(cache)} - {FullAttentionSpec, MLAAttentionSpec}
    for present, what in [
        (parallel.pipeline_parallel_size > 1, "pipeline parallelism"),
        (parallel.decode_context_parallel_size > 1, "decode context parallelism"),
        (parallel.prefill_context_parallel_size > 1, "prefill context parallelism"),
        (config.num_prefill_lookahead_tokens > 1, "multi-module MTP"),
        (config.model_config.enable_sleep_mode, "sleep mode, which moves the cache"),
        (len(cache.kv_cache_groups) != 1, "a model with several kinds of cache, or none"),
        (specs, "a cache of " + ", ".join(spec.__name__ for spec in specs)),
    ]:
        if present:
            raise ValueError(f"RailioConnector does not support {what}")


def layer_specs(cache: KVCacheConfig) -> list[Any]:
    groups = cache.kv_cache_groups
    return [spec for group in groups for spec in iter_layer_specs(group.kv_cache_spec)]


def name_of(model: ModelConfig) -> str:
    return str(
        model.model if model.revision in (None, "main") else f"{model.model}@{model.revision}"
    )


def traits_of(config: VllmConfig, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    model = config.model_config
    # With LongRoPE, max_model_len picks the scaling factors of every position.
    is_longrope = "longrope" in str(getattr(model.hf_text_config, "rope_parameters", None))
    modules = [config.compilation_config.static_forward_context[name] for name in tensors]
    # The CPU backend packs a page in one way for each instruction set.
    backends = {f"{m.get_attn_backend().get_name()} {getattr(m, 'isa', '')}" for m in modules}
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
        "attention backend": ", ".join(sorted(name.strip() for name in backends)),
        "vLLM release": vllm.__version__.partition("+")[0],
    }


def describe(
    tensors: dict[str, torch.Tensor], blocks: int
) -> tuple[dict[str, torch.Tensor], dict[str, Layer]]:
    """The allocations to register, and where each layer's [block, head, token, cell] view lies.

    Layers may interleave in one allocation. A region for each would pin it many times over.
    """
    regions: dict[int, str] = {}
    buffers: dict[str, torch.Tensor] = {}
    layers: dict[int, tuple[str, Layer]] = {}
    for name, tensor in tensors.items():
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
        layer = Layer(
            region, offset, parts, heads, tokens, cell * item, parts * part, part, head, token
        )
        # Layers that share a cache are read once.
        layers.setdefault(tensor.data_ptr(), (name, layer))
    return buffers, dict(layers.values())
