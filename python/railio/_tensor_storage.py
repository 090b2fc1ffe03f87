"""Keeps the memory of a registered tensor in place, which holding the tensor does not."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._process import log


class StorageGuard:
    """While this lives, its storage cannot be resized, and a move first closes its regions."""

    def __init__(self, torch: Any, storage: Any) -> None:
        self._uses: weakref.WeakSet[StorageUse] = weakref.WeakSet()
        close_all = functools.partial(_close_all, self._uses)
        # With an alias, PyTorch would ignore `record_stream`, and take shared memory for private.
        if storage.device.type != "cpu":
            undo_actions = [_intercept_resizing(storage)]
        elif storage.is_shared() or not hasattr(storage, "_swap_data_ptr_"):
            undo_actions = [_intercept_moves(storage, close_all)]
            _forbid_resizing(torch, storage)
        else:
            undo_actions = [
                _intercept_moves(storage, close_all),
                _swap_for_alias(torch, storage, close_all),
            ]
        for undo in undo_actions:
            weakref.finalize(self, undo).atexit = False


class StorageUse:
    """One region's part in a guard. The region holds it until it has closed."""

    def __init__(self, guard: StorageGuard) -> None:
        self.close_region: Callable[[], None] = lambda: None
        guard._uses.add(self)
        weakref.finalize(self, _drop_guard, [guard]).atexit = False


def _drop_guard(holder: list[StorageGuard]) -> None:
    """Under the lock, so that a storage gets no new guard while its last one is being undone."""
    with _lock:
        holder.clear()


def _close_all(uses: weakref.WeakSet[StorageUse]) -> None:
    if closing := list(uses):
        log.warning(
            "A registered tensor is being moved to shared memory, so its regions are closed; "
            "call share_memory_() before register"
        )
    uses.clear()
    for use in closing:
        use.close_region()


def _moves_of(storage: Any) -> list[str]:
    """The methods that would move a storage. None moves one that it has already shared."""
    if not storage.is_shared():
        return ["_share_fd_cpu_", "_share_filename_cpu_"]
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return ["_share_fd_cpu_"]
    return ["_share_filename_cpu_"]


def _intercept_moves(storage: Any, before: Callable[[], None]) -> Callable[[], None]:
    """Peers must stop before PyTorch copies, or their last writes would be lost."""

    def move(name: str, *arguments: object) -> object:
        before()
        moved = getattr(type(storage), name)(storage, *arguments)
        undo()
        return moved

    def undo() -> None:
        while names:
            vars(storage).pop(names.pop(), None)

    names = _moves_of(storage)
    vars(storage).update({name: functools.partial(move, name) for name in names})
    return undo


def _intercept_resizing(storage: Any) -> Callable[[], None]:
    """Frameworks free a GPU tensor's memory by resizing its storage to 0."""

    def refuse(size: int) -> object:
        if size != storage.nbytes():
            raise RuntimeError("the storage is registered with railio; close its regions first")
        return storage

    def undo() -> None:
        vars(storage).pop("resize_", None)

    vars(storage)["resize_"] = refuse
    return undo


def _forbid_resizing(torch: Any, storage: Any) -> None:
    """This is permanent: PyTorch never resizes a storage that NumPy has seen."""
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _swap_for_alias(torch: Any, storage: Any, on_move: Callable[[], None]) -> Callable[[], None]:
    """The alias cannot be resized, and the allocation outlasts a move that PyTorch's C++ makes."""
    memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
    allocation = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    storage._swap_data_ptr_(allocation)
    # PyTorch drops the alias when it moves the storage.
    moved = weakref.finalize(memory, on_move)
    moved.atexit = False

    def may_have_array() -> bool:
        """Any user beyond this object and one tensor may be a NumPy array."""
        return bool(torch._C._storage_Use_Count(storage._cdata) > 2)

    def undo() -> None:
        if not moved.detach():
            return
        # Other threads run meanwhile, so the storage must not become resizable even briefly.
        if may_have_array():
            _forbid_resizing(torch, allocation)
        storage._swap_data_ptr_(allocation)
        if may_have_array():
            _forbid_resizing(torch, storage)

    return undo


_guards: weakref.WeakValueDictionary[tuple[int, int], StorageGuard] = weakref.WeakValueDictionary()
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def guard_storage(torch: Any, storage: Any) -> StorageUse:
    with _lock:
        key = storage._cdata, storage.data_ptr()
        guard = _guards.get(key) or _guards.setdefault(key, StorageGuard(torch, storage))
        return StorageUse(guard)


def keep_size(torch: Any, storage: Any) -> StorageUse | None:
    """A cheaper guard, for thousands of storages. It lasts at least as long as the result."""
    if storage.device.type != "cpu":
        return guard_storage(torch, storage)
    _forbid_resizing(torch, storage)
    return None
