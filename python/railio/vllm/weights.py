"""A weight-transfer engine for vLLM, and its trainer's side.

    vllm serve MODEL --weight-transfer-config '{"backend": "railio"}'

docs/weights.md is the guide.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from vllm.distributed.weight_transfer import base
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)

from .. import IOEngine, weights
from . import _releases, register
from ._options import with_host

# A worker has two buffers of this size, or of that of the largest tensor.
BUCKET_BYTES = 256 << 20
ALIGNMENT = 256


def _start_engine(name: str, options: Mapping[str, Any]) -> IOEngine:
    if not (options.get("secret") or os.environ.get("RAILIO_SECRET")):
        raise ValueError(
            "railio's weight transfer needs a secret that the trainer and all servers share, since "
            "its tickets hold no key; set RAILIO_SECRET to a long random text"
        )
    return IOEngine(name, **with_host(options))


@dataclass
class RailioInitInfo(base.WeightTransferInitInfo):
    bucket_bytes: int = BUCKET_BYTES


@dataclass
class RailioUpdateInfo(base.WeightTransferUpdateInfo):
    tickets: list[str]

    def __post_init__(self) -> None:
        # A path would let whoever can reach the server's port have it read any file.
        if not isinstance(self.tickets, list) or not all(map(weights.is_ticket, self.tickets)):
            raise ValueError("tickets is a list of those that railio.weights.publish gives")


@dataclass
class _Bucket:
    tensors: dict[str, torch.Tensor]
    # It keeps the plan for the next version.
    publication: weights.Publication | None = None


def _buckets(infos: Mapping[str, weights.TensorInfo], most: int, device: Any) -> list[_Bucket]:
    """Neighbours lie in different buffers, so one is relayed while the next is loaded."""
    dtypes = {name: getattr(torch, info.dtype) for name, info in infos.items()}
    sizes = {name: math.prod(info.shape) * dtypes[name].itemsize for name, info in infos.items()}
    room = max(min(most, sum(sizes.values()) + ALIGNMENT * len(sizes)), *sizes.values(), 1)
    buffers = [torch.empty(room, dtype=torch.uint8, device=device) for _ in range(2)]
    buckets: list[_Bucket] = []
    used = 0
    for name, size in sizes.items():
        if not buckets or used + size > room:
            buckets.append(_Bucket({}))
            used = 0
        view = buffers[len(buckets) % 2][used : used + size].view(dtypes[name])
        buckets[-1].tensors[name] = view.view(infos[name].shape)
        used += -(-size // ALIGNMENT) * ALIGNMENT
    return buckets


class RailioWeightTransferEngine(base.WeightTransferEngine):
    """Loads a checkpoint's tensors a bucket at a time, and gives them to the model's own loader."""

    init_info_cls = RailioInitInfo
    update_info_cls = RailioUpdateInfo

    _engine: IOEngine | None = None
    _infos: dict[str, weights.TensorInfo]
    _buckets: list[_Bucket]

    def init_transfer_engine(self, init_info: RailioInitInfo) -> None:
        self.shutdown()
        self._bucket_bytes = int(init_info.bucket_bytes)
        self._engine = _start_engine(f"vllm-weights-{os.getpid()}", {})

    def start_weight_update(self) -> None:
        _releases.start_reload(self.model)

    def update_weights(self, update_info: dict[str, Any]) -> None:
        try:
            self.receive_weights(self.parse_update_info(update_info))
        except BaseException:
            # Otherwise the next update would count this one's parts of a fused layer as its own.
            with contextlib.suppress(Exception):
                _releases.abandon_reload(self.model, self.model_config, self.device)
            raise
        # The base class does this even where there is no accelerator, and fails.
        if self.device.type != "cpu":
            torch.accelerator.synchronize()

    def receive_weights(self, update_info: RailioUpdateInfo) -> None:
        if self._engine is None:
            raise RuntimeError("call init_weight_transfer_engine before update_weights")
        infos = weights.describe(self._engine, update_info.tickets)
        if infos != self._infos:
            self._infos, self._buckets = infos, _buckets(infos, self._bucket_bytes, self.device)
        with _releases.partial_loads():
            for bucket in self._buckets:
                bucket.publication = weights.load(self._engine, update_info.tickets, bucket.tensors)
                # The loader may keep or change what it is given, while peers still read the bucket.
                self.model.load_weights((name, x.clone()) for name, x in bucket.tensors.items())

    def finish_weight_update(self) -> None:
        _releases.finish_reload(self.model, self.model_config, self.device)
        if self.device.type != "cpu":
            # The KV cache may need a GPU's memory back.
            self._drop_buckets()
            return
        # On a CPU the output layer has a packed copy, which no load renews if its weight is tied.
        for layer in self.model.modules():
            if isinstance(layer, ParallelLMHead) and isinstance(
                layer.quant_method, UnquantizedEmbeddingMethod
            ):
                layer.quant_method.process_weights_after_loading(layer)

    def _drop_buckets(self) -> None:
        self._infos, self._buckets = {}, []

    def shutdown(self) -> None:
        if self._engine is not None:
            self._engine.close()
        self._engine = None
        self._drop_buckets()


@dataclass
class RailioTrainerInitInfo(base.TrainerInitInfo):
    """`options` are those of the trainer's engines, and `group` has all the trainer's ranks.

    With `keep_registered`, a module's parameters stay registered between updates, so that the plans
    are reused. They must then not be offloaded or freed.
    """

    backend: ClassVar[str] = "railio"

    bucket_bytes: int = BUCKET_BYTES
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    group: Any = None
    keep_registered: bool = False


def _own_parameters(model: torch.nn.Module) -> dict[str, Any]:
    for module in model.modules():
        # After a forward pass, FSDP2 shows buffers that it gathered and will free.
        if isinstance(module, FSDPModule):
            module.reshard()
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if not isinstance(parameter, DTensor) or parameter.device_mesh.get_coordinate() is not None
    }


class RailioTrainerEngine(base.TrainerWeightTransferEngine):
    """Each rank publishes what it holds, and rank 0 sends the tickets to the servers."""

    init_info_cls = RailioTrainerInitInfo

    def __init__(self, init_info: RailioTrainerInitInfo, client: Any, source: Any) -> None:
        super().__init__(client=client, source=source, is_sender=init_info.is_sender)
        self.rank, self._group = init_info.rank, init_info.group
        self._engine = _start_engine(f"trainer-{init_info.rank}", init_info.options)
        self._keeps = init_info.keep_registered and type(source) is base.ModuleSource
        self._version = 0
        self._last: weights.Publication | None = None

    @classmethod
    def trainer_init(
        cls, init_info: RailioTrainerInitInfo, *, client: Any, source: Any = None
    ) -> RailioTrainerEngine:
        if source is None:
            raise ValueError("railio's weight transfer needs a WeightSource")
        engine = cls(init_info, client, source)
        if engine.is_sender:
            client.init_weight_transfer_engine({"bucket_bytes": init_info.bucket_bytes})
        return engine

    def _gather(self, own: object) -> list[Any]:
        if not torch.distributed.is_initialized():
            return [own]
        gathered = [None] * torch.distributed.get_world_size(self._group)
        torch.distributed.all_gather_object(gathered, own, self._group)
        return gathered

    @contextlib.contextmanager
    def _together(self) -> Iterator[None]:
        """All ranks leave at once, and fail if one does."""
        try:
            yield
        except Exception as error:
            self._gather(f"rank {self.rank}: {error}")
            raise
        if failures := [text for text in self._gather(None) if text]:
            raise RuntimeError(f"the weight update failed on {failures[0]}")

    def _own_tensors(self) -> dict[str, Any]:
        if type(self.source) is base.ModuleSource:
            # Its iterators would gather DTensors that can be read where they lie.
            return _own_parameters(self.source._module)
        # A source may reuse a buffer for its next tensor.
        return {name: x.clone() for name, x in _releases.whole_tensors(self.source, self.rank)}

    def send_weights(self) -> None:
        self._version += 1
        with contextlib.ExitStack() as stack:
            with self._together():
                publication = weights.publish(self._engine, self._own_tensors(), self._version)
                stack.enter_context(publication)
            self._last = publication if self._keeps else None
            tickets = self._gather(publication.ticket)
            with self._together():
                if self.is_sender:
                    self.client.start_weight_update()
                    self.client.update_weights({"tickets": tickets})
                    self.client.finish_weight_update()

    def shutdown(self) -> None:
        self._last = None
        self._engine.close()


register()
