"""vLLM's connector interface, over the scheduler's part and the worker's."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.core.kv_cache_manager import KVCacheBlocks, KVCacheManager
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import Request, RequestStatus

from .. import IOEngine, _native
from . import _releases
from ._cache import check_supported, groups_of, layout_of, name_of
from ._metrics import Counters, Counts
from ._options import with_host
from ._scheduler import Scheduler, Tables
from ._worker import Commands, Worker


@dataclass
class _Address(base.KVConnectorHandshakeMetadata):
    endpoint: str
    host: str
    port: int


@dataclass
class _Step(base.KVConnectorMetadata):
    commands: Commands


def _seconds(options: dict[str, Any], name: str, default: float) -> float:
    value = options.pop(name, default)
    if not isinstance(value, int | float) or not 0 < value <= 1e6:
        raise ValueError(f"{name} takes a number of seconds above 0, not {value!r}")
    return value


def _refuse_unknown(options: dict[str, Any]) -> None:
    """The engine would refuse them only once the model has loaded."""
    found = [name for name in options if not _native.is_option(name.lower().replace("-", "_"))]
    if any(name in str(options.get("backends")) for name in ("UCX", "LIBFABRIC")):
        found.append("backends")
    if found:
        raise ValueError(
            f"remove {', '.join(found)} from kv_connector_extra_config, since railio's connector "
            "takes only its own settings and the engine's options, and none of NixlConnector's"
        )


class RailioConnector(base.KVConnectorBase_V1, base.SupportsHMA):
    """A decoder reads each request's blocks under a lease that the prefill server has opened."""

    _cache_hit_source = CacheHitSource.P2P

    def __init__(
        self, vllm_config: VllmConfig, role: base.KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        check_supported(vllm_config, kv_cache_config)
        options = dict(self._kv_transfer_config.kv_connector_extra_config)
        options["secret"] = options.get("secret") or os.environ.get("RAILIO_SECRET")
        if not options["secret"] or not isinstance(options["secret"], str):
            raise ValueError(
                "RailioConnector needs a secret that all servers share, since kv_transfer_params "
                "hold no key; set RAILIO_SECRET to a long random text"
            )
        self._load_timeout = _seconds(options, "load_timeout", 60)
        self._is_producer = self._kv_transfer_config.is_kv_producer
        self._scheduler = Scheduler(
            options["secret"],
            str(options.pop("model_id", None) or name_of(vllm_config.model_config)),
            _seconds(options, "kv_lease_duration", 30),
            self._is_producer,
            self._shorten,
        )
        _refuse_unknown(options)
        self._engine_options = options
        self._worker: Worker | None = None
        self._on_gpu = False

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: VllmConfig) -> str | None:
        """Only a preference: any layout works, and this one keeps a head's tokens together."""
        model = vllm_config.model_config
        return None if model is None or model.use_mla else "LBHNC"

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: object) -> Any:
        """A cache that can grow has no handle by which another process could map it."""
        # Only the releases that call this have the name.
        from vllm.config.kv_transfer import KVCacheAccess

        return KVCacheAccess.REGISTERS | KVCacheAccess.LEGACY_IPC

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Counts:
        return Counts(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Counters:
        return Counters(*arguments)

    # In the scheduler.

    def bind_kv_cache_manager(self, kv_cache_manager: KVCacheManager) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        managers = kv_cache_manager.coordinator.single_type_managers
        groups = self._kv_cache_config.transfer_group_ids
        self._scheduler.groups = groups_of([managers[group] for group in groups])

    def set_xfer_handshake_metadata_pp_aware(
        self, metadata: dict[tuple[int, int], _Address]
    ) -> None:
        if not isinstance(metadata[0, 0], _Address):
            raise ValueError("MultiConnector passes on only its first handshake; list railio first")
        self._address = metadata[0, 0]
        self._scheduler.endpoints = tuple(metadata[rank].endpoint for rank in sorted(metadata))
        self._scheduler.stages = len({stage for stage, _ in metadata})

    def set_xfer_handshake_metadata(self, metadata: dict[int, _Address]) -> None:
        self.set_xfer_handshake_metadata_pp_aware({(0, rank): metadata[rank] for rank in metadata})

    def get_loaded_kv_cache_group_ids(self, request: Request) -> tuple[int, ...]:
        return tuple(self._kv_cache_config.transfer_group_ids)

    def on_new_request(self, request: Request) -> None:
        self._scheduler.arrived(request)

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int, bool]:
        missing = self._scheduler.missing_tokens(request, num_computed_tokens)
        return missing, missing > 0

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        tables = self._moved(blocks.get_block_ids()) if num_external_tokens else ()
        self._scheduler.scheduled(request, tables, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> _Step:
        for name in filter(self._scheduler.is_prefill, scheduler_output.num_scheduled_tokens):
            self._scheduler.allocated(name, self._moved(self._kv_cache_manager.get_block_ids(name)))
        return _Step(self._scheduler.take_commands())

    def request_finished_all_groups(
        self, request: Request, block_ids: Tables
    ) -> tuple[bool, dict[str, Any] | None]:
        ends = RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED
        params = self._scheduler.finished(request, self._moved(block_ids), request.status in ends)
        if params is None:
            return False, None
        # Routers know these names from vLLM's own connectors.
        return True, params | {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_engine_id": self._kv_transfer_config.engine_id,
            "remote_request_id": request.request_id,
            "remote_host": self._address.host,
            "remote_port": self._address.port,
            "tp_size": len(self._scheduler.endpoints) // self._scheduler.stages,
        }

    def request_finished(
        self, request: Request, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        """A MultiConnector calls this if another of its children knows only one group."""
        return self.request_finished_all_groups(request, [block_ids])

    def _moved(self, tables: Tables) -> Tables:
        return [tables[group] for group in self._kv_cache_config.transfer_group_ids]

    def _shorten(self, request: Request) -> bool:
        places = [each.mm_position for each in request.mm_features or ()]
        ends_in_media = any(p.offset + p.length == request.num_prompt_tokens for p in places)
        if ends_in_media or _releases.needs_whole_prompt(request):
            return False
        _releases.drop_last_token(request, self._vllm_config, self._kv_cache_config)
        return True

    # In each worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        config, stage, rank = self._vllm_config, get_pp_group(), get_tensor_model_parallel_rank()
        buffers, layout = layout_of(config, self._kv_cache_config, kv_caches, rank)
        self._on_gpu = any(buffer.is_cuda for buffer in buffers.values())

        options = with_host(self._engine_options)
        if port := int(options.get("port") or 0):
            replica = config.parallel_config.data_parallel_index * stage.world_size
            options["port"] = port + (replica + stage.rank_in_group) * layout.ranks + rank
        name = f"{self._kv_transfer_config.engine_id}/pp{stage.rank_in_group}/tp{rank}"
        engine = IOEngine(name, **options)
        self._worker = Worker(engine, buffers, layout, self._is_producer, self._load_timeout)

    def unregister_kv_caches(self) -> None:
        if self._worker is not None:
            self._worker.unregister()

    def restore_kv_caches(self) -> None:
        if self._worker is not None:
            self._worker.register()

    def get_handshake_metadata(self) -> _Address | None:
        if self._worker is None:
            return None
        engine = self._worker.engine
        return _Address(engine.endpoint, engine.host, engine.port)

    def bind_connector_metadata(self, connector_metadata: _Step) -> None:
        """Loads start here, to run beside the forward pass: `start_load_kv` comes after it."""
        super().bind_connector_metadata(connector_metadata)
        if self._worker is None:
            return
        commands, after = connector_metadata.commands, None
        if commands.loads and self._on_gpu:
            # Earlier steps may still be writing the blocks, for their last owner.
            after = torch.cuda.current_stream().record_event()
        self._worker.execute(commands, after)

    def get_transfer_results(self, finished_req_ids: set[str]) -> base.KVConnectorTransferResults:
        return base.KVConnectorTransferResults(*(self._worker.outcome() if self._worker else ()))

    def get_kv_connector_stats(self) -> Counts | None:
        if self._worker is None or not (counts := dict(+self._worker.counts)):
            return None
        self._worker.counts.clear()
        return Counts(counts)

    def shutdown(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._worker = None

    def start_load_kv(self, *arguments: object, **keywords: object) -> None:
        """A request is not run until it has loaded, and is leased only once it is computed."""

    wait_for_layer_load = save_kv_layer = wait_for_save = start_load_kv


# MultiConnector looks its children's counters up by name.
KVConnectorFactory.register_connector("RailioConnector", __name__, "RailioConnector")
