from railio.compat.nixl import *  # noqa: F403
