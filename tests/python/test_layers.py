"""The check of the library's includes, which CI runs on the real tree."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / ".ci/check_layers.py"


@pytest.mark.parametrize(
    ("file", "included", "passes"),
    [
        ("engine/peer/a.h", "engine/lease/b.h", True),
        ("engine/lease/a.h", "engine/peer/b.h", False),
        ("engine/lease/a.h", "../peer/b.h", False),
        ("backends/tcp/a.h", "engine/base/b.h", True),
        ("backends/tcp/a.h", "engine/runtime/b.h", False),
        ("backends/tcp/a.h", "control/b.h", False),
        ("control/a.h", "engine/runtime/b.h", False),
        ("bench/a.h", "engine/base/b.h", False),
        ("engine/unlisted/a.h", "engine/base/b.h", False),
    ],
)
def test_includes_point_one_way(tmp_path, file, included, passes):
    for folder in ("engine/base", "engine/runtime", "engine/lease", "engine/peer", "control"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "b.h").touch()
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f'#include "{included}"\n')
    result = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert (result.returncode == 0, file in result.stderr) == (passes, not passes)
