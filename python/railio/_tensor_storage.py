"""Keeps the memory of a registered host tensor in place, which holding the tensor does not."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ._process import log


class StorageGuard:
    """While this lives, its storage cannot be resized, and a move closes the regions in it.

    The storage is given an alias of its own memory, and this holds the allocation. Where that
    cannot be done, as before PyTorch 2.13, a move is refused.
    """

    def __init__(self, torch: Any, storage: Any) -> None:
        self._uses: weakref.WeakSet[StorageUse] = weakref.WeakSet()
        # With an alias, PyTorch would take shared memory for private.
        if storage.is_shared() or not hasattr(storage, "_swap_data_ptr_"):
            weakref.finalize(self, _forbid_moves(torch, storage)).atexit = False
            return
        memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
        allocation = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        storage._swap_data_ptr_(allocation)
        # PyTorch drops the alias when it moves the storage.
        moved = weakref.finalize(memory, _close_all, self._uses)
        moved.atexit = False
        weakref.finalize(self, _undo, storage, allocation, moved).atexit = False


class StorageUse:
    """One region's part in a guard. The region holds it until it has closed."""

    def __init__(self, guard: StorageGuard) -> None:
        self._guard = guard
        self.close_region: Callable[[], None] = lambda: None
        guard._uses.add(self)


def _close_all(uses: weakref.WeakSet[StorageUse]) -> None:
    log.warning(
        "A registered tensor has been moved to shared memory, so its regions are closed; "
        "call share_memory_() before register"
    )
    for use in list(uses):
        use.close_region()


def _undo(storage: Any, allocation: Any, moved: weakref.finalize[Any, Any]) -> None:
    if moved.detach():
        storage._swap_data_ptr_(allocation)


def _moves_of(storage: Any) -> list[str]:
    """Its methods that would move it. Each leaves alone what it has shared itself."""
    if not storage.is_shared():
        return ["_share_fd_cpu_", "_share_filename_cpu_"]
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return ["_share_fd_cpu_"]
    return ["_share_filename_cpu_"]


def _forbid_moves(torch: Any, storage: Any) -> Callable[[], None]:
    """Gives what allows them again. Resizing stays refused."""
    moves = _moves_of(storage)

    def refuse(*arguments: object) -> NoReturn:
        raise RuntimeError("the tensor is registered with railio, so its memory cannot move")

    def allow() -> None:
        for name in moves:
            vars(storage).pop(name, None)

    # PyTorch never resizes a storage that NumPy has seen.
    torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
    vars(storage).update(dict.fromkeys(moves, refuse))
    return allow


_guards: weakref.WeakValueDictionary[tuple[int, int], StorageGuard] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def guard_storage(torch: Any, tensor: Any) -> StorageUse | None:
    storage = tensor.untyped_storage()
    if tensor.device.type != "cpu":
        return None
    with _lock:
        key = storage._cdata, storage.data_ptr()
        guard = _guards.get(key) or _guards.setdefault(key, StorageGuard(torch, storage))
        return StorageUse(guard)
