from railio.compat.nixl.bindings import *  # noqa: F403
