"""A KV connector for vLLM, with which a decode server reads a prefill server's cache.

    --kv-transfer-config '{"kv_connector": "RailioConnector",
                           "kv_connector_module_path": "railio.vllm", "kv_role": "kv_producer"}'

docs/vllm.md is the guide. `railio.vllm.weights` updates a server's weights.
"""

import contextlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._connector import RailioConnector
    from ._connector import RailioConnector as NixlConnector

# Dynamo accepts only names that it knows, and vLLM looks a name up in this module first.
__all__ = ["NixlConnector", "RailioConnector"]


def register() -> None:
    """Names the weight-transfer backend "railio". vLLM calls this through an entry point."""
    from vllm.distributed.weight_transfer import factory

    for registry, name in (
        (factory.WeightTransferEngineFactory, "RailioWeightTransferEngine"),
        (factory.WeightTransferTrainerFactory, "RailioTrainerEngine"),
    ):
        # A second registration is refused, and plug-ins may be loaded more than once.
        with contextlib.suppress(ValueError):
            registry.register_engine("railio", f"{__name__}.weights", name)


def __getattr__(name: str) -> object:
    # On demand, since the parts that move the cache work without vLLM.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._connector import RailioConnector

    return RailioConnector
