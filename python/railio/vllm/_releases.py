"""All that differs between the releases of vLLM that this package supports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.v1.request import Request

# Older releases move the cache in sleep mode without telling the connector.
ANNOUNCES_SLEEP = hasattr(KVConnectorBase_V1, "unregister_kv_caches")


def layer_specs(group: Any) -> dict[str, Any]:
    """A cache group's specs, by layer."""
    if hasattr(group, "kv_cache_specs"):
        return dict(group.kv_cache_specs)
    spec = group.kv_cache_spec
    return {name: getattr(spec, "kv_cache_specs", {}).get(name, spec) for name in group.layer_names}


def replays_window(group: Any) -> bool:
    return bool(getattr(group, "kv_cache_spec", group).prefix_replay_tokens)


def needs_whole_prompt(request: Request) -> bool:
    """As for prompt logprobs."""
    newer = getattr(request, "skip_reading_external_kv", None)
    return bool(request.skip_reading_prefix_cache if newer is None else newer)


def drop_last_token(request: Request, config: Any, cache: Any) -> None:
    if request.prompt_token_ids is not None:
        del request.prompt_token_ids[-1]
    if request.prompt_embeds is not None:
        request.prompt_embeds = request.prompt_embeds[:-1]
    del request._all_token_ids[-1]
    request.num_prompt_tokens -= 1
    # A second step would move the state past the prompt.
    request.max_tokens = 1
    if hasattr(request, "truncate_block_hashes"):
        request.truncate_block_hashes(cache.hash_block_size, config.num_hash_lookahead_tokens)


def start_reload(model: Any) -> None:
    from vllm.model_executor.model_loader import reload

    (getattr(reload, "start_reload", None) or reload.initialize_layerwise_reload)(model)


def finish_reload(model: Any, config: Any, device: Any) -> None:
    from vllm.model_executor.model_loader import reload

    if hasattr(reload, "finish_reload"):
        reload.finish_reload(model, config, device)
    else:
        reload.finalize_layerwise_reload(model, config)


def abandon_reload(model: Any, config: Any, device: Any) -> None:
    """Only a reload layer by layer keeps anything of its loads."""
    from vllm.model_executor.model_loader import reload

    if not getattr(reload, "reloads_directly", lambda model: False)(model):
        finish_reload(model, config, device)


def partial_loads() -> Any:
    """A context in which a model's loader accepts only some of its weights."""
    try:
        from vllm.model_executor.model_loader.mtp_validation import disable_mtp_completeness_check
    except ImportError:
        return contextlib.nullcontext()
    return disable_mtp_completeness_check()


def whole_tensors(source: Any, rank: int) -> Iterator[tuple[str, Any]]:
    """Those that this rank is to publish. Every rank iterates, since that may be a collective."""
    if hasattr(source, "iter_full"):
        own = {meta.name for meta in source.metadata if rank == (meta.owners or [0])[0]}
        return ((name, tensor) for name, tensor in source.iter_full() if name in own)
    publishes = rank == 0 or source.held_names() is not None
    return ((name, tensor) for name, tensor in source if publishes and tensor is not None)
