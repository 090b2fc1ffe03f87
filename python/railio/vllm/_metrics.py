"""The connector's counters, in vLLM's log and on its /metrics page."""

from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

MEANINGS = {
    "loads": "Loads from a prefill server that succeeded, on each rank",
    "failed_loads": "Loads from a prefill server that failed, on each rank",
    "loaded_bytes": "KV cache read from prefill servers",
    "returned_leases": "Lent requests that a decoder read or gave back, on each rank",
    "failed_leases": "Lent requests that expired, or whose decoder failed, on each rank",
}


class Counts(KVConnectorStats):
    def reset(self) -> None:
        self.data.clear()

    def aggregate(self, other: KVConnectorStats) -> "Counts":
        self.data.update(Counter(self.data) + Counter(other.data))
        return self

    def reduce(self) -> dict[str, int]:
        return dict(self.data)

    def is_empty(self) -> bool:
        return not self.data


class Counters(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {}
        for name, meaning in MEANINGS.items():
            counter = self._counter_cls(f"vllm:railio_{name}", meaning, self._labelnames)
            for engine, labels in self.per_engine_labelvalues.items():
                self._counters[name, engine] = counter.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, int], engine_idx: int = 0) -> None:
        for name, count in transfer_stats_data.items():
            self._counters[name, engine_idx].inc(count)
