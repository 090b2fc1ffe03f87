"""All that differs between the releases of vLLM that the connector supports."""

from __future__ import annotations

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
