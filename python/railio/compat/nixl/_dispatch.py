"""`nixl_agent`: railio for transfers between memories, and the real NIXL for storage."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import bindings
from ._agent import BACKENDS, Agent
from ._config import log, nixl_agent_config
from ._real import real_nixl
from .bindings import nixlNotSupportedError

STORAGE_BACKENDS = ("POSIX", "GDS", "GDS_MT", "OBJ", "AZURE_BLOB", "HF3FS", "GUSLI", "INFINIA")
# NIXL's calls that need its own listener, etcd, or its device interface.
UNSUPPORTED = (
    "estimate_xfer_cost",
    "fetch_remote_metadata",
    "get_remote_descs",
    "invalidate_local_metadata",
    "prep_mem_view",
    "query_memory",
    "release_mem_view",
    "send_local_metadata",
    "send_partial_agent_metadata",
)


class nixl_agent:
    """Its first backend decides whose agent it is. All other calls go to that agent."""

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        self._config = nixl_conf or nixl_agent_config()
        self._agent: Any = Agent(agent_name)
        for backend in self._config.backends:
            if backend in BACKENDS + STORAGE_BACKENDS:
                self.create_backend(backend)
            else:
                log.warning("agent %r skips the unknown backend %r", agent_name, backend)

    def create_backend(self, backend: str, initParams: dict[str, str] | None = None) -> None:
        is_storage, was_storage = backend in STORAGE_BACKENDS, not isinstance(self._agent, Agent)
        if is_storage != was_storage and self._agent.backends:
            raise nixlNotSupportedError(
                f"one agent cannot have both {backend} and {', '.join(self._agent.backends)}, "
                "since storage is left to the real NIXL; give each an agent of its own"
            )
        agent = self._agent
        if is_storage and not was_storage and (agent := self._real_agent()) is None:
            raise nixlNotSupportedError(
                f"the backend {backend} is for storage, which railio leaves to the real NIXL, "
                "and that is not installed; run: pip install nixl"
            )
        _with_our_errors(agent.create_backend, backend, initParams or {})
        self._agent = agent

    def get_plugin_list(self) -> list[str]:
        plugins: list[str] = self._agent.get_plugin_list()
        is_undecided = isinstance(self._agent, Agent) and not self._agent.backends
        if is_undecided and (real := self._real_agent()):
            plugins += [each for each in real.get_plugin_list() if each in STORAGE_BACKENDS]
        return plugins

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(self._agent, Agent):
            is_missing = name in UNSUPPORTED
            return functools.partial(_refuse, name) if is_missing else getattr(self._agent, name)
        found = getattr(self._agent, name)
        return functools.partial(_with_our_errors, found) if callable(found) else found

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            return super().__setattr__(name, value)
        # SGLang's HiCache puts a native agent of its own in, before it creates a storage backend.
        if name == "agent" and not self._agent.backends:
            self._agent = self._real_agent()
        setattr(self._agent, name, value)

    def _real_agent(self) -> Any:
        if (real := real_nixl()) is None:
            return None
        config = real.nixl_agent_config()
        vars(config).update(vars(self._config), backends=[])
        config.sync_mode = config.sync_mode and real.nixl_thread_sync_t[config.sync_mode.name]
        return real.nixl_agent(self._agent.name, config)


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(self: nixl_agent, *arguments: object, **keywords: object) -> Any:
        return self.__getattr__(name)(*arguments, **keywords)

    return functools.wraps(getattr(Agent, name))(forward)


# On the class too, for subclasses that call `super()`, and for `mock.patch`.
for _name in vars(Agent).keys() - vars(nixl_agent).keys():
    if not _name.startswith("_"):
        setattr(nixl_agent, _name, _forwarder(_name))


def _with_our_errors(call: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
    """Callers know the exceptions from `nixlBind`, which is ours, whoever serves the agent."""
    try:
        return call(*arguments, **keywords)
    except Exception as error:
        name = type(error).__name__
        if name not in bindings.__all__ or isinstance(error, ours := getattr(bindings, name)):
            raise
        raise ours(*error.args) from error


def _refuse(call: str, *arguments: object, **keywords: object) -> None:
    raise nixlNotSupportedError(f"railio's NIXL interface has no {call}; see docs/switching.md")
