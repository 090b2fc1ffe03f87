"""Stands in for MORI's IO part, where its folder has been put on PYTHONPATH."""

import sys

from railio.compat._installed import load_installed
from railio.compat.mori._overlay import Overlay

sys.meta_path.insert(0, Overlay(__path__))
if load_installed("mori", sys.path) is None:
    from . import cpp as cpp
    from . import io as io
