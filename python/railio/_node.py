"""The reports of `railio topo` and `railio doctor`.

The command makes them, so that this process loads no GPU runtime and opens no device for them.
"""

from __future__ import annotations

import os
from typing import Any

from . import _native
from ._arguments import option_text
from ._errors import invalid
from ._how import text


def _report(arguments: list[str], options: dict[str, object], given: str = "") -> dict[str, Any]:
    # Imported late, since they take longer to import than all of railio.
    import json
    import subprocess

    if unknown := [name for name in options if not _native.is_option(name)]:
        raise invalid(f"there is no option {unknown[0]!r}")
    # In the environment, where other users cannot see a secret.
    variables = {
        f"RAILIO_{name.upper()}": option_text(name, value)
        for name, value in options.items()
        if value is not None
    }
    command = [os.path.join(os.path.dirname(__file__), "bin", "railio"), *arguments, "--json"]
    run = subprocess.run(
        command, input=given.encode(), env=os.environ | variables, capture_output=True, check=False
    )
    if not run.stdout:
        raise invalid(run.stderr.decode(errors="replace").strip())
    report: dict[str, Any] = json.loads(run.stdout)
    return report


def topology(**options: object) -> dict[str, Any]:
    """Which NICs each GPU and each NUMA node would use, as docs/topology.md has its JSON."""
    return _report(["topo"], options)


def doctor(connect: str | None = None, **options: object) -> dict[str, Any]:
    """What is wrong with this node, or with the way to the endpoint `connect`.

    docs/doctor.md has its JSON. `options` are those of `IOEngine`.
    """
    if connect is None:
        return _report(["doctor"], options)
    return _report(["doctor", "--connect=-"], options, text(connect, "an endpoint"))
