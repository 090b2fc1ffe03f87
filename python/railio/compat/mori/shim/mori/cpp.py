import sys

from railio.compat import mori
from railio.compat._installed import load_installed

# An installed MORI keeps the rest of this module, which its kernels and its store need.
if installed := load_installed("mori.cpp", sys.modules["mori"].__path__):
    vars(installed)["TransferStatus"] = mori.TransferStatus
else:
    from railio.compat.mori import *  # noqa: F403
