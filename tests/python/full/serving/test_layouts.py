"""Caches as vLLM itself lays them out, against the NumPy reference."""

import functools
import math

import numpy as np
import pytest
import torch
from railio.vllm._cache import describe
from ranks import LAYERS, LAYOUTS, Server, check_move
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.kv_cache_layout import KVCacheLayout

BLOCK = 32


def vllm_cache(order, blocks, heads, spec=interface.FullAttentionSpec, kernel_block=None, **more):
    layout = KVCacheLayout[order]
    spec = spec(block_size=BLOCK, num_kv_heads=heads, head_size=16, dtype=torch.bfloat16, **more)
    layer, block, *_ = interface.compute_layout_strides(spec, blocks, LAYERS, layout)
    raw = torch.zeros(LAYERS * blocks * spec.page_size_bytes, dtype=torch.int8)
    names = [f"layer.{i}" for i in range(LAYERS)]
    placement = interface.KVCacheTensor(len(raw), names, layer, block)
    views = interface.create_kv_cache_views(raw, spec, blocks, layout, placement, kernel_block)
    buffers, layers = describe(
        [dict(zip(names, views, strict=True)) | {"shared": views[0]}], blocks
    )
    assert len(buffers) == 1 and list(layers) == names

    first = views[0].view(torch.uint8).unflatten(0, (blocks, -1)).transpose(1, 2)
    strides = views[1].data_ptr() - views[0].data_ptr(), *first.stride()
    whole = np.lib.stride_tricks.as_strided(first.numpy(), (LAYERS, *first.shape), strides)
    assert math.prod(whole.shape) == LAYERS * blocks * spec.unpadded_page_size_bytes
    return whole, buffers, layers


def test_no_layout_is_left_out():
    assert sorted(layout.name for layout in KVCacheLayout) == sorted(LAYOUTS)


@pytest.mark.parametrize("order", LAYOUTS)
@pytest.mark.parametrize("ranks", [(1, 1), (1, 2), (4, 2), (8, 1), (2, 8)])
def test_each_layout_with_unequal_sizes(order, ranks):
    with (
        Server(ranks[0], 4, order, cache=vllm_cache) as prefill,
        Server(ranks[1], 4, order, blocks=7, cache=vllm_cache) as decode,
    ):
        check_move(prefill, decode)


@pytest.mark.parametrize(
    ("heads", "order", "kind"),
    [
        (4, "LBHNC", {"kernel_block": 16}),
        (4, "LBNHC", {"kernel_block": 8}),
        (4, "BLHNC", {"page_size_padded": 16384}),
        (1, "LBHNC", {"spec": interface.MLAAttentionSpec}),
        (1, "BLNHC", {"spec": interface.MLAAttentionSpec, "alignment": 576}),
    ],
)
def test_kernel_blocks_padding_and_mla(heads, order, kind):
    cache = functools.partial(vllm_cache, **kind)
    with (
        Server(2, heads, order, cache=cache) as prefill,
        Server(4, heads, order, blocks=7, cache=cache) as decode,
    ):
        check_move(prefill, decode)
