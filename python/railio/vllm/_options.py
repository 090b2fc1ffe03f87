"""The options of an engine that runs beside vLLM."""

import os
from collections.abc import Mapping
from typing import Any


def with_host(options: Mapping[str, Any]) -> dict[str, Any]:
    """It listens on vLLM's address, unless `options` or RAILIO_HOST name another."""
    if "RAILIO_HOST" in os.environ:
        return dict(options)
    return {"host": os.environ.get("VLLM_HOST_IP") or None, **options}
