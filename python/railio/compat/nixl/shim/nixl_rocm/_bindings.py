from railio.compat.nixl.bindings import *  # noqa: F403
from railio.compat.nixl.bindings import __getattr__  # noqa: F401
