"""An engine with too many unread events refuses notifications, and not all programs read theirs."""

import threading
import time
import weakref
from collections.abc import Callable

INTERVAL = 0.05


def keep_draining(drain: Callable[[], bool]) -> None:
    """Has a thread call a bound method until that gives False, or its object is dropped."""

    def repeat(method: "weakref.WeakMethod[Callable[[], bool]]") -> None:
        while (call := method()) and call():
            del call
            time.sleep(INTERVAL)

    arguments = (weakref.WeakMethod(drain),)
    threading.Thread(target=repeat, args=arguments, name="railio-events", daemon=True).start()
